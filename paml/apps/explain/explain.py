"""Draw every picture that a model's parts allow."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import tqdm

from ...core.errors import PamlError
from ...core.files import atomic_write
from ...grounding.grounder import Grounder
from ...processing.photos import load_photo
from .inspection import PATCHES, Inspection, inspect, nearest_patches
from .plots import plain_text, plot_bank, plot_features, plot_patches, plot_stages

logger = logging.getLogger(__name__)

PROTOTYPES = 4  # shown where none is asked for


def explain(
    ground: Grounder,
    photo: Path,
    phrases: Sequence[str],
    folder: Path,
    prototypes: Sequence[int] = (),
    other_photos: Sequence[Path] = (),
) -> Iterator[Path]:
    """Yield each picture's path as it is written. Patches are also sought in `other_photos`."""
    config = ground.model.config
    count = config.num_prototypes if config.use_prototypes else 0
    for number in (number for number in prototypes if not 0 <= number < count):
        raise PamlError(f"there is no prototype {number}: the model has {count}, counted from 0")
    seen = inspect(ground, load_photo(photo), phrases)
    with plain_text():
        for name, figure in _figures(ground, photo, seen, prototypes, other_photos):
            with atomic_write(folder / name) as partial:
                figure.savefig(partial, dpi=110)
            yield folder / name


def _figures(
    ground: Grounder,
    photo: Path,
    seen: Inspection,
    prototypes: Sequence[int],
    other_photos: Sequence[Path],
) -> Iterator[tuple[str, Figure]]:
    if seen.relevance is None:
        logger.warning("no features.png, since the model has no discriminative encoder")
    else:
        yield "features.png", plot_features(seen, ground.resize_and_pad)
    yield "stages.png", plot_stages(seen, ground.resize_and_pad)
    if not ground.model.config.use_prototypes:
        logger.warning("no bank.png or prototypes.png, since the model has no prototypes")
        return
    bank = ground.model.inheritance.bank
    prototypes = list(dict.fromkeys(prototypes)) or seen.main_prototypes(PROTOTYPES) or [0]
    arrays = bank.prototypes.cpu().numpy(), bank.cluster_sizes.cpu().numpy()
    yield "bank.png", plot_bank(*arrays, seen, prototypes)

    others = [path for path in other_photos if path.resolve() != photo.resolve()]
    searched = [photo]

    def inspections() -> Iterator[tuple[str, Inspection]]:
        for path in tqdm(others, "Searching", unit=" photos", delay=2, leave=False):
            try:
                other = load_photo(path)
            except PamlError as error:
                logger.warning("unreadable: %s", error)
                continue
            searched.append(path)
            yield path.name, inspect(ground, other, [row["phrase"] for row in seen.found])

    most = -(-PATCHES // (1 + len(others)))  # so that no one photo fills a row
    patches = nearest_patches(chain([(photo.name, seen)], inspections()), prototypes, most)
    yield "prototypes.png", plot_patches(patches, len(searched), seen.token.name)
