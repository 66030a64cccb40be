"""What a card says of where the weights come from: their starting point, runs and data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from ..core.cards import literal, paragraphs, table
from ..core.downloads import BUILT_IN
from ..core.provenance import CUSTOM, Training

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# Labelling tools give every export these names, so they tell a reader nothing.
STOCK_NAME = re.compile(r"(_?annotations|instances_default|result|data)\.[\w.]+")
UNNAMED = "the author's data"
FROM_EXAMPLES = (
    "`paml export --examples` fitted the class head to these, or to a sample of them if they are "
    "many. There was no training run, and no validation photos checked its scores or its threshold."
)


@dataclass(frozen=True)
class Lineage:
    """own: the runs since the built-in model, the last first. All of them, if there is none.
    built_in: the name of the built-in model that these weights are, or that they come from.
    """

    runs: Sequence[Training]
    own: Sequence[Training]
    built_in: str | None
    data_name: str | None

    @classmethod
    def of(cls, training: Training | None, data_name: str | None) -> "Lineage":
        """A record tells a built-in model better than a name, which any folder can have."""
        runs = training.runs if training else []
        records = {name: Training.read(folder) for name, folder in BUILT_IN.items()}
        for count, run in enumerate(runs):
            for name, record in records.items():
                if run == record:
                    return cls(runs, runs[:count], name, data_name)
        for count, run in enumerate(runs, 1):  # as another release shipped it
            if run.started_from in BUILT_IN:
                return cls(runs, runs[:count], run.started_from, data_name)
        return cls(runs, runs, None, data_name)

    @property
    def on_hub(self) -> list[str]:
        starts = (run.started_from or "" for run in self.runs)
        return [name for name in starts if HUB_ID.fullmatch(name)]

    def starting_points(self) -> list[list[str]]:
        """A run that has a record is no model to list: it is among the earlier runs."""
        rows = [["Starting point", name] for name in self.on_hub]
        first = self.own[-1].started_from if self.own else None
        if first and self.built_in:
            rows.append(["Starting point, built into PAML", f"PAML's {self.built_in} model"])
        elif first and first not in self.on_hub:
            rows.append(["Starting point, a local folder with no record", first])
        return rows

    def origin(self) -> list[str]:
        """A sentence, if there is something to say."""
        on_data = f" on {literal(self.data_name)}" if self.data_name else ""
        if self.own and self.own[0].is_from_examples:
            start = f"PAML's built-in `{self.built_in}` model" if self.built_in else "a model"
            start += ", fine-tuned" * any(not run.is_from_examples for run in self.own)
            source = literal(self.data_name or self.rename(self.own[0].data[0].title))
            return [f"It is {start}, with classes that were fitted to examples from {source}."]
        if self.own and self.built_in:
            return [f"It is PAML's built-in `{self.built_in}` model, fine-tuned{on_data}."]
        return [f"It was trained{on_data}."] if on_data else []

    def rename(self, description: str) -> str:
        """Call the files that the last run read by the name that the author gave the data."""
        if not self.own:
            return description
        titles = {d.title.removesuffix(" train") for d in self.own[0].data if d.key == CUSTOM}
        # Generated data is named after its source, which is the part to replace.
        files = [one for one in titles if not any(f" from {other}" in one for other in titles)]
        if not (files := [one for one in files if self.data_name or STOCK_NAME.fullmatch(one)]):
            return description
        file = "|".join(map(re.escape, sorted(files, key=len, reverse=True)))
        named = rf"(?:^|(?<= from )|(?<= and ))(?:{file})(?: and (?:{file}))*(?![^ ,:])"
        return re.sub(named, lambda _: self.data_name or UNNAMED, description)


def before_and_after(lineage: Lineage, has_own_threshold: bool) -> list[str]:
    if not lineage.runs or not ((run := lineage.runs[0]).before or run.after):
        return []
    after = run.after or {run.validation_measure: run.validation_score}
    columns = {"Before training": run.before, "After": after} if run.before else {"After": after}
    rows = [
        [name, *(round(own[name], 2) if name in own else "-" for own in columns.values())]
        for name in after
    ]
    was_learnt = run.validation_data in [each.description for each in run.data]
    chose = "the weights and the threshold" if has_own_threshold else "the weights"
    note = (
        f"These are on the validation photos ({literal(lineage.rename(run.validation_data))}), "
        f"which {'it was trained on, and which ' * was_learnt}also chose {chose}. "
        "So expect less on other photos."
    )
    note += " They were measured with `--tiles`." * bool(run.recipe.get("tiles"))
    return [table(["Metric", *columns], rows), note]


def describe_training(lineage: Lineage) -> str:
    if not lineage.runs:
        return "No record of training came with these weights."
    run = lineage.runs[0]
    data = [[lineage.rename(each.description), each.terms or "not recorded"] for each in run.data]
    if run.is_from_examples:
        return paragraphs(
            table(["Examples", "Terms"], data), FROM_EXAMPLES, *_earlier_runs(lineage)
        )
    recipe = yaml.safe_dump(run.recipe, sort_keys=False)
    fence = "```" + max(re.findall("`+", recipe), key=len, default="")
    return paragraphs(
        table(["Training data", "Terms"], data),
        f"Validation data: {literal(lineage.rename(run.validation_data))}. The kept weights are "
        f"those of step {run.step:,} of {run.total_steps:,}. Their "
        f"{literal(run.validation_measure)} on that data, which chose them, was "
        f"{round(run.validation_score, 2)}. The recipe:",
        f"{fence}yaml\n{recipe}{fence}",
        *_earlier_runs(lineage),
    )


def _earlier_runs(lineage: Lineage) -> list[str]:
    rows = []
    for number, run in enumerate(lineage.runs[1:], 1):
        titles = [each.title for each in run.data]
        if is_own := number < len(lineage.own):
            titles = list(map(lineage.rename, titles))
        whose = "An earlier stage" if is_own else f"Part of PAML's {lineage.built_in} model"
        whose += ", fitted to examples" * run.is_from_examples
        rows.append([whose, "; ".join(dict.fromkeys(titles)), f"{run.step:,}"])
    if not rows:
        return []
    note = "The weights come from these runs, the latest first. `training.json` has their recipes."
    return ["### Earlier runs", note, table(["Run", "Data", "Steps"], rows)]
