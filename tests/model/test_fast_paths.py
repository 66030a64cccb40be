"""Each shortcut against the plain way."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from benchmarks.literal import Literal
from modeling_paml import modeling_paml
from paml import Grounder, PamlError
from paml.grounding.torch_backend import TorchBackend
from support import LIKE_SMALL, ROOT, TINY, squares, tiny_model, tiny_processor

PHOTOS = [squares(0)[0], squares(1, (40, 90))[0]]
PHRASES = ["the red square", "dog", "a blue square , left"]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def boxes(found):
    return torch.tensor([row["box"] for row in found])


def trained(**settings):
    """No parameter is left at a first value, such as 0 or 1, which could hide a slip."""
    model = tiny_model(**settings)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("name", ["paper", "small"])
@pytest.mark.parametrize("photos", [PHOTOS, PHOTOS[1:]], ids=["two photos", "one photo"])
def test_the_default_path_gives_the_literal_models_boxes(name, photos):
    vision = TINY["vision_config"] | {"num_hidden_layers": 2}
    small = {"grid_size": 6, "fusion_size": 8, "vision_config": vision, "early_vision_layer": 1}
    parts = trained(**LIKE_SMALL | small if name == "small" else {}), tiny_processor()
    found = Grounder(TorchBackend(*parts)).each([(photo, PHRASES) for photo in photos])
    for photo, rows in zip(photos, found, strict=True):
        assert_close(boxes(rows), torch.tensor(Literal(*parts)(photo, PHRASES)), atol=1e-3, rtol=0)


def test_the_literal_model_runs_and_imports_none_of_the_products_code():
    reference, files = Literal(trained(**LIKE_SMALL), tiny_processor()), set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        reference(PHOTOS[0], PHRASES)
    finally:
        sys.setprofile(None)
    folders = ("paml", "modeling_paml", "processing", "benchmarks")
    run = {Path(f) for f in files if any(Path(f).is_relative_to(ROOT / each) for each in folders)}
    source = ROOT / "benchmarks" / "literal.py"
    assert run == {source}
    assert not re.search(
        r"^\s*(from|import) (\.|\w*paml|benchmarks)", source.read_text("utf-8"), re.M
    )


def test_chunks_change_no_output_and_bound_the_phrases_at_once(monkeypatch):
    model, sizes = tiny_model(), []
    inputs = tiny_processor()(PHOTOS, [PHRASES, PHRASES[:2]], [[[0, 0, 9, 9]] * 3, [None] * 2])
    extras = {"output_attentions": True, "output_hidden_states": True}
    whole = model(**inputs, **extras)
    monkeypatch.setattr(modeling_paml, "CPU_CHUNK", 2)
    model.inheritance.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    assert_close(dict(model(**inputs, **extras)), dict(whole))
    assert sizes == [2, 2, 1]


@pytest.mark.parametrize("text", [[PHRASES, PHRASES[:1]], PHRASES[:2]], ids=["nested", "flat"])
def test_encoded_photos_stand_in_for_the_pixels(text):
    model, processor = tiny_model(), tiny_processor()
    expected = model(**processor(PHOTOS, text))
    encoded = model.encode_photos(**processor(PHOTOS))
    model.encoder.vision_backbone = None
    outputs = model(**processor(text=text), encoded_photos=encoded)
    ours, theirs = map(processor.post_process_grounded_object_detection, (outputs, expected))
    assert_close(ours, theirs)


def test_phrases_for_photos_that_were_not_encoded_are_refused():
    model, processor = tiny_model(), tiny_processor()
    encoded = model.encode_photos(**processor(PHOTOS[0]))
    with pytest.raises(ValueError, match="phrases for 2 photos, and only 1 given"):
        model(**processor(text=[["dog"], ["dog"]]), encoded_photos=encoded)
    with pytest.raises(ValueError, match="not both"):
        model(**processor(PHOTOS[1], "dog"), encoded_photos=encoded)


def test_a_grounder_encodes_once_and_takes_only_its_own_encodings(tiny_folder):
    ground, calls = Grounder.load(tiny_folder, "cpu"), []
    expected = [ground(photo, PHRASES) for photo in PHOTOS]
    ground.model.encoder.vision_backbone.register_forward_hook(lambda *_: calls.append(1))
    encoded = ground.encode(PHOTOS[0])
    items = [(encoded, PHRASES), (PHOTOS[1], PHRASES), (encoded, [])]
    assert list(ground.each(items)) == [*expected, []]
    assert ground(encoded, PHRASES) == expected[0]
    assert len(calls) == 2
    with pytest.raises(PamlError, match="another Grounder"):
        Grounder.load(tiny_folder, "cpu")(encoded, PHRASES)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "auto", pytest.param("fp16", marks=needs_cuda)])
def test_lower_precision_stays_near_fp32(tiny_folder, device, precision):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("fp16 is for GPUs")
    ground = Grounder.load(tiny_folder, device, precision)
    exact = boxes(Grounder.load(tiny_folder, device)(PHOTOS[0], PHRASES))
    gap = (boxes(ground(PHOTOS[0], PHRASES)) - exact).abs().max()
    assert gap < 3 and (gap > 0) == (ground.precision != "fp32")


@pytest.mark.parametrize(("precision", "cause"), [("fp16", "needs a GPU"), ("int4", "one of")])
def test_a_precision_that_cannot_be_had_is_refused(tiny_folder, precision, cause):
    with pytest.raises(PamlError, match=cause):
        Grounder.load(tiny_folder, "cpu", precision)


@pytest.mark.parametrize("device", DEVICES)
def test_it_compiles_as_one_graph(device):
    model, processor = tiny_model(**LIKE_SMALL).to(device), tiny_processor()
    backend = "inductor" if device == "cuda" else "eager"  # on a CPU it would need a C++ compiler
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for text in ([PHRASES, PHRASES[:1]], [PHRASES[:2], PHRASES]):
        inputs = processor(PHOTOS, text).to(device)
        with torch.no_grad():
            assert_close(
                compiled(**inputs).pred_boxes, model(**inputs).pred_boxes, atol=1e-3, rtol=0
            )


def test_an_early_layer_is_read_beside_the_last():
    vision = {**tiny_model().config.vision_config.to_dict(), "num_hidden_layers": 3}
    encoder = tiny_model(vision_config=vision, early_vision_layer=1).encoder
    pixels = torch.randn(1, 3, 32, 32)
    output = encoder.vision_backbone(pixels, output_hidden_states=True)
    early = output.hidden_states[1]
    early = (early - early.mean(-1, True)) / (early.var(-1, False, True) + 1e-5).sqrt()
    expected = torch.cat([output.last_hidden_state, early], -1)[:, 1:]
    assert_close(encoder.embed_photos(pixels).flatten(2).mT, expected)


@pytest.mark.parametrize("kind", ["relative", "irpe"])
def test_a_coarse_grid_has_the_offsets_of_every_second_cell(kind):
    module = tiny_model(position_encoding=kind).discriminative_encoder.context_attention
    for parameter in module.parameters():
        parameter.data.normal_(std=0.3)
    tokens, index = torch.randn(1, 16, 16), torch.zeros(1, dtype=torch.long)
    kept = torch.zeros(4, 4, dtype=torch.bool)
    kept[::2, ::2] = True
    kept = kept.flatten()
    coarse = module(tokens[:, kept], tokens[:, kept], None, index)
    assert_close(coarse, module(tokens, tokens, kept[None], index)[:, kept])
