"""What evaluating a grounding model gives: accuracy of one box or of sets, or average precision."""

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
class SetResult(Result):
    """gRefCOCO's metrics, in percent, of every instance that reaches `threshold`.

    count: the phrases, of which `no_target` refer to nothing.
    set_precision: phrases that get a box for each target, and no other.
    no_target_accuracy: of the phrases with no target, those that get no box.
    target_accuracy: of the other phrases, those that get any box.
    """

    METRICS: ClassVar = {
        "set_precision": "Precision@(F1=1, IoU>=0.5)",
        "no_target_accuracy": "N-acc",
        "target_accuracy": "T-acc",
    }

    photos: int
    no_target: int
    threshold: float
    set_precision: float
    no_target_accuracy: float | None
    target_accuracy: float | None

    def report(self) -> str:
        notes = (
            f"just the right boxes, at a score of {self.threshold:g}",
            f"no box, of {plural(self.no_target, 'phrase')} with no target",
            f"any box, of {plural(self.count - self.no_target, 'phrase')} with a target",
        )
        pairs = zip(self.METRICS.items(), notes, strict=True)
        rows = [(name, _percent(getattr(self, key)), note) for (key, name), note in pairs]
        return "\n".join([self.description, *align(rows, "<><")])


@dataclass(frozen=True, kw_only=True)
class DetectionResult(Result):
    """count: the true boxes.
    ap, ap50: COCO's average precision in percent, over the IoUs from 0.5 to 0.95, and at 0.5.
    mask_ap, mask_ap50: the same of masks, where they were scored.
    per_class: those and `count`, by the class's name, and any `threshold` of its own.
    f1, precision, recall: in percent, of all boxes that reach `threshold`, at an IoU of 0.5.
    """

    METRICS: ClassVar = {
        "ap": "AP",
        "ap50": "AP50",
        "mask_ap": "Mask AP",
        "mask_ap50": "Mask AP50",
        "f1": "F1",
        "precision": "Precision",
        "recall": "Recall",
    }

    photos: int
    ap: float
    ap50: float
    per_class: dict[str, dict[str, Any]]
    threshold: float | None = None
    f1: float | None = None
    precision: float | None = None
    recall: float | None = None
    mask_ap: float | None = None
    mask_ap50: float | None = None

    def report(self) -> str:
        columns = {key: name for key, name, _ in self.metrics() if "AP" in name}
        rows = [
            (" ".join(name.split()), f"{own['count']:,}", *(f"{own[key]:.2f}" for key in columns))
            for name, own in [*self.per_class.items(), ("All classes", vars(self))]
        ]
        table = align([("Class", "Boxes", *columns.values()), *rows], "<>" + ">" * len(columns))
        if self.threshold is not None:
            shares = (f"{name} {value:.2f}" for _, name, value in self.metrics()[len(columns) :])
            own = " or the class's own" * any("threshold" in c for c in self.per_class.values())
            table.append(f"At a score of {self.threshold:g}{own}: {', '.join(shares)}")
        return "\n".join([self.description, *table])


RESULT_TYPES = AccuracyResult, SetResult, DetectionResult


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}%"
