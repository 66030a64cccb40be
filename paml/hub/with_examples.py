"""A model that has taken examples, as a folder that any export can start from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.digests import value_digest
from ..core.downloads import locate, public_name
from ..core.files import cache_dir, remove
from ..core.models import save_model
from ..core.outputs import claim
from ..core.provenance import EXAMPLES, Training
from ..grounding.grounder import Grounder


@contextmanager
def saved_with_examples(ground: Grounder, model: str | None, output: Path) -> Iterator[Path]:
    """Its record leads back to `model`'s, and it has none of that one's results.

    An `output` always gets the same folder, so that of a killed export is cleared.
    """
    assert ground.examples and ground.examples.data
    record = Training(
        recipe={"task": EXAMPLES},
        data=[ground.examples.data],
        validation_data="",
        validation_score=0.0,
        step=0,
        total_steps=0,
        started_from=public_name(model or "base"),
        earlier=Training.read(locate(model)),
        validation_measure="",
    )
    folder = cache_dir() / "exports" / value_digest(output.resolve())[:16]
    with claim([folder]):
        remove(folder)
        try:
            save_model(ground.model, ground.processor, folder)
            record.write(folder)
            yield folder
        finally:
            remove(folder)
