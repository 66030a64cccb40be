"""PAML: a photo and a phrase go in, a box comes out.

Names are imported on first use, so that the command line can start without torch.
"""

from typing import TYPE_CHECKING, Any

from .errors import PamlError

if TYPE_CHECKING:
    from .grounding import Grounder

__all__ = ["Grounder", "PamlError"]


def __getattr__(name: str) -> Any:
    if name != "Grounder":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .grounding import Grounder

    return Grounder
