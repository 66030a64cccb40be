"""With no flag, every way in leaves out what is absent, splits a list and tiles a strip."""

import json

import pytest
from transformers import pipeline

from paml import Grounder, load_corpus
from paml.apps.demo.backend import Models
from paml.core.models import save_model
from support import near, squares

PHOTO, STRIP = squares(4)[0], squares(4, (400, 80))[0]
ITEMS = ["red", "dog", "square"]
TYPED = ", ".join(ITEMS)


@pytest.fixture(scope="module", params=["tiny_folder", "tiny_base_folder"])
def ground(request, tmp_path_factory):
    """Its threshold leaves out the weakest of the three items."""
    ground = Grounder.load(request.getfixturevalue(request.param), "cpu")
    low, middle, _ = sorted(row["score"] for row in ground(PHOTO, ITEMS))
    ground.resize_and_pad.threshold = (low + middle) / 2
    save_model(ground.model, ground.processor, folder := tmp_path_factory.mktemp("model"))
    return Grounder.load(folder, "cpu")


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photos").mkdir()
    PHOTO.save(tmp_path / "photos" / "photo.png")
    return tmp_path / "photos" / "photo.png"


def test_a_threshold_of_0_gives_every_guess(ground):
    guesses, least = ground(PHOTO, TYPED, 0), ground.choose_threshold(None, False)
    assert [row["phrase"] for row in guesses] == ITEMS
    assert ground(PHOTO, TYPED) == [row for row in guesses if row["score"] > least] != guesses
    assert [row["phrase"] for row in ground(PHOTO, TYPED, 0, split_lists=False)] == [TYPED]


def test_the_commands(paml, ground, photo, tmp_path):
    expected = ground(PHOTO, ITEMS)
    [absent] = {*ITEMS} - {row["phrase"] for row in expected}
    status, out, err = paml("ground", photo, TYPED, "--json", "--model", ground.name)
    assert (status, json.loads(out)) == (0, expected)
    assert err.startswith("Not found") and f': "{absent}". ' in err

    for flags, every in ([], ground.has_instances), (["--best"], False):
        labels = tmp_path / f"labels{len(flags)}.jsonl"
        paml("label", photo.parent, TYPED, "--model", ground.name, "--out", labels, *flags)
        rows = ground(PHOTO, ITEMS, all_instances=every)
        assert load_corpus(labels).column("phrase") == [row["phrase"] for row in rows]


def test_evaluation_takes_a_guess_for_each_row_as_it_is(paml, ground, photo, tmp_path):
    rows = [{"image": str(photo), "phrase": each, "box": [0, 0, 9, 9]} for each in (*ITEMS, TYPED)]
    (data := tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out = paml("evaluate", "--data", data, "--model", ground.name, "--json", "--no-store")[1]
    assert json.loads(out).items() >= {"count": 4, "unanswered": 0}.items()


def test_the_processor(ground):
    outputs = ground.model(**ground.processor(PHOTO, TYPED))
    [result] = ground.processor.post_process_grounded_object_detection(outputs, text_labels=TYPED)
    assert result["text_labels"] == [row["phrase"] for row in ground(PHOTO, ITEMS)]
    assert len(ground.processor(PHOTO, TYPED, boxes=[[[0, 0, 9, 9]]])["input_ids"]) == 1


def test_the_pipelines(ground):
    grounding, detect = (
        pipeline(task, model=ground.name, trust_remote_code=True)
        for task in ("visual-grounding", "zero-shot-object-detection")
    )
    guesses = {"threshold": 0, "all_instances": ground.has_instances}
    assert ground(STRIP, ITEMS, **guesses) != Grounder(ground.backend, tiles=False)(
        STRIP, ITEMS, **guesses
    )
    for photo, tiles, options in [
        (PHOTO, None, {}),
        (STRIP, None, {"threshold": 0}),
        *((STRIP, tiles, guesses) for tiles in (None, False, True)),
    ]:
        expected = Grounder(ground.backend, tiles=tiles)(photo, ITEMS, **options)
        assert grounding(photo, phrases=TYPED, tiles=tiles, **options) == near(expected)
        found = detect(photo, candidate_labels=[TYPED], tiles=tiles, **options)
        scores = sorted((row["score"] for row in expected), reverse=True)
        assert [row["score"] for row in found] == pytest.approx(scores, abs=1e-4)
    [row] = grounding({"image": PHOTO, "phrase": TYPED}, threshold=0)
    assert row["phrase"] == TYPED


def test_the_demo_counts_no_guess_as_found(ground, photo):
    models = Models(ground, None)
    view = models.view(None, str(photo), TYPED, None)
    assert view.status.startswith("Not found") and view.result.found == ground(PHOTO, ITEMS)
    assert models.view(None, str(photo), TYPED, 0).status.startswith("Found 2 boxes, and 1 guess")
    STRIP.save(photo)
    assert models.view(None, str(photo), TYPED, 0).result.found == ground(STRIP, ITEMS, 0)
