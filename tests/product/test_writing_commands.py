"""Every command that writes: it spares its inputs, shares no output, and names a full disk."""

import os
import shutil
import signal
import stat
from pathlib import Path

import pytest
from full_disk import full_disk

from paml import Grounder, PamlError
from paml.core.files import write_json
from paml.core.journal import AppendLog
from paml.core.outputs import claim
from paml.weights.__main__ import ship
from support import ROOT, run_python, write_captions, write_squares

GROUND = "ground data/0.png dog --model model --out"
LABEL = "label data dog --model model --out"
EVALUATE = "evaluate --data data --model model"
CAPTIONS = "evaluate --data captions --model captioner --regions regions --save-predictions"
# A command that ends in its output's flag, and the inputs to aim it at.
AIMS = {
    GROUND: "data/0.png model/sample.png",
    "caption data/0.png data/1.png --model captioner --grounding-model model --out": (
        "data/1.png model/sample.png captioner/sample.png"
    ),
    "explain seen/bank.png dog --model model --out": "seen",
    "explain data/0.png dog --model model --photos seen --out": "seen",
    "label data dog --model model --format jsonl --out": "data/0.png model/config.json",
    "label data dog --model model --format label-studio --out": "data/0.png",
    "label data dog --model model --format yolo --out": "data model",
    f"{EVALUATE} --save-predictions": "data/test.jsonl data/train.jsonl model/model.safetensors",
    f"{EVALUATE} --misses": "data/0.png data/5.png",
    "evaluate --data data/test.jsonl --all --model model --save-predictions": "data/0.png",
    "evaluate --data data/test.jsonl --predictions tool.jsonl --save-predictions": (
        "data/test.jsonl tool.jsonl data/1.png"
    ),
    CAPTIONS: "captions/captions.jsonl regions/0.npz captioner/config.json",
    "export --format onnx --model model": "model model/config.json",
    "export --format hf --model model": "model model/config.json",
    "convert-albef tool.jsonl": "tool.jsonl",
}
KILLED = """
import os, signal, sys
from paml.core.files import atomic_folder
from paml.core.outputs import claim

with claim(["out"]), atomic_folder("out") as partial:
    (partial / "half").touch()
    os.kill(os.getpid(), getattr(signal, sys.argv[1]))
    signal.pause()
"""


@pytest.fixture(scope="module")
def originals(tmp_path_factory, tiny_folder, tiny_captioner_folder):
    folder = tmp_path_factory.mktemp("originals")
    shutil.copy(write_squares(folder / "data", range(2), "test.jsonl"), folder / "tool.jsonl")
    write_squares(folder / "data", [5], "train.jsonl")
    write_captions(folder / "captions", range(2)).with_name("regions").rename(folder / "regions")
    shutil.copytree(tiny_folder, folder / "model")
    shutil.copytree(tiny_captioner_folder, folder / "captioner")
    (folder / "seen").mkdir()
    for name in ("model/sample.png", "captioner/sample.png", "seen/bank.png"):
        shutil.copy(folder / "data/0.png", folder / name)
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "work"))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def run_apart(*arguments):
    return run_python(*arguments, cwd=Path.cwd(), env={"PYTHONPATH": ROOT}, check=False)


@pytest.mark.parametrize(
    ("command", "target"), [(key, path) for key, paths in AIMS.items() for path in paths.split()]
)
def test_an_input_is_refused_and_unchanged(paml, command, target):
    soft, hard = (Path(kind + Path(target).suffix) for kind in ("soft", "hard"))
    soft.symlink_to(target)
    Path("door").symlink_to(".")
    names = [target, f"data/../{target}", f"new/../{target}", f"door/{target}", soft]
    if Path(target).is_file():
        hard.hardlink_to(target)
        names.append(hard)
    before = contents()
    for name in names:
        status, out, err = paml(*command.split(), name)
        assert (status, out) == (1, "") and "one of the inputs" in err.splitlines()[-1], name
        assert contents() == before


def test_a_built_in_model_is_not_shipped_over_itself(monkeypatch):
    monkeypatch.setattr("paml.weights.__main__._home_of", lambda _: Path("model"))
    before = contents()
    with pytest.raises(PamlError, match="one of the inputs"):
        ship(Path("model"))
    assert contents() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--save-predictions a.png --misses new/../a.png", "two outputs"),
        ("--save-predictions model/results.json", "results are kept there"),
        ("--save-predictions seen", "this is a folder"),
    ],
)
def test_evaluate_gives_each_output_its_own_file(paml, flags, cause):
    status, _, err = paml(*EVALUATE.split(), *flags.split())
    assert status == 1 and cause in err


@pytest.mark.parametrize(
    "command", [f"{EVALUATE} --misses data/misses.png", f"{LABEL} data/l.json", f"{GROUND} a.png"]
)
def test_a_command_can_be_repeated(paml, command):
    assert [paml(*command.split())[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("command", "step"),
    [
        (f"{LABEL} out --format yolo", "paml.core.journal.AppendLog.append"),
        ("export --model model out", "paml.hub.export.write_json"),
    ],
)
def test_of_two_processes_one_finishes_and_one_is_refused(paml, monkeypatch, command, step):
    others, real = [], AppendLog.append if "label" in command else write_json

    def start_another(*arguments):
        others[:] = others or [run_apart("-m", "paml", *command.split())]
        real(*arguments)

    monkeypatch.setattr(step, start_another)
    assert paml(*command.split())[0] == 0
    [other] = others
    assert other.returncode == 1 and "error: out: another process is writing it" in other.stderr
    if "label" in command:
        assert len(os.listdir("out/images")) == len(os.listdir("out/labels")) == 3
    else:
        assert Grounder.load("out").identify() == Grounder.load("model").identify()


def test_an_onnx_export_is_refused_while_its_folder_is_claimed(paml):
    with claim(["out"]):
        assert "another process" in paml("export", "--format", "onnx", "--model", "model", "out")[2]


def test_a_stopped_export_leaves_nothing_hidden_and_the_next_has_the_umasks_mode(paml):
    assert run_apart("-c", KILLED, "SIGTERM").returncode == 128 + signal.SIGTERM
    assert not list(Path().glob(".*"))
    assert run_apart("-c", KILLED, "SIGKILL").returncode == -signal.SIGKILL
    assert list(Path().glob(".*"))
    umask = os.umask(0o002)
    try:
        assert paml("export", "--model", "model", "out")[0] == 0
    finally:
        os.umask(umask)
    assert not list(Path().rglob(".*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()} == {0o664}


@pytest.mark.parametrize(
    ("command", "most_bytes"),
    [
        (f"{GROUND} out.png", 50),
        (f"{GROUND} out.jpg", 1000),
        ("data preview data/test.jsonl --out out.jpg", 1000),
        (f"{LABEL} out.jsonl", 50),
        (f"{LABEL} out.json --threshold 0", 300),
        ("label data dog --model model --format yolo --out out", 300),
        (f"{EVALUATE} --no-store --save-predictions out.jsonl", 50),
        ("export --model model out", 50),
        ("export --model model out", 30_000),
    ],
)
def test_a_full_disk_is_told_with_the_users_own_path(paml, command, most_bytes):
    with full_disk(most_bytes):
        status, _, err = paml(*command.split())
    [name] = [word for word in command.split() if word.startswith("out")]
    line = err.splitlines()[-1]
    assert status == 1 and line.startswith(f"error: {name}: ") and "File too large" in line
    assert not Path(name).exists() and not [*Path().rglob(".partial*"), *Path().rglob(".lock*")]


def test_a_read_only_disk_is_told_before_any_work(paml, monkeypatch):
    def refuse(path, *_, **__):
        raise OSError(30, "Read-only file system", str(path))

    monkeypatch.delattr("paml.Grounder.load")
    monkeypatch.setattr(Path, "mkdir", refuse)
    assert paml(*GROUND.split(), "new/a.png")[2] == "error: new/a.png: Read-only file system\n"
