"""The card of a model that has classes, and what a user can choose for a card."""

import ast
import io
from dataclasses import replace

import pytest
from card_support import add_result, change_config, export_card, snippet, training
from markdown_it import MarkdownIt
from PIL import ExifTags, Image
from transformers import pipeline

from paml import Grounder
from paml.apps.drawing import draw_found
from paml.core.downloads import BASE, CAPTIONER, SMALL
from paml.core.models import save_model
from paml.core.outputs import claim
from paml.core.provenance import Training, TrainingData
from paml.grounding.classes import with_classes
from paml.grounding.loading import load_model
from paml.hub.card_edits import Edits
from paml.hub.card_runs import Lineage, before_and_after, describe_training
from support import ROOT, squares

CLASSES = ["red", "square", "犀牛"]
PHOTO = squares(0, (480, 320))[0]
FILE = "_annotations.coco.json"
RUN = training(
    data=[
        TrainingData("custom", f"{title}: 90 phrases on 30 photos", "CC BY 4.0", title, 30)
        for title in (f"{FILE} train", f"phrases generated from {FILE} train")
    ],
    validation_data=f"{FILE} val: 20 phrases on 6 photos",
    validation_measure="AP50",
    before={"AP": 17.2, "AP50": 31.0},
    after={"AP": 40.126, "AP50": 66.5},
    started_from="base",
    earlier=Training.read(BASE),
)


def teach(start, classes, folder):
    model, processor = load_model(start)
    processor.classes = classes
    model = with_classes(model, processor, classes)
    model.encoder.class_head.class_biases.data.fill_(10)  # so that it finds many
    save_model(model, processor, folder)


@pytest.fixture
def model(tiny_base_folder, tmp_path):
    teach(tiny_base_folder, CLASSES, folder := tmp_path / "run")
    RUN.write(folder)
    return folder


@pytest.fixture
def export(paml, model, tmp_path):
    return lambda *flags: export_card(paml, model, tmp_path / "export", *flags)


def assert_in_order(text, *parts):
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def assert_same_rows(found, expected):
    assert expected and found == [
        {name: pytest.approx(value, abs=0.01) for name, value in row.items()} for row in expected
    ]


def test_it_opens_with_the_classes_a_snippet_the_results_and_the_terms(model, export):
    add_result(model, corpus_key="custom", description=f"{FILE} test: 9 phrases on 3 photos")
    card = export()
    assert_in_order(
        card.text,
        "these 3 classes in a photo: **red**, **square**, **犀牛**.",
        "It is PAML's built-in `base` model, fine-tuned.",
        'for found in ground("photo.jpg"):',
        "| AP | 17.2 | 40.13 |\n| AP50 | 31.0 | 66.5 |",
        "20 phrases on 6 photos), which also chose the weights and the threshold",
        "| the author's data test: 9 phrases on 3 photos |",
        "Terms of the data: **CC BY 4.0**",
        "## Base models",
    )
    for unwanted in "the dog", "annotations.coco", "with tiles", "![":
        assert unwanted not in card.text
    assert card.text.count("```yaml") == 1 and card.data.base_model is None


@pytest.mark.filterwarnings("error:.*has no word")
def test_the_snippet_and_the_pipeline_give_every_instance_of_the_classes(
    model, export, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.jpg")
    printed = []
    exec(snippet(export().text), {"print": lambda *values: printed.append(values)})
    *instances, [one_class], [[one_box]] = printed
    ground = pipeline("visual-grounding", model=model, device="cpu", trust_remote_code=True)
    expected = ground("photo.jpg", phrases=CLASSES, all_instances=True)
    assert len(expected) > len({row["phrase"] for row in expected})
    assert_same_rows([dict(zip(expected[0], row, strict=True)) for row in instances], expected)
    assert {row["phrase"] for row in one_class} == {"red"} and one_box["phrase"] == "the left red"

    asked, unasked = ground([{"image": PHOTO, "phrase": "dog"}, "photo.jpg"], batch_size=2)
    assert_same_rows(asked, ground(PHOTO, phrases=["dog"]))
    assert_same_rows(unasked, expected)


def test_a_pipeline_with_no_classes_needs_phrases(tiny_base_folder):
    ground = pipeline("visual-grounding", model=tiny_base_folder, trust_remote_code=True)
    with pytest.raises(ValueError, match="pass a photo with phrases"):
        ground(PHOTO)


def test_names_stay_text(model, export):
    odd = "*a* <img src=x> [b](c) \"'); $title {0} \\1 | www.d.org\n---\n# e: f\n```"
    flat = " ".join(odd.split())
    change_config(model, classes=[odd, "1. _g_", "h"])
    card = export("--data-name", odd)
    assert card.data.data_name == flat
    blocks = MarkdownIt().enable("table").parse(card.text)
    spans = [span for block in blocks for span in block.children or []]
    assert not {"html_inline", "link_open", "em_open", "image"} & {span.type for span in spans}
    texts = [span.content for span in spans]
    assert {flat, "1. _g_", f"{flat} train: 90 phrases on 30 photos"} <= set(texts)
    constants = [getattr(node, "value", None) for node in ast.walk(ast.parse(snippet(card.text)))]
    assert odd in constants and f"the left {odd}" in constants


def test_tiles_are_told_of(model, export):
    replace(RUN, recipe={"tiles": True}).write(model)
    text = export().text
    assert "Pass `tiles=True`" in text and "measured with `--tiles`" in text


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"before": None}, "| Metric | After |\n| --- | --- |\n| AP | 40.13 |"),
        ({"after": None}, "| AP50 | 31.0 | 50.0 |"),
        ({"validation_data": RUN.data[0].description}, "which it was trained on, and which also"),
    ],
)
def test_results_before_and_after_say_only_what_is_known(changes, expected):
    assert expected in "".join(before_and_after(Lineage.of(replace(RUN, **changes), None), True))


@pytest.mark.parametrize(
    ("started_from", "folder"), [("small", SMALL), ("an-export", SMALL), ("captioner", CAPTIONER)]
)
def test_a_built_in_start_is_one_model_and_its_stages_are_none(started_from, folder):
    first = training(started_from=started_from, earlier=Training.read(folder))
    lineage = Lineage.of(training(started_from="base", earlier=first), None)  # a folder's name
    [(part, name)] = lineage.starting_points()
    assert (part, name) == ("Starting point, built into PAML", f"PAML's {folder.name} model")
    text = describe_training(lineage)
    assert not lineage.on_hub and "shipped" not in text and "cap1" not in text
    assert Lineage.of(Training.read(folder), None).starting_points() == []


def test_the_datas_name_replaces_only_the_names_of_its_own_files():
    data = [TrainingData("custom", "", None, title, 1) for title in ("photos train", "b.csv")]
    rename = Lineage.of(training(data=data), "Chess").rename
    assert (
        rename("photos and b.csv val: 2 phrases on 2 photos") == "Chess val: 2 phrases on 2 photos"
    )
    assert rename("photos.csv and ab.csv: 1 phrase") == "photos.csv and ab.csv: 1 phrase"


def test_choices_show_in_the_card_and_survive_the_next_export(paml, export, model, tmp_path):
    add_result(model, corpus_key="custom", description=f"{FILE} test: 9 phrases on 3 photos")
    PHOTO.save(tmp_path / "photo.png")
    flags = "--data-name", "Chess", "--license", "CC BY-NC 4.0", "--sample", tmp_path / "photo.png"
    card = export(*flags)
    assert card.data.license == "cc-by-nc-4.0" and "annotations.coco" not in str(card)
    assert_in_order(
        card.text,
        "fine-tuned on Chess.",
        "(paml-sample.jpg)",
        "| Chess test: 9 phrases on 3 photos |",
        "licence is **cc-by-nc-4.0**. Their use is also bound by the licences of the base models",
        "CC BY 4.0",
        "| phrases generated from Chess train: 90 phrases on 30 photos |",
    )
    first, second = tmp_path / "export", tmp_path / "again" / "export"
    assert str(export_card(paml, first, second)) == str(card)
    assert (second / "paml-sample.jpg").read_bytes() == (first / "paml-sample.jpg").read_bytes()


def test_the_stored_cards_choices_are_read():
    """Every release must pass this. Never write the stored card again."""
    edits = Edits.read((ROOT / "tests" / "stored" / "card-2.md").read_bytes(), "card", b"picture")
    assert (edits.data_name, edits.licence, edits.above) == ("Chess", "cc-by-nc-4.0", "")
    assert edits.has_old_sample("0" * 64)


def test_the_sample_is_upright_with_the_models_boxes_and_no_metadata(export, model, tmp_path):
    exif, photo = Image.Exif(), tmp_path / "private.jpg"
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "private"
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(photo, exif=exif, comment="private")
    assert "private" not in str(export("--sample", photo))
    content = (tmp_path / "export" / "paml-sample.jpg").read_bytes()
    assert b"private" not in content and b"Exif" not in content

    with Image.open(photo) as stored:
        upright = Image.frombytes("RGB", stored.size, stored.tobytes()).rotate(-90, expand=True)
    found = Grounder.load(model, "cpu")(upright)
    draw_found(upright, found).save(expected := io.BytesIO(), "JPEG", quality=90)
    assert found and content == expected.getvalue()


def test_a_captioners_sample_has_its_caption_below(paml, tiny_captioner_folder, tmp_path):
    PHOTO.resize((2048, 1024)).save(photo := tmp_path / "photo.jpg")
    export_card(paml, tiny_captioner_folder, tmp_path / "export", "--sample", photo)
    with Image.open(tmp_path / "export" / "paml-sample.jpg") as sample:
        assert sample.width == 1024 and 512 < sample.height < 700


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["out", "--sample", "gone.jpg"], "gone.jpg: no such file"),
        (["out", "--sample-phrase", "red"], "needs a photo"),
        (["out", "--format", "onnx", "--license", "mit"], "only --format hf"),
        (["new/../run"], "this is one of the inputs"),
        (["photo.png", "--sample", "photo.png"], "this is one of the inputs"),
        (["held"], "another process is writing it"),
    ],
)
def test_a_refused_export_writes_nothing(paml, model, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.png")
    with claim(["held"]):
        status, _, err = paml("export", *arguments, "--model", "run")
    assert status == 1 and err.count("\n") == 1 and cause in err
    assert {path.name for path in tmp_path.iterdir()} == {"run", "photo.png"}
