"""What evaluating a captioner gives."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..core.progress import align
from ..core.results import Result


@dataclass(frozen=True, kw_only=True)
class CaptionResult(Result):
    """count: the photos that were captioned, with a search of `beams`.
    cider: CIDEr-D times 100. The other metrics on references are from 0 to 1.
    chair_s, chair_i: the percentages of captions, and of the names in them, with an absent class.
    intervals: the 95% intervals of BLEU-4, ROUGE-L, CIDEr and CHAIRs, by field.
    A metric is None where it lacks its references, its boxes or its Java parts.
    """

    METRICS: ClassVar = {
        "bleu_4": "BLEU-4",
        "meteor": "METEOR",
        "cider": "CIDEr",
        "spice": "SPICE",
        "rouge_l": "ROUGE-L",
        "chair_s": "CHAIRs",
        "chair_i": "CHAIRi",
    }

    beams: int
    bleu_4: float | None = None
    rouge_l: float | None = None
    cider: float | None = None
    meteor: float | None = None
    spice: float | None = None
    chair_s: float | None = None
    chair_i: float | None = None
    intervals: dict[str, Any]

    def report(self) -> str:
        rows = []
        for key, name, value in self.metrics():
            digits = 2 if key in ("cider", "chair_s", "chair_i") else 4
            ends = self.intervals.get(key)
            interval = " to ".join(f"{end:.{digits}f}" for end in ends or ())
            rows.append((name, f"{value:.{digits}f}", interval and f"95% interval {interval}"))
        return "\n".join([self.description, *align(rows, "<><")])


RESULT_TYPES = (CaptionResult,)
