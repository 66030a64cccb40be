"""PAML: a photo and a phrase go in, a box comes out.

Names are imported on first use, so that the command line can start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import PamlError

if TYPE_CHECKING:
    from .apps.search.photo_index import PhotoIndex
    from .apps.track.tracker import Tracker
    from .captioning.captioner import Captioner
    from .data import ReadOptions, load_corpus
    from .grounding.detections import to_supervision
    from .grounding.evaluation.metric import GroundingAccuracy
    from .grounding.grounder import Grounder

__all__ = [
    "Captioner",
    "Grounder",
    "GroundingAccuracy",
    "PamlError",
    "PhotoIndex",
    "ReadOptions",
    "Tracker",
    "load_corpus",
    "to_supervision",
]

_HOMES = {
    "Captioner": ".captioning.captioner",
    "Grounder": ".grounding.grounder",
    "GroundingAccuracy": ".grounding.evaluation.metric",
    "PhotoIndex": ".apps.search.photo_index",
    "ReadOptions": ".data",
    "Tracker": ".apps.track.tracker",
    "load_corpus": ".data",
    "to_supervision": ".grounding.detections",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
