"""What one model's head reads of each photo, in a file that is named for the photo's bytes."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ...core.digests import value_digest
from ...core.downloads import public_name
from ...core.errors import PamlError
from ...core.files import atomic_write, failing_as
from ...grounding.backend import Arrays
from ...grounding.grounder import Grounder, Wanted
from ...processing.phrases import Grounded
from ...processing.tiles import Crops, Window
from .catalogue import FORMAT_VERSION

SUFFIX = ".safetensors"
IN_INT8 = "image", "keys"  # with a scale for each token. The other arrays are narrow.
WINDOWS_AT_ONCE = 16  # every phrase is matched with every window of its batch

Item = TypeVar("Item")


class IndexedCrops(Crops):
    """A photo's windows without their pixels, which are read only if a crowd needs tiles."""

    def __init__(
        self, windows: list[Window], num_in_strip: int, crop: Callable[[], Crops] | None
    ) -> None:
        vars(self).update(windows=windows, photos=[], num_in_strip=num_in_strip, crop=crop)

    @cached_property
    def source(self) -> Image.Image | None:
        return (crop := vars(self)["crop"]) and crop().source


class IndexedPhoto(NamedTuple):
    crops: Crops
    arrays: Arrays  # of its windows


class FeatureStore:
    """Models that would not encode a photo alike have different subfolders of an index."""

    def __init__(self, ground: Grounder) -> None:
        if not ground.has_instances:
            raise PamlError(f"{ground.name}: this model cannot use an index. Use base.")
        self.ground, fit = ground, ground.resize_and_pad
        tiles = fit.tiles if ground.tiles is None else ground.tiles
        windows = bool(tiles), tiles is not False and fit.threshold is not None  # and for strips
        pixels = fit.image_size, fit.do_pad, [*fit.image_mean], [*fit.image_std], windows
        weights = ground.backend.identify_arrays(), ground.precision
        self.name = value_digest([FORMAT_VERSION, weights, pixels])[:16]
        flag = {None: "", True: " --tiles", False: " --no-tiles"}[ground.tiles]
        precision = f" --precision {ground.precision}" * (ground.precision in ("bf16", "fp16"))
        self.flags = f"--model {public_name(ground.name)} --size {fit.image_size}{flag}{precision}"

    def path(self, home: Path, digest: str) -> Path:
        return home / self.name / f"{digest}{SUFFIX}"

    def write(self, home: Path, photos: Sequence[tuple[str, Crops]], features: Any) -> None:
        """photos: each with its digest. features: the backend's, of their windows in turn."""
        arrays, end = self.ground.backend.to_arrays(features), 0
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise PamlError(f"{self.ground.name}: its output is not numbers, so it is damaged")
        for digest, crops in photos:
            start, end = end, end + len(crops.windows)
            own = _rounded({name: array[start:end] for name, array in arrays.items()})
            own["windows"] = np.array(crops.windows, np.int64)
            own["num_in_strip"] = np.array([crops.num_in_strip], np.int64)
            own["crc32"] = np.array([self._checksum(digest, own)], np.int64)
            with failing_as(home), atomic_write(self.path(home, digest)) as partial:
                partial.write_bytes(save(own))

    def read(
        self, home: Path, digest: str, crop: Callable[[], Crops] | None = None
    ) -> IndexedPhoto | None:
        """None if it is missing or damaged. crop: reads the photo itself, for a crowd's tiles."""
        try:
            arrays = load(self.path(home, digest).read_bytes())
            if arrays.pop("crc32").tolist() != [self._checksum(digest, arrays)]:
                return None
        except (OSError, SafetensorError, KeyError):
            return None
        windows = list(map(tuple, arrays.pop("windows").tolist()))
        return IndexedPhoto(IndexedCrops(windows, arrays.pop("num_in_strip").item(), crop), arrays)

    def estimate(self, photos: Iterable[IndexedPhoto], prompts: list[str]) -> Iterator[np.ndarray]:
        """For each photo, the best cheap score of each prompt in any of its windows."""
        most = max(1, WINDOWS_AT_ONCE // len(prompts))
        for batch in by_windows(photos, most, lambda photo: photo.crops):
            asked = [prompts for photo in batch for _ in photo.crops.windows]
            found = iter(self.ground.backend.estimate(self._features(batch), asked))
            for photo in batch:
                own = [next(found)["candidate_scores"] for _ in photo.crops.windows]
                yield np.max(own, (0, 2))

    def find(
        self, photos: Iterable[IndexedPhoto], phrases: list[str], wanted: Wanted
    ) -> Iterator[Grounded]:
        for batch in by_windows(photos, WINDOWS_AT_ONCE, lambda photo: photo.crops):
            crops = [photo.crops for photo in batch]
            yield from self.ground.ground_features(self._features(batch), crops, phrases, wanted)

    def _features(self, photos: list[IndexedPhoto]) -> Any:
        arrays = {n: np.concatenate([p.arrays[n] for p in photos]) for n in photos[0].arrays}
        for name in IN_INT8:
            arrays[name] = arrays[name] * arrays.pop(f"{name}_scales")
        return self.ground.backend.from_arrays(arrays)

    def _checksum(self, digest: str, arrays: Arrays) -> int:
        """It also ties a file to its name."""
        value = zlib.crc32(f"{self.name}/{digest}".encode())
        for name, array in sorted(arrays.items()):
            value = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), value)
            value = zlib.crc32(array.tobytes(), value)
        return value


def by_windows(
    photos: Iterable[Item], most: int, crops_of: Callable[[Item], Crops]
) -> Iterator[list[Item]]:
    """Batches of at most so many windows, unless one photo alone has more."""
    batch: list[Item] = []
    count = 0
    for photo in photos:
        if batch and count + len(crops_of(photo).windows) > most:
            yield batch
            batch, count = [], 0
        batch.append(photo)
        count += len(crops_of(photo).windows)
    if batch:
        yield batch


def _rounded(arrays: Arrays) -> Arrays:
    for name in IN_INT8:
        scales = np.abs(arrays[name]).max(-1, keepdims=True).clip(min=1e-12) / 127
        arrays |= {name: np.rint(arrays[name] / scales).astype(np.int8), f"{name}_scales": scales}
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}
