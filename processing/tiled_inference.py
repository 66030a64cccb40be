"""From the model's outputs on a photo's windows to its rows, for every caller that has tiles.

This needs no torch.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .phrases import Grounded
from .resize_and_pad import ResizeAndPad
from .suppression import ANSWERS, CANDIDATES, Prediction, Threshold, is_crowded, keep, warn_of_crowd
from .tile_merging import Proposals, defer_to_whole, merge_answers, merge_candidates, place, stitch
from .tiles import MOST_TILES, Crops, Window, quarters

SURE = 0.5  # the score at which the whole photo's box stands, for a model with no instances

Predict = Callable[[list[Window]], list[Prediction]]  # runs the model on further tiles


def answer(
    fit: ResizeAndPad,
    crops: Crops,
    found: Sequence[Prediction],
    predict: Predict,
    phrases: Sequence[str],
    threshold: Threshold,
    all_instances: bool,
    owners: Sequence[int] | None = None,
) -> Grounded:
    """found: the outputs for each of `crops.windows`.

    owners: where the model was asked prompts for the phrases, each prompt's place in `phrases`.
    """
    sure, whole, strip_end = fit.instance_threshold or SURE, found[0], 1 + crops.num_in_strip
    seen = list(zip(found, crops.windows, strict=True))
    if "candidate_scores" in whole:
        seen += _crowd_tiles(fit, crops, seen, predict, all_instances)

    def candidates(own: Prediction, window: Window) -> Proposals:
        if "candidate_scores" in own:
            return place(fit, own["candidate_boxes"], own["candidate_scores"], window)
        return place(fit, own["pred_boxes"][:, None], own["scores"][:, None], window)

    boxes, scores = CANDIDATES if all_instances else ANSWERS
    parts = [seen[0], *seen[strip_end:]]
    placed, windows = [place(fit, p[boxes], p[scores], w) for p, w in parts], [w for _, w in parts]
    if "is_plain" in whole:
        chooses = whole["is_plain"] < 0.5
    else:  # any phrase may then choose among things, but only one box can follow the choice
        chooses = (whole["scores"] >= sure) & (not all_instances)
    if crops.num_in_strip:  # squeezed into a square, a strip shows too little to give boxes
        tiles = [candidates(*each) for each in seen[1:strip_end]]
        placed[0] = stitch(tiles, crops.windows[1:strip_end], windows[0])
        if not all_instances:
            left = defer_to_whole(placed[0], candidates(*seen[0]), chooses, np.inf)
            best = np.arange(len(left.scores)), left.scores.argmax(1)
            placed[0] = Proposals(left.boxes_xyxy[best], left.scores[best])
    if not all_instances:
        merged = merge_answers(placed, windows, sure)
    elif seen[1:]:
        merged = merge_candidates(placed, windows)
        merged = defer_to_whole(merged, candidates(*seen[0]), chooses, sure)
    else:
        [merged] = placed
    kinds = whole.get("kind_embeddings")
    kept = keep(*merged, threshold, all_instances, fit.instance_threshold, kinds, owners)
    rows = zip(*(column.tolist() for column in kept), strict=True)
    return [{"phrase": phrases[n], "box": box, "score": score} for n, box, score in rows]


def _crowd_tiles(
    fit: ResizeAndPad,
    crops: Crops,
    seen: list[tuple[Prediction, Window]],
    predict: Predict,
    all_instances: bool,
) -> list[tuple[Prediction, Window]]:
    """Quarter each window in which a phrase has a crowd, and so on within those.

    Only that phrase takes boxes from the new tiles. For one box, any sure instance will do.
    """
    wanted = np.max([own["scores"] for own, _ in seen], 0) < (fit.threshold or 0)
    wanted |= all_instances
    finest = seen[1 + crops.num_in_strip :] or seen[1:] or seen
    queue, is_capped = list(finest), False
    for own, window in queue:
        if not (crowded := is_crowded(own, fit.instance_threshold or 0, wanted)).any():
            continue
        if crops.source is None or len(queue) - len(finest) >= MOST_TILES:
            is_capped = True
            continue
        tiles = quarters(window)
        for new, tile in zip(predict(tiles), tiles, strict=True):
            scores = new["scores"] * crowded, new["candidate_scores"] * crowded[:, None]
            queue.append((new | {"scores": scores[0], "candidate_scores": scores[1]}, tile))
        wanted &= all_instances  # one box needs no second round
    if is_capped and all_instances:
        warn_of_crowd()
    return queue[len(finest) :]
