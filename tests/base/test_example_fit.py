"""A class head from examples: its arithmetic on a tiny model, and what the real one finds."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression

from paml import Grounder, PamlError
from paml.core.example import example_photo
from paml.grounding import example_fit, example_tokens, example_views
from paml.grounding.evaluation.overlap import box_ious
from paml.grounding.example_tokens import Support
from paml.grounding.example_views import Example, choose_examples, count_views, views_of
from paml.grounding.examples import Examples
from paml.grounding.onnx.export import PHOTO as COFFEE
from support import ROOT, squares

HELMET, SHUTTLE = [277, 345, 505, 512], [355, 0, 470, 290]


def test_the_regression_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(example_fit, "STEPS", 200)
    torch.manual_seed(0)
    keys, is_example = torch.randn(60, 5), (torch.arange(60) < 4).float()[:, None]
    support = Support(None, is_example, torch.ones(60, 1), None, None)
    [found] = example_fit._regress(keys, torch.zeros(60, 1), support).detach()
    # Four examples weigh 30 / 2 each. At their logit, a token with no box has the least weight.
    weights = np.where(is_example[:, 0], 15, 0.2)
    theirs = LogisticRegression(C=0.3**2, intercept_scaling=5 / 0.3, solver="liblinear", tol=1e-8)
    theirs.fit(keys - keys.mean(0), is_example[:, 0], weights)
    assert found.tolist() == pytest.approx(theirs.coef_[0], abs=1e-3)


def test_a_rare_class_keeps_its_photos_in_a_large_set(monkeypatch):
    monkeypatch.setattr(example_views, "MOST_PHOTOS", 5)
    examples = [Example(n, [("rare" if n > 97 else "common", None)]) for n in range(100)]
    assert [each.photo for each in choose_examples(examples)] == [0, 1, 2, 98, 99]


def test_each_crop_lies_in_its_box_on_two_sheets():
    sizes = [(10, 30), (2000, 3), (1, 1), (300, 300), (40, 20)]
    crops = (Image.new("RGB", size, (n, 0, 9)) for n, size in enumerate(sizes))
    examples = [Example(crop, [(str(n), None)]) for n, crop in enumerate(crops)]
    views, seen = list(views_of(examples)), []
    for view in views:
        for name, box in zip(view.names, view.boxes_xyxy * 576, strict=True):
            assert view.picture.crop(tuple(box)).getcolors()[0][1:] == ((int(name), 0, 9),)
            seen.append(name)
    assert sorted(seen) == sorted("01234" * 2) and len(views) == count_views(examples) == 7


def test_examples_leave_a_detectors_own_classes_as_they_were():
    before, photo = Grounder.load(ROOT / "tests/stored/detector-4", "cpu"), squares(3)[0]
    after = before.with_examples(Examples([Example(photo, [("new", [4, 4, 44, 60])])]))
    assert after.classes == [*before.classes, "new"]
    for name in before.classes:
        [ours], [theirs] = (each(photo, [name], 0) for each in (after, before))
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-5)


def test_classes_with_the_same_digits_compete(tiny_base_folder):
    photo, boxes = squares(3)
    examples = Examples([Example(photo, [*zip(["x12", "x21"], boxes.values(), strict=True)])])
    ground = Grounder.load(tiny_base_folder, "cpu").with_examples(examples)
    narrow, wide = (
        ground.inspect(photo, ["x12", "x21", "the red x12"])[1].kind_embeddings[:, 1].unbind(1)
    )
    assert narrow[0] @ wide[1] < 0 < narrow[2] @ wide[0]


def test_a_class_that_the_detector_cannot_see_is_refused(tiny_base_folder, monkeypatch):
    monkeypatch.setattr(example_tokens, "LEAST_IOU", 1)
    examples = Examples([Example(squares(3)[0], [("x", [1, 1, 1.2, 1.2])], "a.png")])
    with pytest.raises(PamlError, match=r"a\.png: the detector sees no object in .* of 'x'"):
        Grounder.load(tiny_base_folder, "cpu").with_examples(examples)


@pytest.fixture(scope="module")
def base():
    return Grounder.load(device="cpu", size=384)


def test_base_finds_a_meaningless_name_by_one_box(base):
    photo, pair = Image.open(example_photo()), Image.new("RGB", (1024, 512))
    ground = base.with_examples(Examples([Example(photo, [("sku-4471", HELMET)])]))
    pair.paste(ImageOps.mirror(photo))
    pair.paste(photo, (512, 0))
    pair, helmets = ground.encode(pair), [[7, 345, 235, 512], [789, 345, 1017, 512]]
    found = sorted(row["box"] for row in ground(pair)[:2])
    found += [row["box"] for row in ground(pair, ["the left sku-4471", "the right sku-4471"])]
    assert box_ious(found, helmets * 2, [1024, 512]).min() > 0.5
    assert ground(COFFEE) == []


def test_base_tells_two_meaningless_names_apart_by_a_crop_each(base):
    photo, boxes = Image.open(example_photo()), {"x1": HELMET, "x2": SHUTTLE}
    crops = [Example(photo.crop(box), [(name, None)]) for name, box in boxes.items()]
    found = base.with_examples(Examples(crops))(photo, [*boxes])
    assert box_ious([row["box"] for row in found], [*boxes.values()], [512, 512]).min() > 0.5
