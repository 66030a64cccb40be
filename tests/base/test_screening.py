"""Names that cannot reach the threshold skip the head."""

import numpy as np
import pytest
import torch

from paml import Grounder
from paml.core.example import example_photo
from paml.grounding.lexicon import everyday_names
from support import ROOT, near, squares

NAMES = list(everyday_names())[::7]


def test_base_skips_many_names_and_gives_the_same_boxes():
    ground, rows = Grounder.load(device="cpu", size=384), []
    ground.model.decoder.register_forward_hook(lambda _, __, out: rows.append(len(out.logits)))
    photo, phrases = ground.encode(example_photo()), [*NAMES, "the banjo above the left otter"]
    for all_instances in False, True:
        ground.resize_and_pad.skip_margin = None
        expected = ground(photo, phrases, all_instances=all_instances)
        ground.resize_and_pad.skip_margin = 0.75
        rows.clear()
        assert ground(photo, phrases, all_instances=all_instances) == near(expected) != []
        assert 32 <= sum(rows) < 0.7 * len(phrases)
    assert len(ground(photo, phrases, threshold=0)) == len(phrases)


def test_the_head_scores_no_phrase_above_an_estimate_that_is_a_bound():
    backend = Grounder.load(device="cpu", size=384).backend
    others = ["dog", "red hat", "the left flag"]
    asked = backend.encode([example_photo()]), [[*others, "a striped flag", "flags", *NAMES]]
    [estimate], ([found], _) = backend.estimate(*asked), backend.ground(*asked)
    assert estimate["is_bound"][:5].tolist() == [0, 0, 0, 1, 1]
    lead = found["candidate_scores"].max(-1) - estimate["candidate_scores"].max(-1)
    assert lead[estimate["is_bound"] > 0].max() < 1e-4 < lead.max()


@torch.no_grad()
def test_an_estimate_is_the_teachers_score_or_the_class_heads():
    ground, photo = Grounder.load(ROOT / "tests/stored/detector-4", "cpu"), squares(2)[0]
    encoded, model = ground.backend.encode([photo]), ground.model
    phrases = [ground.classes[0], "dog"]
    [estimate], seen = ground.backend.estimate(encoded, [phrases]), []
    model.encoder.register_forward_hook(lambda _, __, candidates: seen.append(candidates))
    model.config.num_candidates = 99  # all tokens
    ground.backend.ground(encoded, [phrases])
    expected = seen[0].class_scores[0], model.scorer.probability(seen[0].teacher_score[1])
    for found, own in zip(estimate["candidate_scores"], expected, strict=True):
        assert found == pytest.approx(-np.sort(-own.numpy())[: len(found)], abs=1e-5)
