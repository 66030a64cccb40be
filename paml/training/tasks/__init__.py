"""Each task brings its model, batches, loss and validation to the one training loop."""

from ...corpora import Corpus
from ..job import Job
from ..recipe import Recipe
from .task import Task

__all__ = ["Task", "make_task"]


def make_task(
    job: Job, recipe: Recipe, init: str | None, training: Corpus, validation: Corpus
) -> Task:
    if not recipe.is_for_captions:
        from .grounding import Grounding

        return Grounding(job, recipe, init, training, validation)
    from .captioning import Captioning
    from .pretraining import Pretraining
    from .scst import SelfCritical

    kinds = {"pretraining": Pretraining, "captioning": Captioning, "scst": SelfCritical}
    return kinds[recipe.task](job, recipe, init, training, validation)
