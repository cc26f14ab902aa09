"""Prints how many trials each tuner needs to come within 2% of the best candidate, for docs/internals/tuner.md.

    python benchmarks/convergence.py RECORDS

Every candidate is measured once, into the file RECORDS. The tuners are then replayed on those times.
"""

import itertools
import math
import statistics
import sys
from pathlib import Path

import numpy as np

import tvmicro
from tvmicro import kernels
from tvmicro.graph import Builder, Graph, Layout
from tvmicro.tuning.records import Record, RecordFile, config_key
from tvmicro.tuning.tuners import TUNERS
from tvmicro.tuning.workloads import config_of, task_name

SEEDS, BATCH, CLOSE = 25, 4, 1.02


def convolution(dtype: str, side: int, depth: int, channels: int, window: int) -> Graph:
    net, scale = Builder("layer"), {"scale": 0.05} if dtype == "int8" else {}
    weights = np.random.default_rng(0).normal(0, 0.05, (channels, window, window, depth))
    return net.build(net.conv(net.input((1, side, side, depth), dtype, **scale), weights, **scale))


LAYERS = [
    ("int8 3×3, 12×12×16 to 16", "qemu_m4", convolution("int8", 12, 16, 16, 3)),
    ("float32 5×5, 16×16×3 to 8", "qemu_m7", convolution("float32", 16, 3, 8, 5)),
    ("float32 1×1, 14×14×64 to 64", "host", convolution("float32", 14, 64, 64, 1)),
]


def trials_needed(tuner_name: str, space: list[Record], seed: int) -> int:
    times = [record.time or math.inf for record in space]
    estimates = [record.cycles or 1 for record in space]
    tuner = TUNERS[tuner_name]([record.config for record in space], estimates, np.random.default_rng(seed))
    tried: dict[int, float] = {}
    while True:
        for index in list(itertools.islice(tuner.propose(tried), BATCH)):
            tried[index] = times[index]
            if times[index] <= CLOSE * min(times):
                return len(tried)


def main(path: Path) -> None:
    print(f"| layer | board | candidates | within 2% | untuned | {' | '.join(f'`{name}`' for name in TUNERS)} |")
    print("|---|---|" + "--:|" * (3 + len(TUNERS)))
    for label, board, graph in LAYERS:
        result = tvmicro.tune(graph, board, records=path, tuner="grid", trials=10_000, patience=0)
        (step,) = result.program.plan.steps
        lines = RecordFile(path).lines
        records = {r.key: r for r in lines if isinstance(r, Record) and r.task == task_name(step.node)}
        offered = (k for k in kernels.candidates(step.node, result.program.target) if k.reads().is_plain)
        space = [records[config_key(config_of(kernel, Layout()))] for kernel in offered]
        times = [record.time for record in records.values() if record.time]
        needs = ([trials_needed(name, space, seed) for seed in range(SEEDS)] for name in TUNERS)
        cells = [len(space), sum(time <= CLOSE * min(times) for time in times), f"+{times[0] / min(times) - 1:.0%}"]
        cells += [f"{statistics.median(need):.0f} ({max(need)})" for need in needs]
        print(f"| {label} | `{board}` | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
