"""The Gradio demo as a Hugging Face Space, which holds the model and this package's code."""

import re
import shutil
from importlib.metadata import requires, version
from pathlib import Path

import gradio

import modeling_paml

from .. import processing
from ..core.downloads import BUILT_IN, CAPTIONER, locate
from ..core.provenance import Training
from ..kinds import KINDS, kind_of
from .card import Address, terms
from .card_edits import CARD_FILE, Choices, Edits, compose
from .repository import SPACE_MODEL
from .staging import stage_model

PACKAGES = {
    "modeling_paml": Path(modeling_paml.__file__).parent,
    "paml": Path(__file__).parents[1],
    "paml/processing": Path(processing.__file__).parent,
}
SOURCES = (".py", ".css", ".txt", ".toml", ".json", ".safetensors", ".jpg")
PINNED = ("torch", "transformers")
APP = """import os
from pathlib import Path

from paml.apps.demo.gradio_app import serve

host = os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")  # a Space sets it
serve({role}=Path(__file__).with_name("model"), host=host)
"""
TEXT = """# PAML

Choose a photo and say what to look for, and what is there gets a bounding box. A program
can POST to `/ground`. `model/README.md` is the card of the {kind}.

## Terms

{terms}
"""


def stage_space(
    model: str,
    scratch: Path,
    published: Edits,
    model_edits: Edits,
    choices: Choices,
    with_captioner: bool,
) -> Path:
    """Return a folder in `scratch` that holds exactly the files to upload.

    Of the built-in models it has only those that it serves, since some are non-commercial.
    """
    source = locate(model)
    kind = kind_of(source)
    others = [other.built_in for other in KINDS.values() if other is not kind]
    served = [source, *(other for other in others if with_captioner or other != CAPTIONER)]
    left_out = set(BUILT_IN.values()) - set(served[1:])
    export = stage_model(model, scratch, Address(SPACE_MODEL), model_edits, choices)
    (folder := scratch / "space").mkdir()
    export.rename(folder / SPACE_MODEL)
    for home, package in PACKAGES.items():
        for path in package.rglob("*"):
            if path.suffix not in SOURCES or path.parent in left_out:
                continue
            copy = folder / home / path.relative_to(package)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    (folder / "app.py").write_text(APP.format(role=kind.demo_argument), "utf-8")
    (folder / "requirements.txt").write_text(_requirements(), "utf-8")

    runs = [run for each in served if (own := Training.read(each)) for run in own.runs]
    app = {"sdk": "gradio", "sdk_version": gradio.__version__, "app_file": "app.py"}
    text = TEXT.format(kind=kind.load_card().noun, terms=terms(runs))
    edits = published.choose(Choices(licence=choices.licence))
    card = compose(app | {"python_version": "3.11"}, text, edits, {"title": "PAML"})
    (folder / CARD_FILE).write_text(card, "utf-8", newline="\n")
    return folder


def _requirements() -> str:
    """What this package and HEIC need. The pinned versions are those that tried the export."""
    pinned = [f"{name}=={version(name).partition('+')[0]}" for name in PINNED]
    listed = [line.removesuffix('; extra == "heic"') for line in requires("paml") or ()]
    needed = [line for line in listed if "extra ==" not in line]
    others = [line for line in needed if re.split(r"[^\w.-]", line)[0] not in PINNED]
    index = "--extra-index-url https://download.pytorch.org/whl/cpu"
    return "\n".join([index, *pinned, *others, ""])
