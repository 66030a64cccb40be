"""Meet the tokenizer's objections to a corpus once, and not in the middle of a run."""

import logging
import warnings
from collections.abc import Callable, Mapping

from ..core.errors import PamlError
from ..processing.phrases import PhraseError, PhraseWarning

logger = logging.getLogger(__name__)


def check_phrases(sources: Mapping[str, str], tokenize: Callable[[list[str]], object]) -> None:
    """`sources` names a file and a row for each phrase."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", PhraseWarning)
        try:
            tokenize(list(sources))
        except PhraseError as error:
            raise PamlError(f"{sources[error.phrase]}: the phrase {error.cause}") from None
    if notes:
        logger.warning("%d phrases are too long or unknown; %s", len(notes), notes[0].message)
        warnings.filterwarnings("ignore", category=PhraseWarning)
