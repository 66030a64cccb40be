"""The training script as real processes: launched, multiplied and killed."""

import os
import random
import signal
import subprocess
import sys
import textwrap
import time

from safetensors.torch import load_file
from torch.testing import assert_close

from support import ROOT, free_port, run_python

TWO_PROCESSES = ("-m", "torch.distributed.run", "--nproc_per_node", 2, "--master_addr", "127.0.0.1")
ON_CPU = {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": 1}

# The script, followed by a dump of each process's own bank.
DUMPING_BANKS = """
    import os, sys, train_accelerate
    from safetensors.torch import save_file

    report = train_accelerate.Run.report

    def dump(run):
        bank = run.task.model.inheritance.bank.state_dict()
        save_file(bank, run.folder.path / f"bank-{os.environ['RANK']}")
        report(run)

    train_accelerate.Run.report = dump
    sys.exit(train_accelerate.main())
"""
# Imports once, then forks a run for each line that it reads, and prints its pid and its status.
FORKING = """
    import os, sys, train_accelerate
    from transformers import BertModel, BertTokenizer, ViTModel

    for _ in sys.stdin:
        if not (pid := os.fork()):
            os.dup2(2, 1)
            os._exit(train_accelerate.main())
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


def weights(folder):
    return [load_file(folder / f"{name}.safetensors") for name in ("checkpoint", "model")]


def test_two_processes_equal_one(tiny_folder, boxes_file, tmp_path):
    flags = ["--data", boxes_file, "--init", tiny_folder, "--max-steps", 6, "--batch-size", 7]
    flags += ["--gradient-accumulation-steps", 2]
    launch = ("-m", "accelerate.commands.launch", "--cpu", "--num_processes", 1)
    one = run_python(*launch, "train_accelerate.py", *flags, "--output", tmp_path / "1", env=ON_CPU)
    (tmp_path / "script.py").write_text(textwrap.dedent(DUMPING_BANKS))
    two = run_python(
        *(*TWO_PROCESSES, "--master_port", free_port(), tmp_path / "script.py"),
        *(*flags, "--output", tmp_path / "2"),
        env={**ON_CPU, "PYTHONPATH": ROOT},
    )
    assert "on 1 cpu process" in one.stderr and "on 2 cpu process" in two.stderr
    assert_close(weights(tmp_path / "2"), weights(tmp_path / "1"), atol=1e-4, rtol=1e-3)
    assert_close(*(load_file(tmp_path / "2" / f"bank-{rank}") for rank in (0, 1)), atol=0, rtol=0)
    results = [line for line in one.stdout.splitlines() if "Acc@" in line or "phrases" in line]
    assert len(results) == 3 and all(two.stdout.count(line) == 1 for line in results)


def test_ten_kills_and_resumes_end_with_the_unbroken_runs_weights(
    tiny_folder, boxes_file, tmp_path
):
    flags = ["--data", boxes_file, "--init", tiny_folder, "--max-steps", 80, "--save-every", 2]
    flags += ["--validations", 8, "--set", "attention_dropout=0.1", "--resume"]

    folder, rng, while_saving = tmp_path / "run", random.Random(0), 0
    command = [sys.executable, "-c", textwrap.dedent(FORKING), *flags, "--output", folder]
    environment = {**os.environ, **{name: str(value) for name, value in ON_CPU.items()}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), cwd=ROOT, env=environment, **pipes) as server:

        def start():
            print(file=server.stdin, flush=True)
            return int(server.stdout.readline())

        def partials():
            return set(folder.glob(".partial-*"))

        for kill in range(10):
            old, pid, deadline = partials(), start(), time.monotonic() + 120
            for _ in range(rng.randint(1, 3)):  # wait for some saves to begin
                while not (new := partials() - old):
                    assert time.monotonic() < deadline
                    time.sleep(0.0002)
                old |= new
            time.sleep(rng.uniform(0, 0.1) if kill % 2 else 0)
            os.kill(pid, signal.SIGKILL)
            assert int(server.stdout.readline()) == -signal.SIGKILL
            while_saving += bool(partials() & new)
        start()
        assert int(server.stdout.readline()) == 0
        assert while_saving and not partials()

        resumed = folder.rename(tmp_path / "resumed")
        start()  # an unbroken run
        assert int(server.stdout.readline()) == 0
    assert_close(weights(resumed), weights(folder), atol=0, rtol=0)
