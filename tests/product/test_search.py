"""`paml index` and `paml search`, and `paml label` with an index or a long list of names."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from full_disk import full_disk
from labelling import rows_of
from PIL import Image

from paml import Grounder, PamlError, PhotoIndex, load_corpus
from paml.apps.search import ranking
from paml.apps.search.feature_store import FeatureStore
from paml.core import digests
from paml.core.outputs import claim
from paml.grounding.examples import read_examples
from paml.grounding.torch_backend import TorchBackend
from support import ROOT, free_port, run_python, squares, write_detection

STORED = ROOT / "tests" / "stored"
MODEL = STORED / "candidates-5"
NAMES = ["0.png", "1.png", "a/2.png", "a/<i>'$x$'\n\x1b[2J.png", "strip.png"]
HOME = Path("photos/.paml-index")
ABSENT = {  # an estimate of 40 names
    "candidate_scores": np.zeros((40, 8)),
    "candidate_boxes": np.full((40, 8, 4), 0.5),
    "is_name": np.ones(40),
    "is_bound": np.zeros(40),
}


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/a").mkdir(parents=True)
    for seed, name in enumerate(NAMES):
        squares(seed, (240 if name == "strip.png" else 96, 64))[0].save(f"photos/{name}")


@pytest.fixture(scope="module")
def ground():
    return Grounder.load(MODEL, "cpu")


@pytest.fixture
def index(ground, capsys):
    (index := PhotoIndex(ground, "photos")).update()
    capsys.readouterr()
    return index


@pytest.fixture
def run(paml):
    return lambda command, *flags: paml(command, "photos", *flags, "--model", MODEL)


def names_of(found):
    return sorted(Path(row["image"]).relative_to("photos").as_posix() for row in found)


def assert_like_grounding(found, ground, phrase):
    """Of two instances that score alike, rounding may put either first."""
    assert names_of(found) == NAMES
    assert [row["score"] for row in found] == sorted((row["score"] for row in found), reverse=True)
    for row in found:
        rows = ground(row["image"], [phrase], 0, all_instances=True)
        assert row["score"] == pytest.approx(rows[0]["score"], abs=0.02)
        assert any(np.allclose(row["box"], own["box"], atol=1) for own in rows)


def test_a_search_gives_each_photos_best_instance_and_runs_no_tower(run, ground, encoded):
    assert "5 photos, 5 newly encoded\nThe index is in photos/.paml-index" in run("index")[1]
    encoded.clear()
    flags = "the left dog", "--threshold", 0
    status, out, err = run("search", *flags, "--json", "--out", "sheet.png")
    assert (status, encoded) == (0, []) and "differs" not in err
    assert_like_grounding(found := json.loads(out), ground, "the left dog")
    assert [*found[0]] == ["image", "phrase", "box", "score"]
    assert Image.open("sheet.png").width == 4 * 406 + 6
    assert json.loads(run("search", *flags, "--json", "--top", 2)[1]) == found[:2]
    lines = run("search", *flags)[1].splitlines()
    assert len(lines) == 5 and all(map(str.isprintable, lines))


def test_what_is_absent_gives_nothing_and_is_told(run, index):
    status, out, err = run("search", "dog", "--threshold", 1, "--json", "--out", "sheet.png")
    assert (status, out) == (0, "[]\n") and 'Not found at a score of 1: "dog"' in err


def test_one_index_serves_any_examples_and_classes(index, tmp_path):
    examples = write_detection(tmp_path / "examples", [7])
    taught = Grounder.load(
        MODEL, examples=examples, classes={"tile": {"prompts": ["square", "dog"]}}
    )
    found = PhotoIndex(taught, "photos").search(threshold=0)
    assert [*dict.fromkeys(row["phrase"] for row in found)] == taught.classes
    for phrase in taught.classes[:2]:
        assert_like_grounding([row for row in found if row["phrase"] == phrase], taught, phrase)


def test_a_trained_class_head_has_its_own_index_which_serves_examples_too(tmp_path):
    examples = read_examples(write_detection(tmp_path / "examples", [7]))
    trained = Grounder.load(MODEL, examples=examples)
    PhotoIndex(trained, "photos").update()
    with torch.no_grad():
        trained.model.encoder.class_head.shared_weights.copy_(torch.linspace(-1, 1, 16).sin())
    with pytest.raises(PamlError, match="for other weights"):
        PhotoIndex(trained, "photos").search("square")
    assert PhotoIndex(trained, "photos").update().encoded == 5
    more = read_examples(write_detection(tmp_path / "more", [8, 9]))
    for each in trained, trained.with_examples(more):
        assert_like_grounding(PhotoIndex(each, "photos").search("square", 9, 0), each, "square")


def test_another_tower_size_or_choice_of_tiles_never_reads_it(index, encoded):
    others = [Grounder.load(MODEL, **how) for how in ({"size": 40}, {"tiles": True}, {}, {})]
    with torch.no_grad():
        others[2].model.encoder.image_projection.bias[0] += 1
        others[3].model.encoder.vision_backbone.layer_norm.bias[0] += 1
    for other in others:
        with pytest.raises(
            PamlError, match=r"other weights or flags \(--model candidates-5 --size 32\)"
        ):
            PhotoIndex(other, "photos").search("dog")
    (tiled := PhotoIndex(others[1], "photos")).update()
    assert_like_grounding(tiled.search("dog", threshold=0), others[1], "dog")
    assert index.update().encoded == 0
    Path("photos/0.png").unlink()
    index.update()
    assert len(list(HOME.glob("*/*"))) == 2 * 4


def test_the_index_follows_the_folder_and_a_search_tells_of_differences(index, caplog):
    for name, seed in ("x.bmp", 10), ("y.bmp", 11):
        squares(seed)[0].save(f"photos/{name}")
    assert index.update()[1:4] == (7, 2, 0)
    before = os.stat("photos/x.bmp")
    squares(12)[0].save("photos/x.bmp")
    os.utime("photos/x.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.rename("photos/0.png", "photos/renamed.png")
    os.remove("photos/y.bmp")
    assert names_of(index.search("dog", threshold=0)) == NAMES[1:]
    assert "(2 photos new or modified, 2 photos gone)" in caplog.text

    caplog.clear()
    shutil.copy("photos/1.png", "photos/copy.png")
    assert index.update()[1:4] == (7, 1, 0) and len(list(HOME.glob("*/*"))) == 6
    added = {"renamed.png", "copy.png", "x.bmp"}
    assert {*names_of(index.search("dog", threshold=0))} == {*NAMES[1:], *added}
    assert "differs" not in caplog.text


def test_the_head_stops_once_the_cheap_scores_leave_no_chance(index, monkeypatch):
    """The head scores as the estimate does, but for one photo in every twelve of the first 120."""
    estimates, asked = np.linspace(0.9, 0.01, 1000), []
    scores = estimates.copy()
    scores[:120:12] = 0.99

    def find(photos, *_):
        asked.extend(photos)
        return [[{"box": [0, 0, 1, 1], "score": scores[n]}] * int(scores[n] > 0.9) for n in photos]

    search = ranking.Search(index.store, index.folder)
    fit = SimpleNamespace(resize_and_pad=SimpleNamespace(skip_margin=0.5))
    search.store = SimpleNamespace(ground=fit, find=find)
    monkeypatch.setattr(search, "_read", lambda names, read: read.extend(names) or map(int, names))
    monkeypatch.setattr(search, "_is_same", lambda _: True)
    found = search._best("dog", [*map(str, range(1000))], estimates, 10, 0.35)
    assert names_of(found) == sorted(map(str, range(0, 120, 12)))
    assert len(asked) == 256  # twice 108 and 32 more, in whole batches


def test_a_search_reads_only_the_photos_that_it_gives(index, monkeypatch):
    hashed, digest = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: hashed.append(path) or digest(path))
    monkeypatch.delattr(Image, "open")
    assert [Path(row["image"]) for row in index.search("dog", 2, 0)] == hashed and len(hashed) == 2


def test_unreadable_photos_are_named_and_are_no_difference(run):
    Path("photos/empty.jpg").touch()
    Path("photos/gone.jpg").symlink_to("nowhere")
    shutil.copy("photos/0.png", os.fsdecode(b"photos/\xff.png"))
    status, out, err = run("index")
    assert status == 0 and "5 newly encoded, 3 unreadable" in out and err.count("unreadable: ") == 3
    assert run("search", "dog", "--threshold", 0)[::2] == (0, "")


def test_a_stopped_run_can_be_searched_and_resumes(ground, monkeypatch, caplog):
    index, write = PhotoIndex(ground, "photos"), FeatureStore.write

    def write_then_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(FeatureStore, "write", write_then_stop)
        index.update(batch_size=2)
    (leftover := HOME / index.store.name / ".partial-0-0.safetensors").touch()
    assert names_of(index.search("dog", threshold=0)) == NAMES[:2]
    assert "3 photos with missing or damaged features" in caplog.text
    assert index.update().encoded == 3 and not leftover.exists()


def test_damaged_features_are_never_used_and_are_made_again(index, caplog):
    flipped, cut, swapped, whole, _ = sorted(HOME.glob("*/*"))
    flipped.write_bytes((data := flipped.read_bytes())[:-1] + bytes([data[-1] ^ 1]))
    os.truncate(cut, 100)
    shutil.copy(whole, swapped)
    assert len(index.search("dog", threshold=0)) == 2
    assert "3 photos with missing or damaged features" in caplog.text
    assert index.update().encoded == 3


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format_version": 1, "models": {}, "photos": {"0.png": ["../x", []]}}']
)
def test_a_damaged_catalogue_gets_one_line_and_costs_no_features(run, index, text):
    (HOME / "index.json").write_text(text)
    status, out, err = run("search", "dog")
    assert (status, out, err.count("\n")) == (1, "", 1) and "index.json: damaged" in err
    assert index.update().encoded == 0


def test_what_cannot_run_gets_one_line(run, paml, tiny_folder):
    outcomes = [
        (run("search", "dog"), "photos: it has no index"),
        (paml("index", "photos", "--model", tiny_folder), "cannot use an index. Use base"),
        (paml("index", "photos/0.png"), "this is a file"),
        (paml("search", "nowhere", "dog"), "no such folder"),
    ]
    assert not HOME.exists()
    with full_disk(1500):
        outcomes.append((run("index"), f"{HOME}: File too large"))
    assert not list(HOME.rglob(".partial*"))
    with claim([HOME / "index.json"]):
        outcomes.append((run("index"), "another process is writing it"))
    outcomes.append((run("search", "dog", "--out", "photos/0.png"), "one of the inputs"))
    (HOME / "index.json").write_text('{"format_version": 2}')
    outcomes += [(run(*each), "version 2 is newer") for each in (["index"], ["search", "dog"])]
    for (status, out, err), cause in outcomes:
        assert (status, out) == (1, "") and cause in err.splitlines()[-1]


def test_a_read_only_folder_has_its_index_in_the_cache_until_it_is_removed(
    ground, run, monkeypatch
):
    before, index = sorted(Path("photos").rglob("*")), PhotoIndex(ground, "photos")
    with monkeypatch.context() as patched:
        patched.setattr(os, "access", lambda path, _: path != Path("photos"))
        home = index.update().home
    assert home.is_relative_to(os.environ["PAML_CACHE"]) and home.stat().st_mode & 0o077 == 0
    assert len(index.search("dog", threshold=0)) == 5
    assert run("index", "--remove")[1] == f"{home}: removed\n" and not home.exists()
    assert index.update().home == HOME and run("index", "--remove")[0] == 0
    assert sorted(Path("photos").rglob("*")) == before


def test_readers_pass_over_an_index(ground, tmp_path):
    write_detection(tmp_path / "set", [1, 2])
    shutil.copytree("photos/a", "crops/dog")
    before = load_corpus("set").describe()
    for folder in "set", "crops":
        PhotoIndex(ground, folder).update()
    assert load_corpus("set").describe() == before
    assert Grounder.load(MODEL, examples="crops").classes == ["dog"]


@pytest.mark.slow
def test_two_processes_share_the_folder(ground):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", free_port()]
    flags = "--model", MODEL, "--batch-size", 2, "--device", "cpu"
    done = run_python(*launcher, "-m", "paml", "index", Path("photos").resolve(), *flags)
    assert done.stdout.count("5 photos, 5 newly encoded") == 1
    assert_like_grounding(PhotoIndex(ground, "photos").search("dog", threshold=0), ground, "dog")


def test_an_index_of_format_1_gives_its_boxes_and_scores(ground):
    """Every release must pass this. Never write the stored files again."""
    shutil.rmtree("photos")
    shutil.copytree(STORED / "index-1" / "photos", "photos")
    found = (index := PhotoIndex(ground, "photos")).search("the red square", threshold=0)
    stored = json.loads((STORED / "index-1" / "expected.json").read_text())
    for row, own in zip(found, stored, strict=True):
        assert row == own | {key: pytest.approx(own[key], abs=2e-3) for key in ("box", "score")}
    assert index.update().encoded == 0


def scores_of(name):
    return [row["score"] for row in rows_of(Path(name))]


def test_label_encodes_only_what_the_index_lacks_and_hashes_a_photo_once(
    run, index, encoded, monkeypatch, tiny_sam_folder
):
    squares(20)[0].save("photos/0.png")
    hashed, digest = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: hashed.append(path) or digest(path))
    flags = "dog", "the red square", "--best", "--threshold", 0
    more = "--crops", "crops", "--masks", "--mask-model", tiny_sam_folder, "--mask-size", 64
    status, _, err = run("label", *flags, *more, "--out", "fast.jsonl")
    assert status == 0 and "4 of 5 photos were read from the index" in err and len(encoded) == 1
    assert sorted(map(str, hashed)) == [f"photos/{name}" for name in NAMES]
    assert "is not used" in run("label", *flags, "--size", 40, "--out", "other.jsonl")[2]
    run("index", "--remove")
    run("label", *flags, "--out", "plain.jsonl")
    assert scores_of("fast.jsonl") == pytest.approx(scores_of("plain.jsonl"), abs=0.02)


def test_a_crowd_gets_its_tiles_in_label_and_not_in_a_search(run, index, encoded, monkeypatch):
    calls = []

    def is_crowded(found, *_):
        calls.append(found)
        return np.array([len(calls) == 1])

    monkeypatch.setattr("paml.processing.tiled_inference.is_crowded", is_crowded)
    assert len(index.search("dog", threshold=0)) == 5 and calls and not encoded
    calls.clear()
    assert run("label", "dog", "--out", "labels.jsonl")[0] == 0 and len(encoded) == 4


@pytest.mark.parametrize("how_many", ["--all", "--best"])
def test_label_skips_absent_names_and_then_serves_no_lower_threshold(paml, monkeypatch, how_many):
    settings = Path(shutil.copytree(MODEL, "model"), "processor_config.json")
    record = json.loads(settings.read_text())
    record["image_processor"] |= {
        "skip_margin": 0.01,
        "threshold": 0.99,
        "instance_threshold": 0.99,
    }
    settings.write_text(json.dumps(record))
    asked, real = [], TorchBackend.ground
    monkeypatch.setattr(TorchBackend, "ground", lambda s, f, p: asked.extend(p) or real(s, f, p))

    def label(*flags, out="labels.jsonl"):
        asked.clear()
        names = [f"{first}{second}" for first in "bcdfg" for second in "aeiouyxz"]
        assert (
            paml("label", "photos/a", *names, how_many, "--model", "model", "--out", out, *flags)[0]
            == 0
        )
        return list(map(len, asked))

    monkeypatch.setattr(TorchBackend, "estimate", lambda _, __, groups: [ABSENT] * len(groups))
    assert label("--threshold", 1) == [32, 32] and label() == []
    assert label("--threshold", 0) == [40, 40] and label("--threshold", 0.5) == []
    label("--threshold", 0)
    assert len({row["phrase"] for row in rows_of(Path("labels.jsonl"))}) == 40
    assert label("--format", "label-studio", out="tasks.json") == [40, 40]


def test_an_onnx_export_labels_from_an_index_of_its_own(paml, index):
    flags = "dog", "--best", "--threshold", 0, "--model", STORED / "onnx-5", "--out"
    assert "is not used" in paml("label", "photos", *flags, "plain.jsonl")[2]
    assert "5 newly encoded" in paml("index", "photos", "--model", STORED / "onnx-5")[1]
    assert "5 of 5 photos were read" in paml("label", "photos", *flags, "fast.jsonl")[2]
    assert scores_of("fast.jsonl") == pytest.approx(scores_of("plain.jsonl"), abs=0.02)
