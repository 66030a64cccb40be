"""Real launched processes end their gloo threads before Python shuts down, or they might abort."""

import sys

import pytest

from support import ROOT, run_python

LAUNCHER = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
# The first exit handler runs last. The exit status is printed, so that the launcher waits for both.
WATCHING = """
import atexit, os, pathlib, sys

def report():
    names = [task.read_text() for task in pathlib.Path("/proc/self/task").glob("*/comm")]
    os.write(1, f"status {{status}}, {{sum('gloo' in name for name in names)}} threads\\n".encode())

atexit.register(report)
from {module} import main
status = main(sys.argv[1:])
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads threads from /proc")


@pytest.mark.parametrize(
    ("module", "status"),
    [
        ("paml.cli", 0),
        ("train_accelerate", 1),
        pytest.param("paml.cli", 1, marks=pytest.mark.slow),
        pytest.param("train_accelerate", 0, marks=pytest.mark.slow),
    ],
)
def test_no_gloo_thread_outlives_a_command(tiny_folder, boxes_file, tmp_path, module, status):
    script = tmp_path / "watching.py"
    script.write_text(WATCHING.format(module=module))
    model = tmp_path / "absent" if status else tiny_folder
    flags = {
        "paml.cli": ["evaluate", "--model", model, "--no-store"],
        "train_accelerate": [
            *("--init", tiny_folder, "--output", tmp_path / "run", "--max-steps", 3),
            *("--learning-rate", 1e30 if status else 1e-4),
        ],
    }[module]
    command = script, *flags, "--data", boxes_file, "--device", "cpu"
    done = run_python(*LAUNCHER, "--nproc-per-node", 2, *command, env={"PYTHONPATH": ROOT})
    assert done.stdout.count(f"status {status}, 0 threads") == 2, done.stdout + done.stderr
