"""The detector's regions, in the feature cache."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from modeling_paml.oscar_regions import RegionDetector, Regions

from ...core.digests import file_digest, value_digest
from ...processing.image_processing_paml import PamlImageProcessor
from ...training.features import FeatureCache

CACHED_REGIONS = 50  # at the least, so that models with fewer share one cache


class RegionCache:
    """A detector's regions in each of some photos."""

    def __init__(
        self, detector: RegionDetector, fit: PamlImageProcessor, paths: Iterable[str], count: int
    ) -> None:
        count = max(count, CACHED_REGIONS)

        def compute(batch: list[str]) -> list[Tensor]:
            pixel_values = fit(batch)["pixel_values"].to(detector.backbone.device)
            features, boxes, tags, scores = detector(pixel_values, count)
            # Half precision holds whole numbers only up to 2,048, so a tag takes two columns.
            numbers = torch.stack([tags // 1024, tags % 1024, scores], -1)
            return [rows[rows[:, -1] > 0] for rows in torch.cat([features, boxes, numbers], -1)]

        tags = value_digest(detector.tag_embeddings.tolist())
        settings: list[object] = [tags, detector.threshold, detector.ious, count]
        settings += [fit.image_size, fit.do_pad, fit.image_mean, fit.image_std]
        keys = {path: file_digest(path) for path in sorted(paths)}
        self.cache = FeatureCache(detector.backbone, settings, keys)
        self.cache.fill(compute, batch_size=8, unit="photo")

    def read(self, paths: Sequence[str]) -> Regions:
        rows = self.cache.read(paths)
        rows = rows if rows.shape[1] else rows.new_zeros(len(rows), 1, rows.shape[2])
        features, boxes, numbers = rows.split([rows.shape[2] - 7, 4, 3], -1)
        high, low, scores = numbers.unbind(-1)
        return Regions(features, boxes, (1024 * high + low).long(), scores)
