"""The README and the docs: their examples give what the text says, and their links lead on."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
from PIL import Image
from safetensors import safe_open

from modeling_paml.configuration_paml import PamlConfig
from paml import load_corpus
from paml.core.example import example_photo
from paml.core.presets import choose_preset
from paml.grounding.presets import PRESETS
from paml.hub.export import export_hf
from paml.training.recipe import load_recipe
from support import ROOT, run_python

FILES = ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))
PAGES = {page.name: page for page in FILES}

# Model-labelled from the example photo, and not by any model of this project.
THINGS = {
    "the woman": [20, 15, 365, 512],
    "her hair": [152, 15, 303, 130],
    "her face": [178, 75, 275, 185],
    "a flag": [0, 0, 97, 512],
    "a helmet": [277, 343, 512, 512],
}
EYES = [(203, 101), (247, 104)]
BADGES = [(171, 386), (304, 358)]


def code_blocks(name, language):
    text = PAGES[name].read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def area(x0, y0, x1, y1):
    return max(x1 - x0, 0) * max(y1 - y0, 0)


def iou(box, other):
    shared = area(*map(max, box[:2], other[:2]), *map(min, box[2:], other[2:]))
    return shared / (area(*box) + area(*other) - shared)


def assert_found(rows, *phrases):
    """Each row is a phrase, its box and its score."""
    assert [phrase for phrase, _, _ in rows] == list(phrases)
    for phrase, box, score in rows:
        assert iou(box, THINGS[phrase]) > 0.5 and 0.1 < score <= 1, (phrase, box, score)


def assert_eyes_and_badges(rows):
    """Each box is a small one around its own instance, and the best comes first."""
    for name, centres, most, least in [("an eye", EYES, 45**2, 2), ("a badge", BADGES, 110**2, 1)]:
        boxes = [box for phrase, box, _ in rows if phrase == name]
        scores = [score for phrase, _, score in rows if phrase == name]
        inside = [
            [(x, y) for x, y in centres if x0 - 5 < x < x1 + 5 and y0 - 5 < y < y1 + 5]
            for x0, y0, x1, y1 in boxes
        ]
        assert all(len(own) == 1 for own in inside), (name, boxes)
        assert len({own[0] for own in inside}) == len(boxes) >= least, (name, boxes)
        assert all(area(*box) < most for box in boxes) and scores == sorted(scores, reverse=True)


def grounded_rows(found):
    assert all(row.keys() == {"phrase", "box", "score"} for row in found)
    return [(row["phrase"], row["box"], row["score"]) for row in found]


def processed_rows(result, phrases):
    assert result.keys() == {"boxes", "scores", "labels", "text_labels"}
    names = [phrases[label] for label in result["labels"]]
    assert result["text_labels"] in (None, names)
    return list(zip(names, result["boxes"].tolist(), result["scores"].tolist(), strict=True))


def check_readme(snippet):
    assert_found(processed_rows(snippet.result, *snippet.phrases), *snippet.phrases[0])


def check_python(grounder, supervision, auto, later, pipelines, dino, lora):
    *singles, [batch], [face], [instances] = grounder.printed
    assert_found(singles, "the woman", "her hair")
    assert_found(grounded_rows(batch[0]), "the woman")
    assert_found(grounded_rows(batch[1]), "a flag", "a helmet")
    assert_found(grounded_rows(face), "her face")
    assert_eyes_and_badges(grounded_rows(instances))
    check_supervision(supervision)

    for result, phrases in zip(auto.results, auto.phrases, strict=True):
        assert_found(processed_rows(result, phrases), *phrases)
    check_output_shapes(auto.outputs, auto.model.config, phrases=3)
    assert_eyes_and_badges(processed_rows(later.result, ["an eye", "a badge"]))

    [woman], [[first, second]], [detected] = pipelines.printed
    assert_found(grounded_rows(woman), "the woman")
    assert_found(grounded_rows(first), "a flag", "a helmet")
    assert_found(grounded_rows(second), "a flag", "a helmet")
    corners = "xmin", "ymin", "xmax", "ymax"
    assert_eyes_and_badges(
        [(row["label"], [row["box"][key] for key in corners], row["score"]) for row in detected]
    )

    columns = dino.result["labels"], dino.result["boxes"].tolist(), dino.result["scores"].tolist()
    assert_eyes_and_badges(list(zip(*columns, strict=True)))

    check_lora_changed_only_its_targets()
    inputs = lora.processor(images="photo.jpg", text=["a helmet"], size=384)
    [result] = lora.processor.post_process_grounded_object_detection(lora.model(**inputs), 0)
    assert_found(processed_rows(result, ["a helmet"]), "a helmet")


def check_output_shapes(outputs, config, phrases):
    tokens, stages, neighbours = 64, config.num_stages, 5
    expected = {
        "pred_boxes": (4,),
        "scores": (),
        "stage_boxes": (stages, 4),
        "candidate_boxes": (tokens, 4),
        "candidate_scores": (tokens,),
        "candidate_tokens": (tokens,),
        "similarity": (tokens,),
        "neighbours": (tokens, neighbours),
        "neighbour_weights": (tokens, neighbours),
    }
    for name, shape in expected.items():
        assert outputs[name].shape == (phrases, *shape), name
    features = phrases, tokens, config.hidden_size
    assert [state.shape for state in outputs.hidden_states] == [features] * 3
    attention = phrases, config.num_attention_heads, 1, tokens
    assert [stage.shape for stage in outputs.attentions] == [attention] * stages


def check_lora_changed_only_its_targets():
    with (
        safe_open("paml-base/model.safetensors", "pt") as before,
        safe_open("paml-tuned/model.safetensors", "pt") as after,
    ):
        names = before.keys()
        assert after.keys() == names
        changed = [n for n in names if not before.get_tensor(n).equal(after.get_tensor(n))]
    assert changed and all(re.search(r"attention\.(query|value)\.weight$", n) for n in changed)


def check_captioner(package, auto):
    [(searched, [greedy, again])] = package.printed
    [[exported]], [samples], [[piped]] = auto.printed
    assert exported == piped["generated_text"] == searched and greedy == again
    assert re.fullmatch(r"a (man|woman|person) (in|(is )?wearing) [a-z ]+", searched)
    assert re.match(r"a (man|woman|person)\b", greedy)
    assert len(samples) == 3 and not re.search(r"\b(motorcycle|dog)\b", " ".join(samples))


def check_supervision(supervision):
    found = supervision.detections
    names, scores = found["class_name"].tolist(), found.confidence.tolist()
    assert_eyes_and_badges(list(zip(names, found.xyxy.tolist(), scores, strict=True)))
    assert [supervision.phrases[number] for number in found.class_id] == names
    with Image.open("annotated.jpg") as drawn:
        assert drawn.size == (512, 512)


def check_data(snippet):
    [row] = snippet.corpus.rows
    assert (row["phrase"], row["box"]) == ("a helmet", THINGS["a helmet"])
    assert (row["width"], row["height"], row["source"]) == (512, 512, "boxes.csv, row 2")


def check_evaluation(snippet):
    """The first IoU is exactly 0.5. The second box is clamped to 90 x 100, around 80 x 100."""
    assert snippet.printed == [(50.0,)]
    assert snippet.metrics["mean_iou"] == pytest.approx((0.5 + 80 / 90) / 2, abs=1e-4)


def check_masks(package, alone):
    """The helmet is round, so its mask leaves out the top corners of its box."""
    ours, [theirs] = package.helmet["mask"], alone.masks.numpy()
    assert ours.shape == (512, 512) and ours[430, 400] and not (ours[350, 290] or ours[350, 500])
    assert (ours & theirs).sum() / (ours | theirs).sum() > 0.8


# A check takes one argument for each snippet of its page, so a new snippet cannot go unchecked.
CHECKS = {
    "README.md": check_readme,
    "captioner.md": check_captioner,
    "data.md": check_data,
    "evaluation.md": check_evaluation,
    "masks.md": check_masks,
    "python.md": check_python,
}


@pytest.mark.parametrize("name", [name for name in PAGES if code_blocks(name, "python")])
def test_python_snippets_give_what_the_text_says(name, exported_base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paml-base").symlink_to(exported_base)
    if name == "captioner.md":
        export_hf("captioner", tmp_path / "captioner")
    Image.open(example_photo()).save("photo.jpg")
    (tmp_path / "boxes.csv").write_text('image,phrase,box\nphoto.jpg,a helmet,"[277,343,235,169]"')
    printed, snippets = [], []
    namespace = {"print": lambda *values: printed.append(values)}
    for code in code_blocks(name, "python"):
        printed.clear()
        exec(compile(code, name, "exec"), namespace)
        snippets.append(SimpleNamespace(**namespace, printed=[*printed]))
    CHECKS[name](*snippets)


def write_crops(folder, tops):
    """Cut the top off the example photo, and return the crops as corrected Label Studio tasks."""
    folder.mkdir()
    tasks = []
    for name, top in tops.items():
        Image.open(example_photo()).crop((0, top, 512, 512)).save(folder / f"{name}.jpg")
        across, down, result = 100 / 512, 100 / (512 - top), []
        for phrase in "the woman", "a helmet":
            x0, y0, x1, y1 = THINGS[phrase]
            y0, y1 = max(y0 - top, 0), y1 - top
            box = {"x": x0 * across, "y": y0 * down}
            box |= {"width": (x1 - x0) * across, "height": (y1 - y0) * down}
            result.append({"value": box | {"rectanglelabels": phrase.split()[1:]}})
        data = {"image": f"/data/local-files/?d={folder.name}/{name}.jpg"}
        tasks.append({"data": data, "annotations": [{"result": result}]})
    return tasks


def run_walk_through(folder):
    """Return each command's output."""
    text = "".join(b for b in code_blocks("training.md", "sh") if re.search("pawn|chess", b))
    lines = (
        text.replace("pawn", "helmet")
        .replace("king", "woman")
        .replace("left", "right")
        .splitlines()
    )
    script = ["from paml.cli import main as paml", "import push_to_hub, train_accelerate"]
    for program, *arguments in map(shlex.split, lines):
        if program == "paml":
            script.append(f"assert paml({arguments}) == 0; print(end='\\f')")
        else:
            name, *arguments = arguments[program == "accelerate" :]
            script.append(f"assert {name[:-3]}.main({arguments}) == 0; print(end='\\f')")
    run = run_python("-c", "\n".join(script), cwd=folder, env={"PYTHONPATH": ROOT})
    return run.stdout.split("\f")[:-1]


def printed_rows(text):
    rows = re.findall(r"(.*): (\[.*\]), score (.*)\n", text)
    return [(phrase, json.loads(box), float(score)) for phrase, box, score in rows]


def test_the_walk_through_gives_what_the_text_says(tmp_path):
    corrected = write_crops(tmp_path / "photos", {"first": 0, "b": 9, "c": 18, "d": 27, "e": 36})
    (tmp_path / "chess.json").write_text(json.dumps(corrected))
    (tmp_path / "test.json").write_text(json.dumps(write_crops(tmp_path / "more-photos", {"f": 5})))

    _, checked, _, trained, every, left, _, evaluated, pushed = run_walk_through(tmp_path)

    guesses = load_corpus(tmp_path / "tasks.json")
    assert len(guesses.photos) == 5 and "model-labelled" in guesses.name
    assert "chess.json: 10 phrases on 5 photos" in checked and "no problems" in checked
    with Image.open(tmp_path / "sheet.jpg") as sheet:
        assert sheet.format == "JPEG" and sheet.entropy() > 5

    assert "(held-out part): 2 phrases on 1 photo" in trained
    before, after = map(float, re.findall(r"AP ([\d.]+),", trained))
    assert after > before
    rows = {phrase: row for phrase, *row in printed_rows(every + left)}
    assert len(printed_rows(every)) == 2
    assert_found([("the woman", *rows["woman"])], "the woman")
    assert_found(
        [("a helmet", *rows[n]) for n in ("helmet", "the right helmet")], *["a helmet"] * 2
    )
    assert sorted(load_corpus(tmp_path / "more-tasks.json").column("phrase")) == ["helmet", "woman"]

    [result] = json.loads((tmp_path / "runs/chess/results.json").read_text())["results"]
    assert (result["count"], result["ap50"]) == (2, 100) and result["description"] in evaluated

    listing, card = pushed.split("\n\n", 1)
    files = set(listing.split()[1::2])
    assert {"README.md", "model.safetensors", "candidate_class_head.py", "results.json"} <= files
    assert (tmp_path / "runs/chess/checkpoint.safetensors").exists()
    assert "checkpoint.safetensors" not in files
    assert "**helmet**, **woman**" in card and "My chess set" in card and "the dog" not in card
    assert f"| {result['ap']} | 100.0 |" in card and "CC BY 4.0" in card


@pytest.mark.parametrize("text", code_blocks("training.md", "toml"), ids=["own", "owlv2"])
def test_the_example_recipes_load(text, tmp_path):
    (path := tmp_path / "recipe.toml").write_text(text)
    recipe = load_recipe(path)
    choose_preset(PRESETS, recipe.preset, recipe.model, PamlConfig)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    page = PAGES[name]
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
