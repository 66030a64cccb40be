"""`paml index` and `paml search`, from Python."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import PamlError
from ...core.outputs import claim
from ...core.ranks import Ranks
from ...grounding.grounder import Grounder
from ...processing.phrases import Grounded, PhraseWarning
from ...processing.suppression import CrowdWarning
from ..distinct_phrases import distinct_phrases
from ..label.sources import find_photos
from . import TOP
from .catalogue import CATALOGUE, check_folder, make_home
from .feature_store import FeatureStore
from .indexing import Indexed, Indexer
from .ranking import Search


class PhotoIndex:
    """The index of a folder and its subfolders, as one grounder sees it."""

    def __init__(self, ground: Grounder, folder: str | Path) -> None:
        check_folder(Path(folder))
        self.folder, self.store = Path(folder), FeatureStore(ground)

    def update(self, batch_size: int = 8, ranks: Ranks | None = None) -> Indexed:
        """Make the index, or follow the photos that were added, changed, renamed or removed.

        ranks: of the processes that share the work, which must all call this.
        """
        ranks = ranks or Ranks()
        with ranks.stopping_together():
            names, home = find_photos(self.folder), make_home(self.folder)
        with claim([home / CATALOGUE], ranks=ranks):
            return Indexer(self.store, self.folder, home, ranks).run(names, batch_size)

    def search(
        self,
        phrases: str | Sequence[str] | None = None,
        top: int = TOP,
        threshold: float | None = None,
    ) -> Grounded:
        """Return `{"image", "phrase", "box", "score"}` for the `top` photos of each phrase in turn.

        A photo has its best instance, and the best photos come first.
        phrases: by default the grounder's classes.
        threshold: by default the class's or the model's own, so that an absent thing gets no row.
        """
        if top < 1:
            raise PamlError(f"top must be 1 or more, not {top}")
        ground = self.store.ground
        asked = distinct_phrases(ground, [phrases] if isinstance(phrases, str) else phrases)
        if not asked:
            raise PamlError("there is no phrase to search for")
        ground.tokenize(asked)  # an empty phrase is refused, and an odd one is told of once
        with warnings.catch_warnings():
            for category in PhraseWarning, CrowdWarning:  # one instance of a crowd is enough
                warnings.simplefilter("ignore", category)
            return Search(self.store, self.folder).run(asked, top, threshold)
