"""Grounding DINO's order of arguments for post-processing, beside our own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

ORDER = ("input_ids", "threshold", "text_threshold", "target_sizes", "text_labels")


def takes_input_ids_second(post_process: Callable[..., Any]) -> Callable[..., Any]:
    """Rows of ids after `outputs` select that order. A number there is our `threshold`."""

    @wraps(post_process)
    def wrapper(processor: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not (args and (isinstance(args[0], list) or getattr(args[0], "ndim", 0) == 2)):
            return post_process(processor, outputs, *args, **kwargs)
        if len(args) > len(ORDER):
            raise TypeError(f"the arguments after outputs are {', '.join(ORDER)}")
        return post_process(processor, outputs, **dict(zip(ORDER, args, strict=False)), **kwargs)

    return wrapper
