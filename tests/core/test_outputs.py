"""Claiming an output, and what a write leaves behind."""

import errno
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest

from paml import PamlError
from paml.core.files import atomic_folder, atomic_write, hidden_name
from paml.core.outputs import claim
from paml.core.ranks import Ranks


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.jpg", "data/test.jsonl", "data/deep/b.jpg", "far/c.jpg", "blob", "old.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    Path("soft.jpg").symlink_to("a.jpg")
    Path("hard.jsonl").hardlink_to("data/test.jsonl")
    Path("door").symlink_to("data")
    Path("data/photos").symlink_to("../far")
    Path("data/weights").symlink_to("../blob")


def listing():
    return sorted(map(str, Path().rglob("*")))


def write(path, inputs=("a.jpg", "data", "user/hub-id", None)):
    with claim([None, path], inputs), atomic_write(path) as partial:
        partial.write_text("new")


@pytest.mark.parametrize(
    "output",
    [
        *("a.jpg", "data/../a.jpg", "new/../a.jpg", "soft.jpg", "hard.jsonl", "blob", "."),
        *("data", "door", "data/test.jsonl", "door/deep/b.jpg", "new/../data/test.jsonl"),
        *("data/photos/c.jpg", "data/weights"),
    ],
)
def test_an_input_is_refused_by_any_name(output):
    before = listing()
    with pytest.raises(PamlError, match="one of the inputs") as caught:
        write(output)
    assert str(caught.value).startswith(f"{output}: ") and listing() == before


@pytest.mark.parametrize("output", ["old.png", "new/deep/a.png", "data/new.png", "door/new.png"])
def test_other_files_are_written_and_written_again_with_no_litter(output):
    write(output)
    write(output)
    assert Path(output).read_text() == "new" and not list(Path().rglob(".*"))


def test_our_file_in_an_input_folder_is_spared_once_it_is_read_or_changed():
    write("data/new.jsonl")
    with pytest.raises(PamlError, match="this is one of"):
        write("data/new.jsonl", ["data", "data/new.jsonl"])
    time = os.stat("data/new.jsonl").st_mtime_ns
    Path("data/new.jsonl").write_text("own")  # of the same size and time
    os.utime("data/new.jsonl", ns=(time, time))
    with pytest.raises(PamlError, match="a file of data"):
        write("data/new.jsonl")


def test_a_later_refusal_leaves_no_folder_or_lock():
    before = listing()
    with pytest.raises(PamlError, match="it holds far/c"), claim(["new/deep/a", "far"]) as claimed:
        claimed.protect_inputs(["far/c.jpg"])
    assert listing() == before


def test_what_is_no_place_for_an_output_is_named():
    os.mkfifo("pipe")
    for outputs, cause in [
        (["x.png", "new/../x.png"], "two outputs"),
        (["pipe"], "pipe: this is a device or a pipe"),
        (["a.jpg/x.png"], "a.jpg/x.png: Not a directory"),
    ]:
        with pytest.raises(PamlError, match=cause), claim(outputs):
            pass


def test_a_claim_bars_another_under_any_name_but_not_its_own_ranks(monkeypatch):
    with claim(["data/run"]):
        Path("data/run").mkdir()
        for _ in range(2):
            with pytest.raises(PamlError, match="door/run: another process"), claim(["door/run"]):
                pass
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", "1")
        write("door/run/log")
        with claim(["door/run"]):
            pass


def test_the_main_ranks_refusal_stops_the_others(monkeypatch):
    monkeypatch.setattr(Ranks, "gather", lambda _, own: ["the main one's refusal", *own])
    with pytest.raises(PamlError, match="main one's"), claim(["x"], ranks=Ranks(None, 1, 2)):
        pass


def test_sigterm_and_a_rerun_after_a_kill_leave_nothing_hidden():
    with pytest.raises(SystemExit, match="143"), claim(["out"]), atomic_folder("out"):
        signal.raise_signal(signal.SIGTERM)
    assert not list(Path().rglob(".*")) and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    for parent in (".", "out"):
        Path(parent, f"{hidden_name('.partial-', Path('out'))}-0").mkdir(parents=True)
    with claim(["out"]):
        assert not list(Path().rglob(".partial*"))


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_files_get_the_mode_of_the_umask(umask, mode):
    before = os.umask(umask)
    try:
        with atomic_write("one") as file, atomic_folder("out") as folder:
            for path in (file, folder / "two"):
                path.touch()
                path.chmod(0o640)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in ("one", "out/two")] == [mode] * 2


def test_a_full_disk_is_told_with_the_users_own_path():
    with pytest.raises(OSError) as caught, atomic_folder("door/out") as folder:
        shutil.copyfile("a.jpg", folder / "a.jpg")
        raise OSError(errno.ENOSPC, "No space left", "a.jpg", None, str(folder / "a.jpg"))
    assert caught.value.filename == "door/out"
