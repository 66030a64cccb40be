"""What the tests of labelling a folder and a video share."""

import json

KILLED = """
import os, signal, sys
from paml.cli import main
from paml.core.journal import AppendLog

append, calls = AppendLog.append, []

def append_then_die(log, entries):
    append(log, entries)
    if len(calls) == 1:
        os.truncate(log.own_part, log.own_part.stat().st_size - 9)
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(entries)

AppendLog.append = append_then_die
main(sys.argv[1:])
"""


def rows_of(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
