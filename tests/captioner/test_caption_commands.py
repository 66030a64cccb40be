"""`paml caption`, and evaluating and exporting a captioner."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from torch.testing import assert_close
from transformers import OwlViTForObjectDetection

from modeling_paml.boxes import iou_and_giou, to_xyxy
from paml import Captioner, PamlError
from paml.apps.grounded_captions import GroundedCaptioner
from paml.captioning.metrics import CaptionScores
from paml.captioning.noun_phrases import noun_phrases
from paml.core.downloads import model_folder
from paml.core.example import example_photo
from paml.core.models import save_model
from paml.core.presets import OWL_VIT
from paml.hub.export import export_hf
from paml.processing.photos import load_photo
from paml.processing.pipeline_oscar import CaptionPipeline
from support import squares, tiny_captioner, write_captions

STRANGER = """
import json, sys

sys.modules.update(dict.fromkeys(["paml", "modeling_paml", "processing", "datasets", "accelerate"]))
from transformers import AutoModel, AutoModelForImageTextToText, AutoProcessor, pipeline

source, photo = sys.argv[1:]
for folder, kind in ((source, AutoModel), ("saved-again", AutoModelForImageTextToText)):
    model = kind.from_pretrained(folder, trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(images=[photo], return_tensors="pt")
    print(*processor.batch_decode(model.generate(**inputs), skip_special_tokens=True))
    print(pipeline("image-to-text", folder, trust_remote_code=True)(photo)[0]["generated_text"])
    if folder == source:
        model.save_pretrained("saved-again")
        processor.save_pretrained("saved-again")
"""


@pytest.fixture(scope="module")
def built_in():
    return Captioner.load(device="cpu")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)  # METEOR takes long to start
    return write_captions(tmp_path / "data", range(5))


def test_captions_come_in_order_as_text_and_as_json(paml, tiny_captioner_folder, data):
    photos = [str(data.parent / f"{n}.png") for n in (3, 1)]
    expected = list(Captioner.load(tiny_captioner_folder).each(photos))
    _, out, _ = paml("caption", *photos, "--model", tiny_captioner_folder, "--json")
    assert json.loads(out) == [
        {"image": p, "caption": c} for p, c in zip(photos, expected, strict=True)
    ]
    assert paml("caption", photos[0], "--model", tiny_captioner_folder)[1] == f"{expected[0]}\n"


def test_beams_sets_the_width_of_the_search(paml, tiny_captioner_folder, data, monkeypatch):
    seen, generate = [], type(Captioner.load(tiny_captioner_folder).model).generate

    def spy(model, **options):
        seen.append(options["num_beams"])
        return generate(model, **options)

    monkeypatch.setattr(f"{generate.__module__}.{generate.__qualname__}", spy)
    paml("caption", data.parent / "0.png", "--model", tiny_captioner_folder, "--beams", 2)
    assert seen == [2]


def test_precomputed_regions_serve_caption_and_evaluate(paml, data, tmp_path):
    save_model(*tiny_captioner(has_detector=False), tmp_path / "model")
    flags = "--model", tmp_path / "model", "--regions", data.parent / "regions"
    _, caption, _ = paml("caption", data.parent / "0.png", *flags)
    assert paml("evaluate", "--data", data, *flags, "--save-predictions", tmp_path / "out")[0] == 0
    assert json.loads((tmp_path / "out").read_text().splitlines()[0])["caption"] == caption.strip()
    status, _, err = paml("caption", data.parent / "0.png", *flags[:2])
    assert status == 1 and "--regions" in err
    status, _, err = paml("caption", data.parent / "0.png", *flags, "--size", 384)
    assert status == 1 and "no detector" in err


def test_each_command_names_the_other_kind_of_model(paml, tiny_folder, tiny_captioner_folder, data):
    photo = data.parent / "0.png"
    for (status, out, err), cause in [
        (paml("caption", photo, "--model", tiny_folder), "not a captioner"),
        (paml("ground", photo, "dog", "--model", tiny_captioner_folder), "not a grounding model"),
        (
            paml(
                "export", "--format", "onnx", photo.parent / "x", "--model", tiny_captioner_folder
            ),
            "not a grounding model",
        ),
        (paml("caption", photo, "--threshold", 0.5), "need --ground"),
        (paml("caption", photo, "--size", 400), "from 384 to 768 in steps of 32, not 400"),
        (paml("caption", photo, data), "captions.jsonl: not an image"),
        (paml("caption", photo, "--out", photo), "one of the inputs"),
    ]:
        assert (status, out) == (1, "") and cause in err


def test_results_go_from_evaluation_to_the_card(paml, tiny_captioner_folder, data, tmp_path):
    model = shutil.copytree(tiny_captioner_folder, tmp_path / "model")
    _, out, err = paml("evaluate", "--data", data, "--model", model, "--json", "--batch-size", 2)
    result, rows = json.loads(out), list(map(json.loads, data.read_text().splitlines()))
    captions = Captioner.load(model).each(data.parent / row["image"] for row in rows)
    scores = CaptionScores(list(captions), [row["captions"] for row in rows])
    assert (result["count"], result["meteor"], result["spice"]) == (5, None, None)
    assert result["cider"] == round(scores.ciders.mean(), 2)
    assert 0 < result["rouge_l"] == round(scores.rouges.mean(), 4)
    assert "no METEOR: it needs Java" in err and "no SPICE" in err

    assert paml("export", "--model", model, tmp_path / "export")[0] == 0
    card = ModelCard.load(tmp_path / "export" / "README.md")
    assert card.data.pipeline_tag == "image-to-text"
    figures = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert figures == {name: result[name] for name in ("bleu_4", "cider", "rouge_l")}
    assert f"| {result['rouge_l']} |" in card.text and "iRPE on QKV" in card.text


def test_a_result_at_another_size_is_of_that_size_and_is_not_stored(
    paml, tiny_captioner_folder, data, tmp_path
):
    model, saved = shutil.copytree(tiny_captioner_folder, tmp_path / "model"), tmp_path / "out"
    flags = "--model", model, "--size", 16, "--save-predictions", saved
    status, _, err = paml("evaluate", "--data", data, *flags)
    assert status == 0 and "not stored" in err and not (model / "results.json").exists()
    photos = [data.parent / f"{n}.png" for n in range(5)]
    small, own = (list(Captioner.load(model, size=size).each(photos)) for size in (16, None))
    assert [json.loads(row)["caption"] for row in saved.read_text().splitlines()] == small != own


def test_the_detector_gives_owl_vits_own_boxes_and_scores(built_in):
    detector, tags = built_in.model.detector, built_in.model.config.tags
    pixel_values = built_in.processor(example_photo())["pixel_values"]
    owl = OwlViTForObjectDetection.from_pretrained(model_folder(*OWL_VIT))
    with torch.no_grad():
        grid = owl.image_embedder(pixel_values, interpolate_pos_encoding=True)[0]
        boxes = to_xyxy(owl.box_predictor(grid.flatten(1, 2), grid, True))[0].clamp(0, 1)
        logits = owl.class_predictor(grid.flatten(1, 2), detector.tag_embeddings[None])[0][0]
    found = detector(pixel_values, 16)
    corners = to_xyxy(found.boxes_cxcywh[0])
    patches = torch.cdist(corners, boxes).argmin(-1)
    assert_close(corners, boxes[patches], atol=1e-4, rtol=0)
    assert_close(found.scores[0], logits[patches, found.tags[0]].sigmoid(), atol=1e-3, rtol=0)
    assert found.scores[0, 0] == pytest.approx(logits.max().sigmoid().item(), abs=1e-3)
    assert iou_and_giou(corners[:, None], corners)[0].fill_diagonal_(0).max() <= 0.8
    assert {"helmet", "flag"} <= {tags[tag] for tag in found.tags[0]}


def test_the_built_in_captioner_describes_and_grounds_a_photo(paml, built_in, tmp_path):
    _, out, _ = paml("caption", "example", "--json", "--out", tmp_path / "boxes.png")
    [record] = json.loads(out)
    assert record["caption"] == "a person is wearing a jacket"
    assert record["phrases"] and all(
        row["phrase"] in record["caption"] for row in record["phrases"]
    )
    assert Image.open(tmp_path / "boxes.png").height > 512
    assert built_in(Image.new("RGB", (1, 1)))


@pytest.mark.parametrize(("size", "patches"), [(None, 18 * 18), (384, 12 * 12)])
def test_grounding_shares_the_tower_and_its_work(size, patches):
    both, photos = GroundedCaptioner.load(device="cpu", size=size), [load_photo(example_photo())]
    alone = Captioner.load(device="cpu", size=size)
    assert alone.processor(photos)["pixel_values"][0, 0].numel() == patches * 32 * 32
    tower, passes = both.grounder.model.encoder.vision_backbone.owlvit.vision_model, []
    weights = [{p.data_ptr() for p in each.parameters()} for each in (tower, both.captioner.model)]
    assert weights[0] <= weights[1]
    for each in {
        tower.encoder,
        *(m for m in both.captioner.model.modules() if type(m) is type(tower.encoder)),
    }:
        each.register_forward_hook(lambda *_: passes.append(1))
    [(caption, found)] = both.batch(photos)
    assert len(passes) == 1 and caption == alone(photos[0])
    assert found == both.grounder(photos[0], noun_phrases(caption))


def test_the_pipeline_takes_photos_rows_and_the_arguments_of_generate():
    model, processor = tiny_captioner()
    pipe, photos = (
        CaptionPipeline(model, processor=processor, num_beams=3),
        [squares(n)[0] for n in range(3)],
    )
    ids = model.generate(**processor(photos), num_beams=3, num_return_sequences=2)
    expected = [{"generated_text": caption} for caption in processor.batch_decode(ids)]
    found = pipe(photos, batch_size=2, generate_kwargs={"num_return_sequences": 2})
    assert found == [expected[:2], expected[2:4], expected[4:]]
    assert pipe(photos[1]) == next(pipe({"image": each} for each in photos[1:])) == [expected[2]]
    with pytest.raises(PamlError, match="have an image"):
        pipe({"photo": photos[0]})


def test_the_export_captions_where_the_project_cannot_be_imported(built_in, tmp_path):
    export_hf("captioner", tmp_path / "export")
    python = os.environ.get("PAML_BARE_PYTHON", sys.executable)
    result = subprocess.run(
        [python, "-I", "-c", STRANGER, tmp_path / "export", example_photo()],
        cwd=tmp_path,
        env={**os.environ, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.splitlines() == [built_in(example_photo())] * 4
    card = ModelCard.load(tmp_path / "export" / "README.md")
    assert "non-commercial" in card.text and card.data.eval_results
