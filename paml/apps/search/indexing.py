"""Bring an index up to date: list the photos, drop what is gone, and encode what is new."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...core.batching import batched, prefetch
from ...core.digests import digest_if_readable, file_digest
from ...core.errors import PamlError, describe
from ...core.files import PARTIAL
from ...core.progress import progress
from ...core.ranks import Ranks
from ...processing.tiles import Crops
from ..label.labeller import DECODING_THREADS, log_resumed, progress_bar
from ..label.record import size_and_mtime
from ..label.sources import check_name
from .catalogue import DIGEST, Catalogue, Listed, earlier_models
from .feature_store import SUFFIX, FeatureStore, by_windows

logger = logging.getLogger(__name__)

OWN_FILE = re.compile(f"({DIGEST}|{re.escape(PARTIAL)}.*){re.escape(SUFFIX)}")


class Indexed(NamedTuple):
    """photos: all that the index now holds. encoded: those that went through the model."""

    home: Path
    photos: int
    encoded: int
    unreadable: int
    num_bytes: int


class Checked(NamedTuple):
    name: str
    listed: Listed
    is_stored: bool = False
    fault: str | None = None


@dataclass
class Indexer:
    """Each photo's file is written whole, so a kill costs one batch at most."""

    store: FeatureStore
    folder: Path
    home: Path
    ranks: Ranks

    def run(self, names: list[str], batch_size: int) -> Indexed:
        """Every process must call this."""
        with self.ranks.stopping_together():
            models = earlier_models(self.home) | {self.store.name: self.store.flags}
        own = map(self._check, progress(self.ranks.share(names), "Checking", "photos"))
        checked = sorted(self.ranks.gather(list(own)))
        catalogue = Catalogue({each.name: each.listed for each in checked}, models)
        self._publish(catalogue)  # now, so that a search can tell what a stopped run left out

        new = {d: each.name for each in checked if (d := each.listed.digest) and not each.is_stored}
        log_resumed(already := sum(each.is_stored for each in checked), len(checked), "photos")
        undecoded = dict(self._encode([*new.items()], already, batch_size))
        faults = [each.fault for each in checked if each.fault]
        for name, listed in catalogue.photos.items():
            if listed.digest in undecoded:
                catalogue.photos[name] = listed._replace(digest=None)
        self._publish(catalogue)

        for fault in [*faults, *undecoded.values()]:
            logger.warning("unreadable: %s", fault)
        if not (count := sum(bool(listed.digest) for listed in catalogue.photos.values())):
            raise PamlError(f"{self.folder}: none of its photos can be read")
        size = sum(path.stat().st_size for path in self.home.glob(f"*/*{SUFFIX}"))
        return Indexed(self.home, count, len(new) - len(undecoded), len(checked) - count, size)

    def _check(self, name: str) -> Checked:
        status = size_and_mtime(path := self.folder / name)
        try:
            check_name(path, name)
            digest = file_digest(path)
        except (PamlError, OSError) as error:
            return Checked(name, Listed(None, status), fault=describe(error))
        return Checked(name, Listed(digest, status), bool(self.store.read(self.home, digest)))

    def _publish(self, catalogue: Catalogue) -> None:
        """The features of a photo that is gone are deleted for all models."""
        with self.ranks.stopping_together():
            if self.ranks.is_main:
                kept = {listed.digest for listed in catalogue.photos.values()}
                for path in self.home.glob("*/*"):
                    if OWN_FILE.fullmatch(path.name) and path.stem not in kept:
                        path.unlink()
                catalogue.write(self.home)

    def _encode(
        self, new: list[tuple[str, str]], already: int, batch_size: int
    ) -> list[tuple[str, str]]:
        """From digests with their names. Return those that cannot be decoded, with the causes."""
        faults, total, ranks = [], already + len(new), self.ranks
        with progress_bar("Indexing", "photos", total, already, ranks.is_main) as bar:
            with ranks.stopping_together():
                batches = ranks.share(list(batched(new, batch_size)))
                for batch, decoded in prefetch(self._decode, batches, DECODING_THREADS):
                    faults += [(digest, own) for digest, own in decoded if isinstance(own, str)]
                    readable = [(digest, own) for digest, own in decoded if isinstance(own, Crops)]
                    for photos in by_windows(readable, batch_size, lambda photo: photo[1]):
                        pixels = [window for _, crops in photos for window in crops.photos]
                        features = self.store.ground.backend.encode(pixels)
                        self.store.write(self.home, photos, features)
                    bar.update(min(len(batch) * ranks.count, total - bar.n))
            bar.update(total - bar.n)
        return ranks.gather(faults)

    def _decode(self, batch: list[tuple[str, str]]) -> list[tuple[str, Crops | str]]:
        decoded: list[tuple[str, Crops | str]] = []
        for digest, name in batch:
            try:
                crops = self.store.ground.crop(path := self.folder / name)
                if digest_if_readable(path) != digest:
                    raise PamlError(f"{path}: it changed meanwhile. Run this again.")
                decoded.append((digest, crops))
            except PamlError as error:
                decoded.append((digest, str(error)))
        return decoded
