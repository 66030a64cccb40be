import json
import pickle
import shutil

import pytest
import torch

from paml import Grounder
from paml.core.provenance import Training, TrainingData
from paml.core.results import RESULTS_FILE
from paml.grounding.evaluation.protocols import EXPERIMENTS
from support import squares

PHOTO = "COCO_train2014_{:012}.jpg".format


@pytest.fixture
def corpora(tmp_path):
    """Excerpts in TransVG's format. Each has a number of phrases that tells it apart."""
    root = tmp_path / "data"
    (root / "train2014").mkdir(parents=True)
    for number in range(6):
        squares(number)[0].save(root / "train2014" / PHOTO(number))
    for count, name in enumerate(("unc_train", "unc_val", "unc_testB", "gref_val", "gref_umd_val")):
        folder = root / name.rpartition("_")[0]
        folder.mkdir(exist_ok=True)
        rows = [(PHOTO(n), "", [8, 8, 40, 40], "a square", []) for n in range(count + 1)]
        torch.save(rows, folder / f"{name}.pth")
    return root


@pytest.fixture
def trained_on(tiny_folder, tmp_path):
    def copy(key, title=""):
        folder = shutil.copytree(tiny_folder, tmp_path / key)
        data = TrainingData(key, f"{title}: 9 phrases on 3 photos", None, title, 3)
        Training({}, [data], "", 0, 1, 1).write(folder)
        return folder

    return copy


@pytest.fixture
def reproduce(paml, corpora):
    """Returns {(table, tested on, split): (phrases, the paper's figure)} for what was run."""

    def run(*models, data=corpora):
        status, out, err = paml("reproduce", "--data", data, "--model", *models, "--json")
        assert status == 0, err
        ran = [(row["experiment"], row["result"]) for row in json.loads(out) if row["result"]]
        return {
            (each["table"], each["tested_on"], each["split"]): (r["count"], each["paper_accuracy"])
            for each, r in ran
        }

    return run


def test_the_protocols_have_every_cell_of_the_papers_five_tables():
    tables = [each.table for each in EXPERIMENTS if each.paper_accuracy]
    assert [tables.count(table) for table in range(1, 6)] == [7, 2, 9, 4, 9]


def test_each_model_is_tested_as_the_paper_tests_it(reproduce, trained_on):
    assert reproduce(trained_on("refcoco"), trained_on("referit")) == {
        (1, "refcoco", "val"): (2, 85.68),
        (1, "refcoco", "testB"): (3, 83.47),
        (3, "refcoco", "val"): (2, 65.04),
        (3, "refcoco", "testB"): (3, 60.1),
        (3, "refcocog", "val"): (4, 48.89),
        (3, "refcocog-umd", "val"): (5, None),
    }


def test_refcocogs_two_schemes_are_never_crossed(reproduce, trained_on):
    assert reproduce(trained_on("refcocog")) == {(1, "refcocog", "val"): (4, 74.54)}
    assert reproduce(trained_on("refcocog-umd")) == {(1, "refcocog-umd", "val"): (5, None)}


def test_a_refer_folder_gives_both_of_refcocogs_schemes(reproduce, trained_on, corpora):
    (folder := corpora / "refcocog").mkdir()
    images = [{"id": 0, "file_name": PHOTO(0), "width": 96, "height": 64}]
    things = [{"id": 1, "image_id": 0, "bbox": [8, 8, 40, 40]}]
    (folder / "instances.json").write_text(json.dumps({"images": images, "annotations": things}))
    for scheme, count in (("google", 1), ("umd", 2)):
        ref = {"image_id": 0, "ann_id": 1, "split": "val", "sentences": [{"sent": "a"}] * count}
        (folder / f"refs({scheme}).p").write_bytes(pickle.dumps([ref]))
    assert reproduce(trained_on("flickr30k"), data=folder) == {
        (5, "refcocog", "val"): (1, 42.09),
        (5, "refcocog-umd", "val"): (2, None),
    }


def test_the_tables_mark_subsets_gaps_and_the_papers_figures(paml, corpora, trained_on):
    model = trained_on("flickr30k")
    (corpora / "gref" / "gref_val.pth").write_bytes(b"")
    _, out, err = paml("reproduce", "--data", corpora, "--model", model)
    _, alone, _ = paml("evaluate", "--data", corpora / "unc", "--model", model, "--json")
    rows = {
        line.split("  ")[1]: " ".join(line.split()) for line in out.splitlines() if "  " in line
    }
    assert "The paper's" in rows["Tested on"]
    assert rows["RefCOCO val"].startswith(f"RefCOCO val {json.loads(alone)['accuracy']:.2f}")
    assert rows["RefCOCO val"].endswith("38.73 a subset: 2 of 10,834 phrases on 2 photos")
    assert "- - 42.09 not run" in rows["RefCOCOg (Google split) val"]
    assert "none a subset: 5 of 4,896" in rows["RefCOCOg (UMD split) val"]
    assert "gref_val.pth: the file is empty" in err
    assert len(json.loads((model / RESULTS_FILE).read_text())["results"]) == 3


def test_a_model_needs_a_corpus_that_its_record_agrees_with(paml, corpora, trained_on, tiny_folder):
    def errors(*models):
        return paml("reproduce", "--data", corpora, "--no-store", "--model", *models)[2]

    umd = trained_on("refcocog-umd")
    assert "Pass --model CORPUS=MODEL" in errors(tiny_folder)
    assert "error" not in errors(f"refcoco={tiny_folder}")
    assert "names refcocog-umd, not refcocog" in errors(f"refcocog={umd}")
    assert "two models" in errors(umd, f"refcocog-umd={tiny_folder}")
    assert "no split to test on" in errors(f"refcoco+={tiny_folder}")


def test_a_published_training_split_is_marked_and_its_val_is_not(paml, corpora, trained_on):
    model = trained_on("refcoco", "RefCOCO train")
    command = "evaluate", "--data", corpora / "unc", "--model", model, "--split"
    assert "trained on this data" in paml(*command, "train")[1]
    assert "trained on" not in "".join(paml(*command, "val")[1:])


def test_finished_splits_are_not_run_again(paml, corpora, trained_on, monkeypatch):
    command = "reproduce", "--data", corpora, "--model", trained_on("referit")
    sizes, each = [], Grounder.each

    def spy(self, batch, size, *options, **named):
        sizes.append(size)
        if sizes == [2, 3, 4]:
            raise KeyboardInterrupt
        return each(self, batch, size, *options, **named)

    monkeypatch.setattr(Grounder, "each", spy)
    assert [paml(*command)[0], paml(*command)[0]] == [130, 0]
    assert sizes == [2, 3, 4, 4, 5]


def test_the_real_refcoco_files_are_found(reproduce, trained_on, shared_data):
    assert reproduce(trained_on("flickr30k"), data=shared_data / "refcoco") == {
        (5, "refcoco", "val"): (620, 38.73),
        (5, "refcoco+", "val"): (616, 36.82),
        (5, "refcocog-umd", "val"): (320, None),
    }
