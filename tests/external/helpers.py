import os
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np

import tvmicro
from tests.conftest import DIGITS
from tests.tuning.helpers import trials
from tvmicro import te
from tvmicro.boards import find_board
from tvmicro.boards.local_farm import LocalFarm

BYTES = te.placeholder((4,), "int8")
FUNCTIONS = {
    "put": te.CFunction("void put(int8_t *x, int32_t i) { x[i] = 7; }", [BYTES, int]),
    "trap": te.CFunction("void trap(void) {\n__builtin_trap();\n}", []),
    "stall": te.CFunction('void stall(void) {\nfor (;;) __asm__ volatile("");\n}', []),
    "deep": te.CFunction("void deep(void) { volatile char x[500]; x[0] = 1; (void)x[0]; }", []),
}


def works(session):
    array = session.zeros(4, "int8")
    session.function("put")(array, 1)
    data = np.arange(1500).astype(np.uint8)
    return array.numpy().tolist() == [0, 7, 0, 0] and np.array_equal(session.array(data).numpy(), data)


def each_once(records):
    """The outcomes, of trials that all differ."""
    found = trials(records)
    assert len({(trial["task"], str(trial["config"])) for trial in found}) == len(found)
    return [trial["outcome"] for trial in found]


def checks_and_tunes(board, records, **route):
    model = tvmicro.load(DIGITS)
    with tvmicro.connect(tvmicro.build(model, board), **route) as session:
        assert session.check().passed
    result = tvmicro.tune(model, board, records=records, trials=20, **route)
    assert each_once(records) == ["ok"] * 20
    assert result.measured > 10_000


def started(monkeypatch, count):
    running = LocalFarm([find_board("qemu_m4")] * count)
    monkeypatch.setenv("LG_COORDINATOR", running.address)
    return closing(running)


@contextmanager
def linux_place(name, monkeypatch, folder):
    """Its ssh is a script that runs the command here. Gives the file that lists the script's options."""
    (folder / "ssh").write_text('#!/bin/sh\necho "$1 $2 $3 $4 $5" >>"$0.calls"\nshift 5\nexec sh -c "$1"\n')
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    with started(monkeypatch, 0) as running:
        running.export(name, {"NetworkService": {"address": "127.0.0.1", "username": name, "port": 2222}})
        for words in ["create"], ["add-match", f"{name}/*/*"]:
            subprocess.run([sys.executable, "-m", "labgrid.remote.client", "-p", name, *words], check=True)
        yield folder / "ssh.calls"
