from collections import Counter

import pytest
import torch
from PIL import ImageOps
from torch.testing import assert_close

from paml.core.ranks import Ranks
from paml.data import load_corpus, mix
from paml.grounding.training.batches import Batcher
from paml.grounding.training.rows import PhraseRows
from paml.training.recipe import GroundingRecipe
from paml.training.sampling import Plan, Sample, share
from support import squares, tiny_model, tiny_processor, write_squares


@pytest.fixture
def rows(tmp_path):
    return PhraseRows(load_corpus(write_squares(tmp_path, range(7))))


def cached(rows, model, processor):
    batcher = Batcher(rows, processor)
    batcher.cache_features(model.encoder, rows.samples(9))
    return batcher(rows.samples(9))


def test_an_epoch_holds_every_row_and_the_next_has_another_order(rows):
    plan = Plan(rows, GroundingRecipe(batch_size=4, epochs=2))
    assert (len(rows.texts), plan.steps_per_epoch, plan.total_steps) == (11, 3, 6)
    first, second = (
        [row for step in steps for sample in plan.batch(step) for row in sample.rows]
        for steps in (range(3), range(3, 6))
    )
    assert sorted(first[:11]) == sorted(second[:11]) == list(range(11))
    assert first != second


def test_processes_and_passes_share_a_batch_without_gaps_or_repeats(rows):
    batch = Plan(rows, GroundingRecipe(batch_size=11)).batch(0)
    parts = [part for process in range(3) for part in share(batch, 2, Ranks("cpu", process, 3))]
    assert all(parts)
    assert Counter(s.rows[0] for part in parts for s in part) == Counter(range(11))


def test_repeats_are_dropped_on_request(boxes_file):
    twice = mix([load_corpus(boxes_file)] * 2)
    assert sum(map(len, PhraseRows(twice).by_photo)) == 82
    assert sum(map(len, PhraseRows(twice, drop_repeats=True).by_photo)) == 41


@pytest.mark.parametrize("change", ["nothing", "weights", "config", "fit", "tokens", "photo"])
def test_the_cache_always_gives_what_the_backbones_would(rows, change):
    model, processor = tiny_model(), tiny_processor()
    cached(rows, model, processor)
    if change == "weights":
        model = tiny_model(seed=1)
    elif change == "config":
        model = tiny_model(
            vision_config={**model.config.vision_config.to_dict(), "hidden_act": "tanh"}
        )
    elif change == "fit":
        processor = tiny_processor(do_pad=False)
    elif change == "tokens":
        processor = tiny_processor(add_separator=False)
    elif change == "photo":
        squares(99)[0].save(rows.images[0])

    ours, plain = cached(rows, model, processor), Batcher(rows, processor)(rows.samples(9))
    with torch.no_grad():
        photos = model.encoder.embed_photos(plain["pixel_values"])
        phrases = model.encoder.embed_phrases(plain["input_ids"], plain["attention_mask"])
    assert_close(ours["photo_features"], photos.half().float(), atol=2e-3, rtol=0)
    assert_close(ours["phrase_features"], phrases.half().float(), atol=2e-3, rtol=0)
    assert_close(model(**ours).loss, model(**plain).loss, atol=0.02, rtol=0)


def test_a_full_cache_never_runs_the_backbones(rows):
    model, calls = tiny_model(), []
    cached(rows, model, tiny_processor())
    for backbone in (model.encoder.vision_backbone, model.encoder.text_backbone):
        backbone.register_forward_hook(lambda *_: calls.append(1))
    model(**cached(rows, model, tiny_processor()))
    assert not calls


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_mirrored_sample_flips_its_photo_its_boxes_and_its_sides(rows, is_cached):
    model, processor = tiny_model(), tiny_processor()
    rows.texts[0], (x0, y0, x1, y1) = "the left square", rows.boxes_xyxy[0]
    batcher, samples = Batcher(rows, processor), [Sample([0], mirrored=True)]
    if is_cached:
        batcher.cache_features(model.encoder, [Sample([0]), *samples])
    flipped = ImageOps.mirror(squares(0)[0])
    expected = model(**processor(flipped, "the right square", [[[96 - x1, y0, 96 - x0, y1]]]))
    assert_close(model(**batcher(samples)).loss, expected.loss, atol=0.01, rtol=0)


def test_a_mirrored_run_caches_all_that_it_will_read(rows):
    plan = Plan(rows, GroundingRecipe(batch_size=4, epochs=3), mirror=True)
    read = {(s.rows[0], s.mirrored) for step in range(plan.total_steps) for s in plan.batch(step)}
    assert {mirrored for _, mirrored in read} == {False, True}
    assert read <= {(sample.rows[0], sample.mirrored) for sample in plan.used()}


def test_features_made_in_bf16_are_kept_apart(rows):
    model, processor = tiny_model(), tiny_processor()
    with torch.autocast("cpu"):
        rough = cached(rows, model, processor)["photo_features"]
    assert not torch.equal(rough, cached(rows, model, processor)["photo_features"])
