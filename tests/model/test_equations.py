"""Each part of the model against the paper's equations, written out in the literal model."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks import literal
from benchmarks.literal import Literal, Pair, Weights
from modeling_paml.boxes import fit_box, rasterize
from modeling_paml.grid_dense_map import DenseMap, PlacePrior
from modeling_paml.grid_encoder import Encoding, cell_mask
from modeling_paml.grid_losses import box_loss, dense_loss, score_loss
from modeling_paml.positions import bucket, sine_positions
from support import squares, tiny_model, tiny_processor

CLOSE = {"atol": 2e-5, "rtol": 1e-4}
boxes = st.tuples(*[st.floats(0.05, 0.95)] * 4)


@pytest.fixture(scope="module")
def model():
    """No parameter is left at a first value, such as 0 or 1, which could hide a slip."""
    model = tiny_model(score_loss_weight=0.0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def encoding():
    """Three phrases on two photos, one padded below and one to the right."""
    torch.manual_seed(1)
    cells = torch.ones(2, 4, 4, dtype=torch.bool)
    cells[0, 3:], cells[1, :, 2:] = False, False
    words = torch.arange(5) < torch.tensor([[5], [2], [3]])
    index = torch.tensor([1, 0, 1])
    image, text = torch.randn(2, 16, 16), torch.randn(3, 5, 16)
    return Encoding(image, text, cells.flatten(1)[index], words, index, text, image[index])


def weights(module):
    return Weights(module.state_dict())


def one_by_one(encoding):
    for phrase, photo in enumerate(encoding.photo_index):
        masks = encoding.image_mask[phrase], encoding.text_mask[phrase]
        yield phrase, encoding.photo_image[photo], encoding.text[phrase], *masks


def test_relative_attention_is_eq_25_to_35(model, encoding):
    attention, tokens = model.discriminative_encoder.context_attention, torch.randn(3, 16, 16)
    ours = attention(tokens, encoding.photo_image, encoding.image_mask, encoding.photo_index)
    for i, f_v, _, cells, _ in one_by_one(encoding):
        expected = literal.mharpe(weights(attention), 2, tokens[i], f_v, cells)
        assert_close(ours[i][cells], expected[cells], **CLOSE)
        without_r, _ = literal.mca(weights(attention), 2, tokens[i], tokens[i], f_v, cells)
        assert (without_r - expected)[cells].abs().max() > 0.01


def test_discriminative_encoder_is_eq_1_to_8(model, encoding):
    features, similarity = model.discriminative_encoder(encoding)
    for i, f_v, f_l, cells, words in one_by_one(encoding):
        pair = Pair(f_v, f_l, cells, words)
        f_disv, phi = literal.discriminate(weights(model.discriminative_encoder), 2, pair)
        assert_close(similarity[i], phi, **CLOSE)
        assert_close(features[i][cells], f_disv[cells], **CLOSE)


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({}, (math.exp(-4.5) + math.exp(-1.5)) / 2),
        ({"learn_balance": False}, (math.exp(-4.5) + math.exp(-1.5)) / 2),
        ({"use_laplacian": False}, math.exp(-4.5)),
        ({"use_laplacian": False, "use_printed_gaussian": True}, math.exp(-1.5)),
        ({"use_gaussian": False}, math.exp(-1.5)),
        ({"use_gaussian": False, "use_laplacian": False}, -0.5),
    ],
)
def test_relevance_of_a_cosine_of_minus_a_half(switches, expected):
    relevance = tiny_model(**switches).discriminative_encoder.relevance
    assert relevance(torch.tensor(-0.5)).item() == pytest.approx(expected)


def test_inheritance_is_eq_9_and_10(model):
    features = torch.randn(2, 16, 16)
    keys, _ = model.inheritance(features, None)
    for ours, f_disv in zip(keys, features, strict=True):
        assert_close(ours, literal.inherit(weights(model.inheritance), 3, f_disv), **CLOSE)


def test_decoder_is_eq_11_to_15(model, encoding):
    keys = torch.randn(3, 16, 16)
    stage_boxes = model.decoder(keys, encoding, None).stage_boxes
    for i, *inputs in one_by_one(encoding):
        expected = literal.decode(weights(model.decoder), 2, 2, keys[i], Pair(*inputs))
        assert_close(stage_boxes[i], expected, **CLOSE)


@settings(derandomize=True, deadline=None)
@given(st.lists(boxes, min_size=1, max_size=6), boxes)
def test_box_loss_is_eq_16(stages, truth):
    ours = box_loss(torch.tensor([stages]), torch.tensor([truth]), 5, 2)
    assert_close(
        ours[0], literal.box_loss(torch.tensor(stages), torch.tensor(truth)), atol=1e-3, rtol=0
    )


def test_box_loss_of_two_squares_that_share_a_quarter():
    box, truth = torch.tensor([[[0.3, 0.3, 0.4, 0.4]]]), torch.tensor([[0.5, 0.5, 0.4, 0.4]])
    assert box_loss(box, truth, 5, 2).item() == pytest.approx(5 * 0.4 + 2 * (1 - (1 / 7 - 2 / 9)))


def test_a_batch_through_the_whole_model_is_the_paper_one_pair_at_a_time(model):
    processor = tiny_processor()
    photos = [squares(0)[0], squares(1, (40, 90))[0]]
    phrases = [["the red square", "dog"], ["a blue square , left"]]
    truth = [[[1, 2, 30, 40], [50, 5, 90, 60]], [[3, 10, 35, 80]]]
    inputs = processor(photos, phrases, boxes=truth)
    output = model(**inputs)

    reference, losses = Literal(model, processor), []
    pairs = [(photo, p) for photo, group in zip(photos, phrases, strict=True) for p in group]
    for (photo, phrase), label, ours in zip(
        pairs, inputs["labels"], output.stage_boxes, strict=True
    ):
        pixels = reference.pixels(photo)
        stages, (pair, _) = (
            reference.stage_boxes(*pixels, phrase),
            reference.encode(*pixels, phrase),
        )
        assert_close(ours, stages, **CLOSE)
        _, phi = literal.discriminate(weights(model.discriminative_encoder), 2, pair)
        dense = dense_loss(10 * (phi[None] - 0.3), rasterize(label[None], 4), pair.cells[None])
        losses.append((literal.box_loss(stages, label) + dense).item())
    assert output.loss.item() == pytest.approx(sum(losses) / 3, abs=1e-4)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 20))
def test_a_cell_is_real_if_any_of_its_pixels_is(height, width, side):
    mask = torch.zeros(1, 40, 40, dtype=torch.bool)
    mask[:, :height, :width] = True
    pooled = torch.nn.functional.adaptive_max_pool2d(mask.float(), side)
    assert torch.equal(cell_mask(mask, side), pooled.flatten(1) > 0)


def test_rasterizing_gives_each_cell_its_covered_share():
    target = rasterize(torch.tensor([[0.5, 0.125, 0.5, 0.25], [0.25, 0.75, 0.5, 0.5]]), 2)
    assert target.tolist() == [[0.25, 0.25, 0, 0], [0, 0, 1, 0]]


def test_dense_loss_is_cross_entropy_plus_dice_on_real_cells():
    logits, target = torch.tensor([[0.0, math.log(3), 9.0]]), torch.tensor([[0.0, 1.0, 0.0]])
    loss = dense_loss(logits, target, torch.tensor([[True, True, False]]))
    entropy, dice = -(math.log(0.5) + math.log(0.75)) / 2, (2 * 0.75 + 1) / (1.25 + 1 + 1)
    assert loss.item() == pytest.approx(entropy + 1 - dice)


def test_sine_positions_are_detrs():
    row, column = 2 * math.pi * 2 / 5, 2 * math.pi * 4 / 5
    expected = [f(x / t) for x in (row, column) for t in (1, 100) for f in (math.sin, math.cos)]
    ours = sine_positions(5, 8, torch.device("cpu"))[1 * 5 + 3]
    assert ours.tolist() == pytest.approx(expected, abs=1e-6)


def test_irpes_buckets():
    assert bucket(torch.arange(-6, 21)).tolist() == [-3] * 3 + [-2, -2, -1, 0, 1, 2, 2] + [3] * 17


@pytest.mark.parametrize("kind", ["sine", "irpe"])
def test_the_other_position_encodings_are_their_papers(encoding, kind):
    module = tiny_model(position_encoding=kind).discriminative_encoder.context_attention
    tokens, r = torch.randn(3, 16, 16), torch.zeros(())
    if kind == "irpe":
        module.bucket_keys.data.normal_()
    ours = module(tokens, encoding.photo_image, encoding.image_mask, encoding.photo_index)
    for n, f_v, _, cells, _ in one_by_one(encoding):
        x = tokens[n] + (literal.sines(4, 16) if kind == "sine" else 0)
        q = weights(module).linear("query", x)
        if kind == "irpe":
            place = {-3: 1, -2: 1, -1: 2, 0: 3, 1: 4, 2: 5, 3: 5}
            r = torch.zeros(2, 16, 16)
            for head, i, j in itertools.product(range(2), range(16), range(16)):
                r_k = module.bucket_keys[7 * place[i // 4 - j // 4] + place[i % 4 - j % 4]]
                r[head, i, j] = q[i, 8 * head : 8 * head + 8] @ r_k
        expected, _ = literal.mca(weights(module), 2, x, x, f_v, cells, r / 8**0.5)
        assert_close(ours[n], expected, **CLOSE)


def test_the_box_fitted_to_even_attention_on_a_block_is_that_block():
    attention = torch.zeros(8, 8)
    attention[1:3, 2:7] = 0.1
    assert fit_box(attention.flatten()).tolist() == pytest.approx([4.5 / 8, 2 / 8, 5 / 8, 2 / 8])


def test_an_anchored_decoder_with_no_correction_returns_the_dense_maps_box(encoding):
    decoder = tiny_model(use_anchors=True).decoder.requires_grad_(False)
    decoder.box_head[-1].weight.zero_()
    logits, keys = torch.full((3, 16), -20.0), torch.zeros(3, 16, 16)
    logits[:, [4, 8]] = 20
    decoding = decoder(keys, encoding, DenseMap(-logits, logits))
    assert_close(decoding.stage_boxes, torch.tensor([0.125, 0.5, 0.25, 0.5]).expand(3, 2, 4))


def test_the_place_prior_is_a_quadratic_that_the_real_words_weigh():
    prior = PlacePrior(1)
    prior.weight.data = torch.tensor([[1.0], [10.0], [12.0], [0.0]])
    text, mask = torch.tensor([[[1.0], [3.0], [99.0]]]), torch.tensor([[True, True, False]])
    corners = [(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)]
    expected = [2 * (x + 10 * y - 1) for x, y in corners]
    assert prior(text, mask, 4)[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_the_score_is_trained_towards_hits_and_away_from_misses_and_absent_objects():
    predicted = torch.tensor([[0.5, 0.5, 0.4, 0.4]] * 3)
    truth = torch.tensor([[0.5, 0.5, 0.4, 0.5], [0.5, 0.5, 0.4, 0.9], [0, 0, 0, 0]])
    loss = score_loss(torch.full((3,), math.log(4)), predicted, truth)
    assert loss.tolist() == pytest.approx([-math.log(p) for p in (0.8, 0.2, 0.2)])


def test_an_absent_object_has_no_box_loss_and_the_score_teaches_only_the_scorer():
    model = tiny_model(dense_loss_weight=0.0)
    model(**tiny_processor()(squares(0)[0], ["dog"], boxes=[[None]])).loss.backward()
    taught = {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    assert {name.split(".")[0] for name in taught} == {"scorer"}
