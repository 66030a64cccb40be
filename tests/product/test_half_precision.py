"""The built-in models themselves, loaded in half precision as on a GPU."""

import pytest
import torch
from transformers import AutoModel, AutoProcessor

from paml.core.example import example_photo
from paml.hub.export import export_hf

HALVES = torch.bfloat16, torch.float16


def load(folder, dtype):
    return AutoModel.from_pretrained(folder, trust_remote_code=True, dtype=dtype)


@pytest.mark.parametrize(
    ("name", "size", "phrase"), [("exported", None, "the woman"), ("exported_base", 384, "a flag")]
)
@torch.no_grad()
def test_boxes_stay_within_3_percent_of_the_photo(request, name, size, phrase):
    """The phrases have no near tie between two boxes, which rounding could tip."""
    folder = request.getfixturevalue(name)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(example_photo(), [phrase, "her hair"], size=size)

    def boxes(dtype):
        outputs = load(folder, dtype)(**inputs)
        return processor.post_process_grounded_object_detection(outputs, 0)[0]["boxes"]

    expected = boxes(torch.float32)
    for dtype in HALVES:
        torch.testing.assert_close(boxes(dtype), expected, atol=0.03 * 512, rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_the_captioner_still_sees_a_person(tmp_path):
    export_hf("captioner", folder := tmp_path / "captioner")
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    for dtype in HALVES:
        ids = load(folder, dtype).generate(**processor(example_photo()), num_beams=1)
        assert processor.batch_decode(ids)[0].split()[1] in ("man", "woman", "person")
