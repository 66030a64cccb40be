"""What a detector's run chooses from its data: the size, the tiles and each class's threshold."""

import numpy as np
import pytest
from PIL import Image

from paml import load_corpus
from paml.grounding.training.calibration import class_shifts
from paml.grounding.training.class_views import ClassViews
from paml.grounding.training.input_size import choose_size
from paml.processing.resize_and_pad import ResizeAndPad


def corpus_of(folder, *boxes):
    Image.new("RGB", (1000, 1000)).save(folder / "a.png")
    rows = (f"a.png,{name},{n} 0 {n + side} {side}" for n, (name, side) in enumerate(boxes))
    (folder / "a.csv").write_text("\n".join(["image,class,box", *rows]))
    return load_corpus(folder / "a.csv")


@pytest.mark.parametrize(
    ("side", "tiles", "expected"),
    [
        (400, None, (576, False)),
        (101, None, (640, False)),  # 0.101 x 640 is the first to span two patches
        (50, None, (768, False)),
        (41, None, (768, True)),  # under one patch at 768
        (41, False, (768, False)),
        (101, True, (576, True)),
    ],
)
def test_small_boxes_get_a_larger_size_and_then_tiles(tmp_path, side, tiles, expected):
    fit = ResizeAndPad(576, False, [0] * 3, [1] * 3)
    fit.image_sizes = list(range(384, 769, 32))
    corpus = corpus_of(tmp_path, *[("a", side)] * 3, *[("a", 900)] * 5)
    assert choose_size([corpus], fit, 32, tiles) == expected


def test_a_rare_class_trains_under_a_lower_prior(tmp_path):
    corpus = corpus_of(tmp_path, ("a", 9), *[("b", 9)] * 4, *[("c", 9)] * 16)
    views = ClassViews([corpus], ["a", "b", "c"], [32], tiles=False)
    assert views.log_priors == pytest.approx(0.7 * np.log([1 / 4, 1, 4]))


def test_a_class_with_enough_boxes_gets_a_threshold_of_its_own():
    def rows(label, hit, miss, count):
        return [(hit, True, label), (miss, False, label)] * count

    judged = rows(0, 0.52, 0.47, 80) + rows(1, 0.22, 0.17, 20) + rows(2, 0.22, 0.17, 2)
    shifts = class_shifts(*map(np.array, zip(*judged, strict=True)), np.array([80, 20, 2]), 0.5)
    # All are best at 0.5. Class 1 is at 0.2, whose logit is -log 4, and its 20 boxes count half.
    assert shifts == pytest.approx([0, np.log(4) / 2, 0], abs=1e-5)
