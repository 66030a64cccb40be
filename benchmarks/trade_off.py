"""Accuracy against time, for each model, size and runtime, as a table and a plot.

    python -m benchmarks.trade_off REFCOCO MOSAICS [--titles TITLE...] [--plot PICTURE]

Accuracies are kept in --work, so a stopped run resumes. The timing that follows them needs an idle
machine and about 14 GB of memory.
"""

import argparse
import json
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.contenders import Contender
from benchmarks.speed import Lane, apart, format_times, median, new_process, race
from paml.core.digests import value_digest
from paml.core.files import atomic_write, write_json

RUNTIMES = {
    "fp32": "PyTorch",
    "bf16": "PyTorch, bf16",
    "onnx-int8": "int8",
    "owl-vit": "PyTorch",
    "owl-vit-int8": "int8",
}
COLOURS = {"OWL-ViT": "#555555", "base": "#d62728", "small": "#1f77b4"}
TICKS = 100, 200, 300, 500, 1000, 1500, 2000  # ms
MARKS = {"PyTorch": "o-", "PyTorch, bf16": "^", "int8": "s--"}


class Entry(NamedTuple):
    model: str
    kind: str
    size: int


class Point(NamedTuple):
    entry: Entry
    seconds: float
    accuracies: list[float]


ENTRIES = [  # the first is the yardstick
    *(Entry("OWL-ViT", kind, size) for kind in ("owl-vit", "owl-vit-int8") for size in (768, 576)),
    *(Entry("base", kind, size) for kind in ("fp32", "onnx-int8") for size in (768, 576, 384)),
    Entry("base", "bf16", 576),
    *(Entry("small", kind, 224) for kind in ("fp32", "onnx-int8")),
]


def score(contender: Contender, data: list[str]) -> list[tuple[str, float]]:
    """Each corpus's name and Acc@0.5. Two corpora can have one name."""
    from benchmarks.accuracy import answer_corpora
    from paml.core.journal import open_journal
    from paml.data import ReadOptions
    from paml.grounding.evaluation.scoring import BoxAnswers
    from paml.grounding.evaluation.targets import load_targets

    corpora = [load_targets(each, None, ReadOptions()) for each in data]
    with open_journal() as journal:
        found = answer_corpora(contenders.load(contender), str(contender), corpora, journal)
    accuracies = []
    for targets in corpora:
        boxes = [found[pair]["box"] for pair in zip(targets.paths, targets.phrases, strict=True)]
        accuracies.append((targets.corpus.name, BoxAnswers(targets, boxes).result.accuracy))
    return accuracies


def recall_score(entry: Entry, contender: Contender, data: list[str]) -> list[tuple[str, float]]:
    home = contender.folder.parent if entry.model == "OWL-ViT" else contender.folder
    if not (path := home / f"accuracies-{value_digest([entry, data])[:12]}.json").exists():
        write_json(path, apart(score, contender, data))
    return json.loads(path.read_text())


def plot(points: list[Point], titles: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    lines = defaultdict(list)
    for point in points:
        lines[point.entry.model, RUNTIMES[point.entry.kind]].append(point)
    figure = Figure((5 * len(titles), 4.2), layout="constrained")
    for corpus, axes in enumerate(figure.subplots(1, len(titles), squeeze=False)[0]):
        for (model, runtime), own in lines.items():
            places = [(1000 * point.seconds, point.accuracies[corpus]) for point in own]
            label, colour = f"{model}, {runtime}", COLOURS[model]
            axes.plot(*zip(*places, strict=True), MARKS[runtime], color=colour, label=label)
            offset = (-16, 5) if (model, runtime) == ("base", "PyTorch") else (-2, -13)
            for point, place in zip(own, places, strict=True):
                note = str(point.entry.size)
                axes.annotate(note, place, offset, textcoords="offset points", size=8, c=colour)
        axes.set(title=titles[corpus], xscale="log")
        axes.set(xlabel="ms for a photo and 8 phrases", ylabel="Acc@0.5")
        axes.set_xticks(TICKS, [f"{tick:,}" for tick in TICKS])
        axes.minorticks_off()
        axes.margins(0.08)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    with atomic_write(path) as partial:
        figure.savefig(partial, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--titles", nargs="+", help="for the corpora; default: their names")
    parser.add_argument("--models", nargs="+", choices=COLOURS, default=[*COLOURS])
    parser.add_argument("--work", type=Path, default=Path("runs/speed"))
    parser.add_argument("--plot", type=Path, metavar="PICTURE")
    parser.add_argument("--untimed", action="store_true", help="only score, as on a busy machine")
    args = parser.parse_args()
    if args.titles and len(args.titles) != len(args.data):
        parser.error("--titles needs one title for each corpus")
    machine, has_bf16 = apart(contenders.describe_machine)
    entries = [e for e in ENTRIES if e.model in args.models and (has_bf16 or e.kind != "bf16")]
    folders = {
        model: apart(contenders.prepare, model, args.work, ["onnx-int8"])
        for model in {"small", "base"} & {*args.models} or ["small"]
    }
    anywhere = next(iter(folders.values()))  # OWL-ViT takes only the photo from it
    runs = {e: Contender(e.kind, folders.get(e.model, anywhere), e.size) for e in entries}
    named = {entry: recall_score(entry, run, args.data) for entry, run in runs.items()}
    titles = args.titles or [name for name, _ in named[entries[0]]]
    scores = {entry: [accuracy for _, accuracy in own] for entry, own in named.items()}
    if args.untimed:
        print(titles, *(f"{entry}: {own}" for entry, own in scores.items()), sep="\n")
        return

    with ExitStack() as stack:
        lanes = {str(e): Lane(run, stack.enter_context(new_process())) for e, run in runs.items()}
        turns = race(lanes, [8])
    points = [Point(entry, median(turns[str(entry)][8]), scores[entry]) for entry in entries]
    header = ["Model", "Runtime", "Pixels", "8 new phrases, ms", "Times as fast", *titles]
    print(f"{machine}\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for entry, seconds, accuracies in points:
        cells = [entry.model, RUNTIMES[entry.kind], str(entry.size)]
        cells += [format_times(turns[str(entry)][8]), f"{points[0].seconds / seconds:.1f}"]
        print("|", " | ".join([*cells, *(f"{each:.1f}" for each in accuracies)]), "|")
    if args.plot:
        plot(points, titles, args.plot)


if __name__ == "__main__":
    main()
