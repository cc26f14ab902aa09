"""Random networks against TFLite Micro or onnxruntime, with random combinations of options.

    python -m tests.codegen.combinations FIRST STOP [--uncompiled]

runs those seeds, and prints each that fails. `--uncompiled` tries only the frontend and the rewriting for streams, in
the reference, which is many times quicker.
"""

import logging
import math
import re
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import tvmicro
from tests.codegen.networks import run_on_the_host
from tests.codegen.random_models import Blocks
from tests.codegen.random_onnx import OnnxBlocks
from tests.frontends.tflite_cases import assert_runs_agree
from tests.frontends.tflite_writer import run_tflm
from tvmicro import kernels, reference
from tvmicro.boards import find_board
from tvmicro.codegen import BudgetError, Estimator
from tvmicro.codegen.estimator import with_layouts
from tvmicro.deploy import build_model
from tvmicro.deploy.arena import Arena
from tvmicro.graph import Layout
from tvmicro.job import streamed
from tvmicro.tuning.records import Record, RecordFile, compiler_of
from tvmicro.tuning.workloads import config_of, task_name

TARGETS = [  # with a board that runs its code
    *[({"cpu": "generic"}, "host")] * 2,
    *[({"cpu": "cortex-m4"}, "qemu_m4"), ({"cpu": "cortex-m55"}, "qemu_m55")] * 2,
    *(({"cpu": cpu}, board) for cpu, board in [("cortex-m3", "qemu_m3"), ("cortex-m85", "qemu_m55")]),
    *(({"cpu": cpu}, board) for cpu, board in [("rv32imc", "qemu_rv32"), ("rv32imc-zve32x", "qemu_rv32v")]),
    *(({"chip": chip}, board) for chip, board in [("rp2040", "qemu_m0"), ("nrf5340", "qemu_m33")]),
    *(({"chip": chip}, board) for chip, board in [("stm32f746", "qemu_m7"), ("mimxrt1052", "qemu_m7")]),
    ({"chip": "stm32l4r5"}, "qemu_m4"),
]
TYPES = ["int8", "int8", "int8", "float32", "int8", "int16", "float32"]
ALWAYS_KEPT = 50_000  # cycles of a slice
MOST_OVER = 1.2
MOST_HOPS = 40


class Combination:
    """All of it follows from the seed."""

    def __init__(self, seed, folder):
        self.draw = draw = OnnxBlocks(seed) if seed % 8 == 7 else Blocks(TYPES[seed % len(TYPES)], seed)
        self.folder, self.axis = folder, draw.time_axis()
        self.content, self.front = draw.network(self.axis), None
        self.model, self.options = self._loaded("network", self.content), {}
        if draw.flip():
            self._add_stream(seed)
        target, board = draw.pick(*TARGETS)
        self.board, self.level = find_board(board), draw.pick("-O2", "-O2", "-O2", "-Os", "-O3")
        self.options |= target | {"optimize": draw.pick("speed", "speed", "ram", "flash")}
        if draw.flip():
            self.options["slice"] = draw.pick(ALWAYS_KEPT, ALWAYS_KEPT, draw.between(2_000, 200_000))
        self.has_records, self.budgets = (
            draw.pick(False, False, True),
            draw.pick([], [], ["ram"], ["flash"], ["ram", "flash"]),
        )

    def __str__(self):
        options = {name: value if name != "front" else "..." for name, value in self.options.items()}
        return f"{self.draw.dtype}, {self.model.inputs[0].shape}, {self.level}, {options}"

    def _loaded(self, name, content):
        (path := self.folder / name).write_bytes(content)
        return tvmicro.load(path)

    def _add_stream(self, seed):
        draw, window = self.draw, self.model.inputs[0]
        length = window.shape[self.axis]
        hop = min(draw.pick(1, 1, 2, 2, 3, 4, 4, 6, 8, draw.between(1, length)), length)
        self.options = {"stream": hop, "stream_axis": self.axis}
        if not draw.between(0, 4):
            self.front = Blocks(draw.dtype, seed)
            self.front_content = self.front.front(window.size // length * hop)
            self.options["front"] = self._loaded("front", self.front_content)

    def _expected(self, runs):
        try:
            return self.draw.oracle(self.content, runs)
        except RuntimeError:  # TFLM lacks a few operators in int16
            assert self.draw.dtype == np.int16
            interpreter = reference.Interpreter(self.model)
            return [interpreter.run(*inputs) for inputs in runs]

    def vectors(self):
        """Each run's inputs, and what the oracle gives for the window that ends with them."""
        window, hop = self.model.inputs[0], self.options.get("stream")
        count = min(window.shape[self.axis] // hop + 4, MOST_HOPS) if hop else 3
        runs = [[sampler() for sampler in self.draw.samplers] for _ in range(count)]
        if not hop:
            return runs, self._expected(runs)
        given = newest = [run[0].take(range(hop), self.axis) for run in runs]
        if self.front:
            given = [self.front.samplers[0]() for _ in runs]
            newest = [made.reshape(newest[0].shape) for (made,) in run_tflm(self.front_content, [[x] for x in given])]
        signal = np.concatenate([np.full(window.shape, window.zero_point, window.dtype), *newest], self.axis)
        starts = range(hop, hop * count + 1, hop)
        windows = [signal.take(range(start, start + window.shape[self.axis]), self.axis) for start in starts]
        given, windows = ([[x, *run[1:]] for x, run in zip(firsts, runs, strict=True)] for firsts in (given, windows))
        return given, self._expected(windows)

    def _compile(self):
        """A budget that is refused gives way to the least that the refusal names, which must then do."""
        named = set()
        while True:
            try:
                return tvmicro.compile(self.model, name="model", **self.options)
            except BudgetError as error:
                kind = re.search("slice|RAM|flash", str(error))[0].lower()
                if kind in named or (kind == "slice" and self.options["slice"] >= ALWAYS_KEPT):
                    raise
                named.add(kind)
                self.options[kind] = int(re.search(r"\d[\d,]*", str(error))[0].replace(",", ""))

    def _write_records(self, program):
        """As if some kernel from each layer's whole search space had been timed, and none other."""
        file, estimator = RecordFile(self.folder / "records.jsonl", must_exist=False), Estimator(program.target)
        source = {"board": self.board.name, "cpu": program.target.cpu, "compiler": compiler_of(self.board)}
        for name, node in {task_name(step.node): step.node for step in program.plan.steps if step.kernel}.items():
            kernel = self.draw.pick(*kernels.candidates(with_layouts(node, Layout(), Layout()), program.target))
            if cost := estimator.cost(with_layouts(node, kernel.reads(), Layout()), kernel):
                trial = {"task": name, "config": config_of(kernel), "kernel_version": kernel.version, "outcome": "ok"}
                file.append(Record(**source, **trial, time=cost.cycles / 1e8, unit="seconds", cycles=cost.cycles))
        self.options["records"] = self.folder / "records.jsonl"

    def program(self):
        program = self._compile()
        if self.has_records:
            self._write_records(program)
        for kind in self.budgets:
            self.options[kind] = round(getattr(program, kind) * self.draw.random.uniform(0.5, 1.3))
        program = self._compile() if self.has_records or self.budgets else program
        assert program.ram <= self.options.get("ram", math.inf)
        assert not program.slices or program.slices.longest <= self.options["slice"]
        return program

    def _on_the_board(self, program, runs):
        """The emulator counts instructions, each of which takes a cycle or more, unless two go at once."""
        board = self.board.changed(cflags=[*self.board.cflags, self.level])
        with tvmicro.connect(build_model(program, board)) as session:
            found = [session.run(*inputs) for inputs in runs]
            (arena := Arena(session, program)).write_inputs(runs[-1])
            if program.slices and self.level == "-O2":
                longest = max(arena.time_slices()) / (2 if program.target.core.pairs else 1)
                assert longest <= MOST_OVER * self.options["slice"], f"a slice took {longest:,}"
            assert session.function("run")(arena.array).stack <= program.plan.stack
            if not self.draw.between(0, 3):
                assert (report := session.check()).passed, str(report.difference)
        return found

    def assert_right(self, is_compiled=True):
        runs, expected = self.vectors()
        if not is_compiled:
            interpreter = reference.Interpreter(streamed(self.model, dict(self.options)))
            found = [interpreter.run(*inputs) for inputs in runs]
        elif self.board.name == "host":
            found = run_on_the_host(self.program(), runs, self.folder)
        else:
            found = self._on_the_board(self.program(), runs)
        # All runs at once, since one run's peak may be all but zero.
        assert_runs_agree(*([list(map(np.stack, zip(*outputs, strict=True)))] for outputs in (found, expected)))


def main(first, stop, *flags):
    logging.disable(logging.WARNING)
    failures = 0
    for seed in range(int(first), int(stop)):
        with tempfile.TemporaryDirectory() as folder:
            combination = None
            try:
                (combination := Combination(seed, Path(folder))).assert_right("--uncompiled" not in flags)
                print(f"seed {seed} is right: {combination}", flush=True)
            except Exception:
                print(f"seed {seed} FAILED: {combination}\n{traceback.format_exc(-6)}", flush=True)
                failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
