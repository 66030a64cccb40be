"""`--classes`: the file as people write it, and its prompts and thresholds in every command."""

import json

import numpy as np
import pytest
from labelling import rows_of
from PIL import Image

from paml import Grounder, PamlError, Tracker
from paml.grounding.class_files import read_classes
from paml.grounding.torch_backend import TorchBackend
from paml.processing.phrases import PhraseWarning

CLASSES = [("worker", ("a hat", "a vest"), 0.8), ("no", ("no",), None), ("007", ("a spy",), None)]
YAML = "worker:\n  prompts: [a hat, a vest]\n  threshold: 0.8\nno:\n007: a spy\n"
AS_JSON = {"worker": {"prompts": ["a hat", "a vest"], "threshold": 0.8}, "no": None, "007": "a spy"}
TOML = 'no = []\n007 = "a spy"\n[worker]\nprompts = ["a hat", "a vest"]\nthreshold = 0.8\n'
ITEMS = """classes:  # of a building site
- name: worker
  Prompt: a hat, a vest
  threshold: 0,8
- no
- 007: [a spy]
"""


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.yaml", YAML),
        ("c.yml", YAML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("c.yaml", YAML.replace("  ", "\t")),
        ("c.txt", YAML.encode("utf-16")),
        ("c.json", json.dumps(AS_JSON, indent="\t")),
        ("c.toml", TOML),
        ("c.yaml", ITEMS),
    ],
)
def test_each_layout_gives_the_same_classes(tmp_path, name, content):
    assert sorted(read_classes(write(tmp_path / name, content))) == sorted(CLASSES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.yaml", "- dog\n- no\n- 1.10\n-\n"),
        ("classes.txt", "dog\r\n\r\nno \r\n1.10"),
        ("obj.names", "0: dog\n1: no\n2: 1.10\n"),
        ("data.yaml", "train: a\nnc: 3\nnames: [dog, no, 1.10]\nroboflow: {version: 2}"),
        ("data.yaml", "names:\n  0: dog\n  1: no\n  2: 1.10\n"),
    ],
)
def test_a_list_of_names_needs_no_prompts(tmp_path, name, content):
    expected = [(each, (each,), None) for each in ("dog", "no", "1.10")]
    assert read_classes(write(tmp_path / name, content)) == expected


def test_an_empty_list_is_refused(tmp_path):
    with pytest.raises(PamlError, match="names no class"):
        read_classes(write(tmp_path / "classes.txt", ""))


def test_python_may_give_what_a_file_holds():
    assert read_classes(AS_JSON) == CLASSES
    assert read_classes({"🐕": "a dog", "cat": 0.2}) == [
        ("🐕", ("a dog",), None),
        ("cat", ("cat",), 0.2),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# none\n", ": it names no class"),
        ("dog: a\ncat: b\nDog: c", ", line 3: the class 'Dog' comes twice"),
        ("dog:\n  prompt: a\n  prompts: b", ", line 3: 'dog' has `prompts` twice"),
        (
            "dog:\n  treshold: 0.4",
            ", line 2: 'dog' takes `prompts` and `threshold`, not 'treshold'",
        ),
        ("dog: a puppy\nthreshold: 0.4", ", line 2: `threshold` belongs to one class"),
        ("- dog\n- threshold: 0.4", ", line 2: `threshold` belongs to one class"),
        ("classes: [dog]\nthreshold: 0.4", ", line 1: 'threshold' stands beside `classes`"),
        *((f"dog: {{threshold: {n}}}", ", line 1: the threshold of") for n in (40, "1%", "nan")),
        ("dog: {threshold: 0,4}", ", line 1: 'dog' takes `prompts` and `threshold`, not '4'"),
        ("dog: [a puppy, 0.4]", ", line 1: '0.4' is no prompt"),
        ("dog: true", ", line 1: 'true' is no prompt"),
        ("dog: ['']", ", line 1: a name or a prompt is empty"),
        ("dog: [[a]]", ", line 1: a list or settings stand in place of text"),
        ("dog:\n  a puppy\n  a hound", ", line 2: several lines run together"),
        ("cat:\ndog: rex.jpg", ", line 2: 'rex.jpg' is a path .* --examples"),
        ("0: dog\n1: cat", ", line 1: these numbers may be ids"),
        ("name,prompt\ndog,a puppy", ", line 1: .* is no list of classes"),
        ("- dog, cat", ", line 1: 'dog, cat' is a list"),
        ("train: a\nnc: 3", ", line 1: this data.yaml has no `names`"),
        ("dog: a\ncat: [b\n", ", line 3: not valid YAML"),
        ("[" * 5000, ": its values are nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_gets_its_row_and_cause(tmp_path, content, message):
    with pytest.raises(PamlError, match=rf"^c\.yaml{message}[^\n]*$"):
        read_classes(write(tmp_path / "c.yaml", content))


# Three things in a photo of 100 pixels, and each prompt's score on them. The default is 0.5.
BOXES = [[0, 0, 20, 20], [40, 40, 60, 60], [80, 80, 100, 100]]
SCORES = {"a hat": [0.9, 0.7, 0], "a vest": [0.95, 0, 0.85], "a spy": [0.6, 0, 0], "no": [0, 0, 0]}
SCORES |= {"a cone": [0, 0.3, 0.2], "a post": [0, 0.75, 0]}
SITE = "worker: {prompts: [a hat, a vest], threshold: 0.8}\ncone: {prompt: a post, threshold: 0.2}"


@pytest.fixture
def site(tiny_base_folder, monkeypatch, tmp_path):
    """The flags for a model that gives those scores, on a photo that is not black."""
    stored, encoded = TorchBackend.load, []

    def load(*arguments):
        backend = stored(*arguments)
        backend.resize_and_pad.instance_threshold = 0.5
        return backend

    def predict(is_lit, prompts):
        scores = np.array([SCORES.get(each, [0, 0, 0]) for each in prompts], float) * is_lit
        boxes = np.array([[(x0 + x1) / 200] * 2 + [0.2] * 2 for x0, _, x1, _ in BOXES])
        answers = {"pred_boxes": boxes[scores.argmax(1)], "scores": scores.max(1)}
        boxes = np.tile(boxes, (len(prompts), 1, 1))
        return answers | {"candidate_boxes": boxes, "candidate_scores": scores}

    def encode(_, photos):
        encoded.extend(photos)
        return [np.any(photo) for photo in photos]

    monkeypatch.setattr(TorchBackend, "load", load)
    monkeypatch.setattr(TorchBackend, "encode", encode)
    monkeypatch.setattr(TorchBackend, "ground", lambda _, *a, **__: ([*map(predict, *a)], None))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for colour in "white", "black":
        Image.new("RGB", (100, 100), colour).save(f"photos/{colour}.png")
    write(tmp_path / "site.yaml", SITE + "\n007: a spy")
    return ["--model", tiny_base_folder, "--classes", "site.yaml"], encoded


def brief(rows):
    """The name, the thing's number and the score."""
    return [(row["phrase"], round(row["box"][0] / 40), round(row["score"], 3)) for row in rows]


# The vest wins the first thing for the workers, and the hat is not its runner-up. The spy is.
FOUND = [("worker", 0, 0.95), ("worker", 2, 0.85), ("cone", 1, 0.75)]
AT_A_QUARTER = [*FOUND[:2], ("worker", 1, 0.35), FOUND[2], ("007", 0, 0.3)]


def test_an_object_gets_one_box_under_its_class_name(site, paml):
    def ground(*flags):
        status, out, err = paml("ground", "photos/white.png", *site[0], "--json", *flags)
        return brief(json.loads(out)) if status == 0 else err

    assert ground() == FOUND
    assert ground("--threshold", 0.25) == AT_A_QUARTER
    assert ground("--threshold", 0.9) == FOUND[:1]
    assert ground("worker", "a spy") == [("worker", 0, 0.95), ("a spy", 0, 0.6)]
    assert ground("--all", "Worker") == [("Worker", 0, 0.95), ("Worker", 2, 0.85)]


def test_a_class_threshold_holds_for_one_box_and_for_tracks(site, tiny_base_folder):
    classes = {
        "cone": {"prompts": ["a cone"], "threshold": 0.25},
        "high": {"prompt": "a spy", "threshold": 0.7},
    }
    ground = Grounder.load(tiny_base_folder, classes=classes)
    assert ground.classes == ["cone", "high"]
    assert brief(ground("photos/white.png", ["cone", "high"])) == [("cone", 1, 0.3)]
    assert brief(Tracker(ground)("photos/white.png")) == [("cone", 1, 0.3)]
    with pytest.warns(PhraseWarning, match="without the prompts of 'high'"):
        ground("photos/white.png", ["the left high"])


def test_label_counts_by_class_and_resumes_with_other_thresholds_only(site, paml, tmp_path):
    (flags, encoded), out = site, tmp_path / "labels.jsonl"
    command = "label", "photos", "--out", out.name, *flags
    assert paml(*command)[1].splitlines() == [
        "labels.jsonl: 3 model-labelled boxes on 2 photos",
        *("worker: 2 boxes", "cone: 1 box", "007: 0 boxes", "1 photo with no box"),
    ]
    assert brief(rows_of(out)) == FOUND
    paml(*command, "--threshold", 0.25)
    assert brief(rows_of(out)) == AT_A_QUARTER
    write(tmp_path / "site.yaml", SITE.replace("0.8", "0.9") + "\n007: a spy")
    paml(*command)
    assert brief(rows_of(out)) == FOUND[::2] and len(encoded) == 2
    write(tmp_path / "site.yaml", SITE + "\n007: an agent")
    assert "other examples or prompts" in paml(*command)[2]
    assert "one of the inputs" in paml(*command, "--format", "jsonl", "--out", "site.yaml")[2]


def test_f1_is_at_each_class_threshold(site, paml, tmp_path):
    """Of the two true workers one is found, beside a false one. At 0.5 the other would be too."""
    write(tmp_path / "site.yaml", "worker: {prompts: [a hat, a vest], threshold: 0.8}")
    rows = [{"image": "photos/white.png", "class": "worker", "box": box} for box in BOXES[:2]]
    data = write(tmp_path / "boxes.jsonl", "\n".join(map(json.dumps, rows)))
    _, out, err = paml("evaluate", "--all", "--data", data, *site[0])
    assert out.endswith("or the class's own: F1 50.00, Precision 50.00, Recall 50.00\n")
    assert "not stored with the model" in err and "by name alone" not in err
