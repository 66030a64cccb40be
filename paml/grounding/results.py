"""What evaluating a grounding model gives: accuracy of one box a phrase, or average precision."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..core.progress import align, plural
from ..core.results import Result

NO_INTERVAL = "one photo: no interval"


@dataclass(frozen=True, kw_only=True)
class AccuracyResult(Result):
    """count: the phrases that were scored.
    accuracy, accuracy_75: percent of phrases with an IoU above 0.5 and above 0.75.
    interval: the 95% interval of `accuracy`, or None where there is only one photo.
    mean_iou: from 0 to 1.
    by_size: `count` and `accuracy` (None with no boxes) for small, medium and large boxes.
    no_target: phrases that were left out because they have no box.
    unanswered: phrases that another tool gave no box for. They are among the misses.
    """

    METRICS: ClassVar = {"accuracy": "Acc@0.5", "accuracy_75": "Acc@0.75", "mean_iou": "Mean IoU"}

    photos: int
    accuracy: float
    interval: Sequence[float] | None
    accuracy_75: float
    mean_iou: float
    by_size: dict[str, dict[str, Any]] = field(default_factory=dict)
    no_target: int = 0
    unanswered: int = 0

    def interval_text(self) -> str:
        return " to ".join(f"{end:.2f}" for end in self.interval or ()) or "-"

    def report(self) -> str:
        interval = f"95% interval {self.interval_text()}"
        rows = [("Acc@0.5", _percent(self.accuracy), interval if self.interval else NO_INTERVAL)]
        for size, group in self.by_size.items():
            count = plural(group["count"], "phrase")
            rows.append((f"  {size} boxes", _percent(group["accuracy"]), count))
        rows.append(("Acc@0.75", _percent(self.accuracy_75), ""))
        rows.append(("Mean IoU", f"{self.mean_iou:.4f}", ""))
        lines = [self.description, *align(rows, "<><")]
        if self.no_target:
            left_out = plural(self.no_target, "phrase")
            lines.append(f"Left out: {left_out} with no target. Scored: {self.count:,}.")
        if self.unanswered:
            unanswered = plural(self.unanswered, "phrase")
            lines.append(f"Among the misses: {unanswered} with no box given.")
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class DetectionResult(Result):
    """count: the true boxes.
    ap, ap50: COCO's average precision in percent, over the IoUs from 0.5 to 0.95, and at 0.5.
    per_class: `ap`, `ap50` and `count` by the class's name.
    """

    METRICS: ClassVar = {"ap": "AP", "ap50": "AP50"}

    photos: int
    ap: float
    ap50: float
    per_class: dict[str, dict[str, Any]]

    def report(self) -> str:
        rows = [
            (" ".join(name.split()), f"{own['count']:,}", f"{own['ap']:.2f}", f"{own['ap50']:.2f}")
            for name, own in [*self.per_class.items(), ("All classes", vars(self))]
        ]
        table = align([("Class", "Boxes", "AP", "AP50"), *rows], "<>>>")
        return "\n".join([self.description, *table])


RESULT_TYPES = AccuracyResult, DetectionResult


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}%"
