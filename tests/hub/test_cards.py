"""`paml export --format hf`, and the card that it writes."""

import ast
import shutil

import pytest
from card_support import add_result, change_config, export_card, snippet, training
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from paml import PamlError
from paml.core.models import save_head, save_model
from paml.data.catalogue import FLICKR_TERMS
from paml.grounding.loading import load_model
from paml.hub.card_edits import Edits
from support import ROOT, run_python, squares, tiny_model, tiny_processor


@pytest.fixture
def model(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "run")


@pytest.fixture
def export(paml, tmp_path):
    return lambda model, name="export": export_card(paml, model, tmp_path / name)


def test_the_model_index_holds_the_stored_results_and_labels_subsets(model, export):
    add_result(model)
    add_result(model, is_subset=True, description="RefCOCO+ val, a subset", accuracy=45.5)
    card = export(model)
    accuracies = [each for each in card.data.eval_results if each.metric_type == "accuracy"]
    assert [(each.dataset_name, each.dataset_config, each.metric_value) for each in accuracies] == [
        ("RefCOCO+ val", None, 41.25),
        ("RefCOCO+ val, a subset", "subset", 45.5),
    ]
    assert "| RefCOCO+ val | 10,758 | 1,500 | 41.25 | 39.5 to 43.0 | 20.5 | 0.375 |" in card.text
    assert "on a subset cannot be compared" in card.text


def test_results_on_two_files_of_ones_own_stay_apart(model, export):
    for name, digest in [("cats.csv", "1" * 64), ("dogs.csv", "2" * 64)]:
        add_result(model, corpus_key="custom", description=name, data_digest=digest, interval=None)
    names = {each.dataset_name for each in export(model).data.eval_results}
    assert names == {"cats.csv", "dogs.csv"}


def test_a_model_without_records_claims_nothing(model, export):
    card = export(model)
    assert (card.data.eval_results, card.data.base_model, card.data.license) == (None, None, None)
    assert "no stored results" in card.text and "No record of training" in card.text


def test_results_of_other_weights_are_refused(paml, model, tmp_path):
    add_result(model)
    save_model(tiny_model(seed=1), tiny_processor(), model)
    status, _, err = paml("export", tmp_path / "export", "--model", model)
    assert status == 1 and f"{model / 'results.json'}: these results are of other weights" in err
    assert not (tmp_path / "export").exists()


def test_a_fine_tuned_model_keeps_the_terms_of_the_earlier_data(model, export):
    earlier = training("Flickr30K Entities train", FLICKR_TERMS, recipe={"epochs": 12}, step=7)
    training(started_from="ada/paml-small", earlier=earlier).write(model)
    change_config(model, vision_backbone="facebook/dinov2-small", text_backbone="ALBEF (a.pth)")
    card = export(model)
    assert card.data.base_model == ["facebook/dinov2-small", "ada/paml-small"]
    assert card.data.license is None
    assert FLICKR_TERMS in card.text.partition("## Terms")[2]
    for fact in ("ALBEF (a.pth)", "boxes.jsonl", "learning_rate: 0.001", "20 of 30"):
        assert fact in card.text
    assert "| An earlier stage | boxes.csv | 7 |" in card.text and "epochs: 12" not in card.text
    assert "dog" not in snippet(card.text)


def test_a_users_text_stays_text(model, export):
    odd = "<img src=x> [a](b) *c* `d` | e\\ &lt; $title\n---\n# f: 'g'\n```"
    flat = " ".join(odd.split())
    add_result(model, description=odd, split=odd)
    training(odd, odd, recipe={"name": odd}, started_from=odd).write(model)
    card = export(model, name="it's_a *name* <b>")
    assert card.data.model_name == "it's_a *name* <b>"
    assert {each.dataset_name for each in card.data.eval_results} == {flat}

    blocks = MarkdownIt().enable("table").parse(card.text)
    spans = [span for block in blocks for span in block.children or []]
    assert not {"html_inline", "link_open", "em_open", "image"} & {span.type for span in spans}
    assert [span.content for span in spans].count(flat) == 5
    assert [block.info for block in blocks if block.type == "fence"] == ["python", "yaml"]
    assert [block.tag for block in blocks if block.type == "heading_open"].count("h1") == 1
    assert "it's_a *name* <b>" in ast.unparse(ast.parse(snippet(card.text)))


def test_a_head_only_folder_is_exported_whole_with_its_records_and_no_path(export, tmp_path):
    model, processor, head = tiny_model(), tiny_processor(), tmp_path / "head"
    model.encoder.vision_backbone.save_pretrained(tmp_path / "vit")
    model.encoder.text_backbone.save_pretrained(tmp_path / "bert")
    processor.tokenizer.save_pretrained(tmp_path / "bert")
    model.config.vision_backbone = str(tmp_path / "vit")
    model.config.text_backbone = str(tmp_path / "bert")
    head.mkdir()
    save_head(model, processor, head)
    add_result(head)
    training(recipe={"cache": str(tmp_path / "features")}).write(head)

    assert export(head).data.eval_results
    shutil.rmtree(tmp_path / "vit")
    load_model(tmp_path / "export")
    assert export(tmp_path / "export", "again").data.eval_results
    for file in (tmp_path / "export").iterdir():
        assert tmp_path.name.encode() not in file.read_bytes(), file.name


def test_edits_around_the_generated_part_survive_new_results(model, export, tmp_path):
    card = export(model)
    card.data.license, card.data.language = "cc-by-nc-4.0", ["de"]
    card.text = f"For our warehouse.\n{card.text}\n## Contact\n\nAsk Ada.\n"
    (tmp_path / "export" / "README.md").write_bytes(str(card).replace("\n", "\r\n").encode())
    add_result(tmp_path / "export")

    again = export(tmp_path / "export", "again")
    assert (again.data.license, again.data.language) == ("cc-by-nc-4.0", ["de"])
    assert again.text.strip().startswith("For our warehouse.")
    assert again.text.endswith("## Contact\n\nAsk Ada.\n")
    assert again.data.eval_results and again.text.count("## Limits") == 1


def test_a_card_of_the_first_release_is_recognised_by_its_checksum():
    """Every release must pass this. Never write the stored card again."""
    card = (ROOT / "tests" / "stored" / "card-1.md").read_bytes()
    edited = card.replace(b"language:", b"license: mit\nlanguage:") + b"Ask Ada."
    edits = Edits.read(edited, "card")
    assert (edits.above, edits.below, edits.metadata["license"]) == ("", "Ask Ada.", "mit")
    with pytest.raises(PamlError, match="was edited"):
        Edits.read(card.replace(b"value: 25.0", b"value: 52.0"), "card")


def test_a_card_from_elsewhere_is_kept_without_its_metrics(paml, model, tmp_path):
    (model / "README.md").write_text("---\nlicense: mit\nmodel-index: []\n---\n# Mine\n")
    _, _, err = paml("export", tmp_path / "export", "--model", model)
    card = ModelCard.load(tmp_path / "export" / "README.md")
    assert card.data.license == "mit" and card.text.strip().startswith("# Mine")
    assert "warning" in err and "model-index" in err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("## Limits", "## Caveats", "was edited"),
        ("value: 41.25", "value: 99.0", "was edited"),
        ("<!-- PAML writes up to here. -->", "", "was edited"),
        ("language:", "language: [", "cannot be read"),
        ("language:", "1:", "cannot be read"),
    ],
)
def test_an_edit_that_would_be_lost_is_refused(paml, model, export, tmp_path, old, new, message):
    add_result(model)
    export(model)
    path = tmp_path / "export" / "README.md"
    path.write_text(path.read_text().replace(old, new))
    status, _, err = paml("export", tmp_path / "again", "--model", tmp_path / "export")
    assert status == 1 and err.startswith(f"error: {path}: ") and message in err


def test_a_base_install_exports_a_card_whose_snippet_runs(model, tmp_path):
    add_result(model)
    squares(0)[0].save(tmp_path / "photo.jpg")
    program = """
import sys
sys.modules.update(dict.fromkeys(["accelerate", "datasets", "evaluate", "pandas", "pyarrow"]))
from paml.cli import main
assert main(["export", "my-model", "--model", "run"]) == 0
exec(open("my-model/README.md").read().split("```python")[1].split("```")[0])
"""
    env = {"PYTHONPATH": ROOT, "HF_MODULES_CACHE": tmp_path / "modules", "HF_HUB_OFFLINE": 1}
    process = run_python("-c", program, env=env, cwd=tmp_path)
    assert "a red ball [" in process.stdout
