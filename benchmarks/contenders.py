"""What `speed` times. Each contender lives in a process of its own, and imports what it needs."""

import platform
import resource
import shutil
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from paml import Grounder
from paml.core.english import plural
from paml.core.example import PHRASES, example_photo
from paml.grounding.lexicon import everyday_names

FURTHER, EXAMPLES = "a further phrase", "8 classes from examples"
KNOWN = {f"Known names: {count:,}": count for count in (1, 8, 1000)}

Job = Callable[[], Any]
Case = int | str  # so many new phrases on the photo, or one of those


class Contender(NamedTuple):
    """kind: fp32, bf16, onnx, onnx-int8, literal, owl-vit or owl-vit-int8.

    `prepare` fills the folder.
    """

    kind: str
    folder: Path
    size: int | None = None


class Turn(NamedTuple):
    seconds: float
    peak_mb: float
    boxes: Any


_jobs: dict[Case, Job] = {}
_loaded: dict[str, Any] = {}


def phrases(count: int) -> list[str]:
    """All differ, since a phrase that is asked twice is encoded once."""
    rounds = (divmod(number, len(PHRASES)) for number in range(count))
    return [f"{PHRASES[place]} {lap or ''}".strip() for lap, place in rounds]


def prepare(model: str, work: Path, kinds: Collection[str]) -> Path:
    """Write the photo and the model for each of `kinds`, unless an earlier run has."""
    import torch
    from PIL import Image

    from paml.core.digests import weights_digest
    from paml.core.downloads import locate
    from paml.core.files import atomic_folder
    from paml.core.models import save_model
    from paml.core.pictures import save_picture
    from paml.grounding.loading import load_model
    from paml.grounding.onnx.built_in import build_if_missing
    from paml.grounding.onnx.export import export_onnx
    from paml.grounding.presets import new_model

    photo = Image.open(example_photo())
    torch.manual_seed(0)
    network, processor = new_model("paper") if model == "paper" else load_model(model)
    folder = work / weights_digest(network)[:12]
    if not (folder / "hf").exists():
        if model == "paper":  # untrained, which costs the same; one pass fills the bank
            with torch.no_grad():
                network.train()(**processor(photo, phrases(8)))
        with atomic_folder(folder / "hf") as partial_folder:
            save_model(network.eval(), processor, partial_folder)
    for kind, precision in (("onnx", "fp32"), ("onnx-int8", "int8")):
        if kind not in kinds or (folder / kind).exists():
            continue
        if (model, kind) == ("base", "onnx-int8"):
            build_if_missing(built := locate("base-int8"))
            shutil.copytree(built, folder / kind)
        else:
            export_onnx(folder / "hf", folder / kind, precision)
    save_picture(photo, folder / "photo.jpg")
    return folder


def has_grid(folder: Path) -> bool:
    from modeling_paml.configuration_paml import PamlConfig

    return not PamlConfig.from_pretrained(folder / "hf").has_candidates


def describe_machine() -> tuple[str, bool]:
    """Return a line about the CPU, and whether it has bf16."""
    import torch

    from paml.grounding.torch_backend import choose_precision

    features = torch.cpu.get_capabilities()
    wanted = ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_bf16", "neon", "dot", "bf16")
    name = features.get("cpu_name", platform.processor())
    found = ", ".join(each for each in wanted if features.get(each))
    line = f"{name} ({found}), {torch.get_num_threads()} threads, torch {torch.__version__}"
    return line, choose_precision("auto", "cpu") == "bf16"


def take_turn(contender: Contender, case: Case) -> Turn:
    if case not in _jobs:
        _jobs[case] = _make_job(contender, case)
    if hasattr(_loaded["model"], "backend"):
        _loaded["model"].backend.phrases.kept.clear()
    start = time.perf_counter()
    boxes = _jobs[case]()
    seconds = time.perf_counter() - start
    return Turn(seconds, megabytes(resource.getrusage(resource.RUSAGE_SELF)), boxes)


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _make_job(contender: Contender, case: Case) -> Job:
    photo = str(contender.folder / "photo.jpg")
    if not _loaded:
        _loaded["model"] = load(contender)
        _loaded["model"](photo, phrases(8))  # a first call sets up threads and buffers
    model = _loaded["model"]
    if case == FURTHER:
        return partial(model, model.encode(photo), phrases(1))
    if case in (*KNOWN, EXAMPLES):
        return _with_known_names(contender, photo, str(case))
    asked = phrases(int(case))
    if contender.kind == "literal":
        return partial(model, photo, asked)
    return lambda: [found["box"] for found in model(photo, asked)]


def _with_known_names(contender: Contender, photo: str, case: str) -> Job:
    """On a model of its own, which keeps the phrases that it has encoded."""
    ground = _loaded["keeping"] = _loaded.get("keeping") or load(contender)
    names = [*everyday_names(), *map(plural, everyday_names())][: KNOWN.get(case, 8)]
    if case == EXAMPLES:
        from paml.grounding.example_views import Example
        from paml.grounding.examples import Examples

        boxes = [row["box"] for row in ground(photo, PHRASES, 0)]
        ground = ground.with_examples(Examples([Example(photo, [*zip(names, boxes, strict=True)])]))
    ground(photo, names)
    return partial(ground, photo, names)


def load(contender: Contender) -> Any:
    kind, folder, size = contender
    if kind.startswith("owl-vit"):
        from benchmarks.owl_vit import OwlVit, OwlVitInt8

        return OwlVit(size) if kind == "owl-vit" else OwlVitInt8(folder.parent, size)
    if kind == "literal":
        from benchmarks.literal import Literal
        from paml.grounding.loading import load_model

        return Literal(*load_model(folder / "hf"))
    if kind.startswith("onnx"):
        return Grounder.load(folder / kind, size=size)
    return Grounder.load(folder / "hf", "cpu", kind, size)
