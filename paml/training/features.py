"""Frozen backbones' outputs, computed once and kept on disk.

A cache's folder is named for the backbone's weights, config and precision, and for its settings.
An entry is named for its photo's bytes or its phrase's tokens. So no stale entry can be read.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from torch import Tensor
from tqdm import tqdm
from transformers import PreTrainedModel

from ..core.batching import batched
from ..core.digests import value_digest, weights_digest
from ..core.files import buffered_write, cache_dir
from ..core.ranks import Ranks

CACHE_VERSION = 1
# Entries of a backbone's config that say where it came from, and not what it computes.
PROVENANCE = ("_name_or_path", "architectures", "transformers_version", "dtype")


class FeatureCache:
    """One backbone's outputs, a half-precision file for each photo or phrase."""

    def __init__(self, backbone: PreTrainedModel, settings: Any, keys: dict[Any, str]) -> None:
        config = _what_it_computes(backbone.config.to_dict())
        device = backbone.device.type
        autocast = torch.is_autocast_enabled(device) and str(torch.get_autocast_dtype(device))
        weights = weights_digest(backbone)
        identity = value_digest([CACHE_VERSION, weights, config, autocast, settings])
        self.folder = cache_dir() / "features" / identity[:24]
        self.keys = keys

    def read(self, items: Sequence[Hashable]) -> Tensor:
        """Return the items' features as one batch, with zeros after the shorter ones."""
        arrays = [np.load(self._path(item), allow_pickle=False) for item in items]
        # In NumPy: on a loader's thread, torch would start threads that compete with the model's.
        batch = np.zeros((len(arrays), *max(arrays, key=len).shape), np.float32)
        for row, array in zip(batch, arrays, strict=True):
            row[: len(array)] = array
        return torch.from_numpy(batch)

    @torch.no_grad()
    def fill(
        self, compute: Callable[[list[Any]], Iterable[Tensor]], batch_size: int, unit: str
    ) -> None:
        """Compute the missing entries, shared among the processes of each machine."""
        state = PartialState()
        items = list({key: item for item, key in self.keys.items()}.values())
        # Batches are cut before looking at the disk: rounding depends on a batch's shape, and a
        # resumed run must get the features that an unbroken one would.
        batches = Ranks.on_this_machine(state).share(list(batched(items, batch_size)))
        batches = [batch for batch in batches if not all(self._path(i).exists() for i in batch)]
        hidden = not batches or not state.is_local_main_process
        total = sum(map(len, batches))
        with tqdm(desc=f"Caching {unit}s", total=total, unit=unit, disable=hidden) as progress:
            for batch in batches:
                for item, features in zip(batch, compute(batch), strict=True):
                    if not self._path(item).exists():
                        with buffered_write(self._path(item)) as file:
                            np.save(file, features.half().contiguous().cpu().numpy())
                progress.update(len(batch))
        state.wait_for_everyone()

    def _path(self, item: Hashable) -> Path:
        key = self.keys[item]
        return self.folder / key[:2] / f"{key[2:32]}.npy"


def _what_it_computes(config: dict[str, Any]) -> dict[str, Any]:
    """Without PROVENANCE, which each tower's own config has too."""
    return {
        name: _what_it_computes(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in PROVENANCE
    }
