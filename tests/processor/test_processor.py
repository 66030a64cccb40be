from importlib import import_module

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from paml import Grounder, PamlError
from paml.core.example import example_photo
from paml.grounding.loading import load_model
from paml.grounding.torch_backend import TorchBackend
from support import ROOT, squares, tiny_captioner, tiny_model, tiny_processor

PHOTO = squares(4)[0]


@pytest.fixture(scope="module")
def ground():
    return Grounder(TorchBackend(tiny_model(), tiny_processor()))


def post_process(processor, boxes_cxcywh, size, **options):
    outputs = {"pred_boxes": torch.as_tensor(boxes_cxcywh), "scores": torch.ones(1)}
    return processor.post_process_grounded_object_detection(outputs, target_sizes=[size], **options)


@pytest.mark.parametrize(
    ("do_pad", "size", "box", "expected"),
    [
        (True, (100, 400), [0.5, 0.125, 0.5, 0.125], [100, 25, 300, 75]),
        (True, (400, 100), [0.125, 0.5, 0.125, 0.5], [25, 100, 75, 300]),
        (True, (100, 400), [0.5, 0.5, 1.2, 0.9], [0, 20, 400, 100]),
        (False, (100, 400), [0.5, 0.5, 0.5, 0.5], [100, 25, 300, 75]),
    ],
)
def test_boxes_are_in_the_photos_pixels_and_inside_it(do_pad, size, box, expected):
    [result] = post_process(tiny_processor(do_pad), [box], size)
    assert result["boxes"][0].tolist() == pytest.approx(expected, abs=1e-3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(8, 900), st.integers(8, 900), st.booleans())
def test_a_label_covers_its_object_in_the_input_and_comes_back_whole(width, height, do_pad):
    processor, box = tiny_processor(do_pad), [width // 2, height // 4, width, height]
    photo = Image.new("RGB", (width, height))
    photo.paste("white", box)
    inputs = processor(photo, "square", boxes=[[box]])
    [result] = post_process(processor, inputs["labels"], (height, width))
    assert result["boxes"][0].tolist() == pytest.approx(box, abs=0.01)

    rows, columns = (inputs["pixel_values"][0, 0] > 0.1).nonzero().T
    x, y, w, h = (inputs["labels"][0] * 32).tolist()
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert seen == pytest.approx([x - w / 2, y - h / 2, x + w / 2, y + h / 2], abs=1)


def test_every_kind_of_source_gives_the_same_box(ground, tmp_path):
    PHOTO.save(tmp_path / "a.png")
    tensor = torch.from_numpy(np.array(PHOTO)).permute(2, 0, 1) / 255
    for source in (tmp_path / "a.png", str(tmp_path / "a.png"), np.array(PHOTO), tensor):
        assert ground(source, ["dog"]) == ground(PHOTO, ["dog"])


def test_a_rotated_photo_gives_the_upright_box_even_with_its_stored_size(ground, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.png", exif=exif)
    with Image.open(tmp_path / "phone.png") as photo:
        outputs = ground.model(**ground.processor(images=[photo], text=[["dog"]]))
    [result] = ground.processor.post_process_grounded_object_detection(
        outputs, target_sizes=[(photo.height, photo.width)]
    )
    assert result["boxes"][0].tolist() == pytest.approx(ground(PHOTO, ["dog"])[0]["box"])


def test_a_mixed_batch_equals_each_photo_alone(ground):
    items = [
        (PHOTO, ["the red square", "dog", "a blue square , left red ."]),
        (squares(5, (30, 120))[0], []),
        (squares(6, (30, 120))[0], ["green"]),
        (squares(7, (500, 40))[0], [f"the {'red ' * (n % 5)}dog" for n in range(70)]),
    ]
    together = list(ground.each(items))
    assert list(map(len, together)) == [3, 0, 1, 70]
    for (photo, phrases), found in zip(items, together, strict=True):
        for phrase, row in zip(phrases, found, strict=True):
            [alone] = ground(photo, [phrase])
            assert row["phrase"] == phrase
            assert row["box"] == pytest.approx(alone["box"], abs=0.01)
            assert row["score"] == pytest.approx(alone["score"], abs=1e-4)


def test_case_and_spacing_change_only_the_label(ground):
    [plain], [typed] = ground(PHOTO, ["the red dog"]), ground(PHOTO, ["  The\tRED \u00a0dog\n"])
    assert typed == {**plain, "phrase": "  The\tRED \u00a0dog\n"}


def test_a_typed_special_token_is_only_text():
    processor = tiny_processor()
    [ids] = processor.tokenize(["dog [SEP] dog [PAD]"])
    assert ids.count(processor.tokenizer.sep_token_id) == 1 and 0 not in ids


@pytest.mark.parametrize("phrase", ["", " \t", "\u200b"])
def test_an_empty_phrase_is_an_error(ground, phrase):
    with pytest.raises(PamlError, match="phrase 2 is empty"):
        ground(PHOTO, ["dog", phrase])


def test_a_long_phrase_is_cut_with_a_warning():
    processor = tiny_processor()
    with pytest.warns(UserWarning, match="cut from 102 tokens to 40"):
        assert processor.tokenize(["dog " * 100]) == processor.tokenize(["dog " * 38])


def test_a_text_over_the_limit_is_refused_in_a_short_line_and_never_tokenized():
    grounding, captioning = tiny_processor(), tiny_captioner()[1]
    with pytest.warns(UserWarning, match="cut from 2502 tokens"):
        grounding.tokenize(["dog " * 2_500])
    for processor in grounding, captioning:
        processor.tokenizer = None
        for text in "dog " * 2_500 + "s", "a dog\n" * 2_000_000:
            with pytest.raises(PamlError, match=r"2 has .* over the limit of 10,000") as caught:
                processor.tokenize(["dog", text])
            assert len(str(caught.value)) < 130 and "\n" not in str(caught.value)
        with pytest.raises(PamlError, match=r"is text, not bytes$"):
            processor.tokenize([b"dog " * 1_000])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["format-1", "onnx-1", "base-2", "onnx-2"])
def test_a_phrase_with_no_known_word_gets_a_warning(name):
    """The first two have an unknown token, and the others spell in bytes."""
    ground = Grounder.load(ROOT / "tests" / "stored" / name, "cpu")
    for phrase in "犀牛", "犀牛。", "носорог .", "🦏", "?!":
        with pytest.warns(UserWarning, match="has no word that the model knows") as caught:
            ground.tokenize(["dog", phrase])
        assert [str(each.message).split("'")[1] for each in caught] == [phrase]
    assert len(ground.tokenize(["the 犀牛", "A DOG!", "red café"])) == 3


@pytest.mark.parametrize("folder", ["tiny_folder", "tiny_base_folder"])
def test_a_collated_batch_can_be_split_as_data_parallel_splits_it(folder, request, monkeypatch):
    model, processor = load_model(request.getfixturevalue(folder))
    rows = [
        {"image": photo, "phrase": phrase, "box": box}
        for photo, boxes in (squares(0), squares(1, (50, 90)))
        for phrase, box in boxes.items()
    ]
    rows.append({"image": PHOTO, "phrase": "a dog , the left", "box": None})
    batch = processor.collate(rows)
    shares = [{name: tensor.chunk(2)[gpu] for name, tensor in batch.items()} for gpu in (0, 1)]
    parallel = import_module("torch.nn.parallel.replicate")  # its replicas have no parameters
    monkeypatch.setattr(
        parallel, "_broadcast_coalesced_reshape", lambda own, *_, **__: [[t + 0 for t in own]] * 2
    )
    replicas = parallel.replicate(model, [0, 1])
    losses = [replica(**share).loss for replica, share in zip(replicas, shares, strict=True)]
    assert_close(losses, [model(**processor.collate(own)).loss for own in (rows[:3], rows[3:])])
    assert_close((3 * losses[0] + 2 * losses[1]) / 5, model(**batch).loss)


def test_base_gives_no_box_to_what_is_not_there():
    found = Grounder.load(size=384)(example_photo(), ["the woman", "a zebra", "a pizza"])
    assert [row["phrase"] for row in found] == ["the woman"]


def test_the_separator_is_a_setting():
    assert tiny_processor().tokenize(["dog"]) == [[2, 8, 3]]
    assert tiny_processor(add_separator=False).tokenize(["dog"]) == [[2, 8]]


def test_a_threshold_keeps_each_boxs_own_label():
    outputs = {
        "pred_boxes": torch.full((4, 4), 0.5),
        "scores": torch.tensor([0.2, 0.9, 0.5, 0.1]),
        "photo_index": torch.tensor([0, 0, 0, 1]),
        "photo_sizes": torch.tensor([[8, 8], [8, 8]]),
    }
    first, second = tiny_processor().post_process_grounded_object_detection(
        outputs, 0.5, [(80, 80), (8, 8)], text_labels=[["a", "b", "c"], ["d"]]
    )
    assert (first["labels"].tolist(), first["text_labels"]) == ([1, 2], ["b", "c"])
    assert_close(first["boxes"], torch.tensor([[20.0, 20, 60, 60]] * 2))
    assert (second["boxes"].shape, second["text_labels"]) == ((0, 4), [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([PHOTO, PHOTO], ["a", "b", "c"]), "2 photos need as many lists"),
        ((PHOTO, []), "no phrase"),
        ((PHOTO, [None]), "a phrase is text"),
        ((PHOTO, ["a", "dog"], [[[0, 0, 5, 5]]]), "one box for each phrase"),
        ((PHOTO, ["dog"], [[[9, 0, 5, 5]]]), "x0, y0, x1, y1"),
    ],
)
def test_arguments_that_do_not_match_are_refused(arguments, cause):
    with pytest.raises(PamlError, match=cause):
        tiny_processor()(*arguments)
