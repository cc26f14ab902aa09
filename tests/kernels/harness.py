"""Runs kernels, each on its own node, and compares them with the reference."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.kernels import cases
from tvmicro import reference
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.codegen.bench import GUARD, Bench
from tvmicro.codegen.estimator import with_layouts
from tvmicro.codegen.plan import DRIVER_STACK
from tvmicro.codegen.steps import Step
from tvmicro.files import write_files
from tvmicro.graph import Layout

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def step_for(node, kernel, target, writes=None):
    """With activations of its own, so that one node can stand on a bench many times."""
    inputs = tuple(tensor if tensor.is_constant else replace(tensor) for tensor in node.inputs)
    node = replace(node, inputs=inputs, outputs=tuple(map(replace, node.outputs)))
    node = with_layouts(node, kernel.reads(), writes or Layout())
    return Step(node, kernel, kernel.cost(node, target))


def _on_host(bench, jobs, flags):
    script = b""
    for index, arena, calls in jobs:
        places = [(place.start, place.stop) for place in bench.readable(index)]
        script += np.int32(len(arena)).tobytes() + arena.tobytes()
        script += b"".join(np.int32([len(rows), *np.ravel(rows)]).tobytes() for rows in (places, calls))
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), bench.module.files)
        sources = [*bench.module.files, Path(__file__).with_name("host_runner.c")]
        subprocess.run(["cc", *STRICT, *SANITIZED, *flags, *sources, "-lm", "-o", "run"], cwd=folder, check=True)
        done = subprocess.run(["./run"], cwd=folder, input=script, stdout=subprocess.PIPE, check=True, timeout=600)
    return np.split(np.frombuffer(done.stdout, np.uint8), np.cumsum([len(arena) for _, arena, _ in jobs])[:-1])


def _on_board(bench, jobs, board, flags):
    board = board.changed(cflags=[*board.cflags, *STRICT, *flags])
    with open_session(build_firmware(bench.module, board)) as session:
        memory, run_step = session.zeros(bench.size, np.uint8), session.function("run_step")
        for index, arena, calls in jobs:
            memory.fill_bytes(GUARD, 0, len(arena))  # an emulated UART is slow
            memory.write(arena[: np.flatnonzero(arena != GUARD).max(initial=0) + 1], 0)
            depth = max(run_step(memory, *call).stack for call in calls)
            if board.cpu.startswith(("cortex-m", "rv32")):
                assert depth <= bench.steps[index].cost.stack + DRIVER_STACK, f"{bench.steps[index].kernel}: stack"
            yield memory.read(0, len(arena))
        session.device.link.note(session.device.link.transport.diagnostics())
        # Oclgrind's reports, less Clang's count of warnings and QEMU's own.
        reports = [line for line in session.log if not (line.endswith(" generated.") or line.startswith("qemu-"))]
        assert not reports, "\n".join(reports)


def _stray_writes(writable, before, after):
    changed = before != after
    for place in writable:
        changed[place] = False
    return int(changed.sum())


def _near_peak(got, want, where):
    allowed = 1e-4 * np.abs(want).max() if want.dtype.kind == "f" else 0
    np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=allowed, err_msg=where)


def check_steps(steps, board, rng, inputs=None, flags=(), compare=_near_peak):
    """On `host` this runs under sanitizers. `inputs` has each step's activations; the default is random ones."""
    bench = Bench(steps, board.target, scatter=rng)
    inputs = inputs or [[cases.values(rng, tensor) for tensor in step.node.activations] for step in steps]
    jobs = [
        (index, bench.before(index, activations), bench.calls(index, cases.pick(rng, [None, None, 1, 2, 3, 4])))
        for index, activations in enumerate(inputs)
    ]
    results = _on_board(bench, jobs, board, flags) if board.name != "host" else _on_host(bench, jobs, flags)
    for (index, before, calls), after in zip(jobs, list(results), strict=True):
        node, given = steps[index].node, iter(inputs[index])
        where = f"{steps[index].kernel} on {node.op}, {node.inputs[0]}, {node.output}, {node.output.layout}, {calls[0]}"
        assert not _stray_writes(bench.writable(index), before, after), f"wrote outside its buffers: {where}"
        expected = reference.evaluate(node, [t.value if t.is_constant else next(given) for t in node.inputs])
        for got, want in zip(bench.outputs(index, after), expected, strict=True):
            compare(got, want, where)
