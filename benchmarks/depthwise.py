"""Verifies every candidate for a 3×3 depthwise layer on 14×14×576, with stride 2 and padding 1, on some boards.

python benchmarks/depthwise.py [BOARD...]
"""

import sys
from collections import Counter

import numpy as np

import tvmicro
from tvmicro import boards, kernels
from tvmicro.graph import Builder, Layout
from tvmicro.tuning.lab import Lab
from tvmicro.tuning.layers import LayerTask
from tvmicro.tuning.records import Record
from tvmicro.tuning.stations import Station

BOARDS, DTYPES = ["host", "qemu_m7", "linux_aarch64"], ["int8", "float32"]
LAYOUTS = [Layout(), Layout(planar=True), Layout(wide=True)]


def verify(board_name: str, dtype: str, sample: int | None = None, seed: int = 0) -> list[Record]:
    """Each kernel with each layout that it can write, or a sample of those."""
    board, rng, net = boards.find_board(board_name), np.random.default_rng(seed), Builder("depthwise")
    scale = {"scale": 0.05, "zero_point": -7} if dtype == "int8" else {}
    image, weights = net.input((1, 14, 14, 576), dtype, **scale), rng.normal(0, 0.2, (1, 3, 3, 576))
    graph = net.build(net.depthwise(image, weights, rng.normal(size=576), stride=2, padding=1, **scale))
    (step,) = tvmicro.compile(graph, board=board).plan.steps
    task = LayerTask(step, board.target, trace=dict, is_fed=True)
    pairs = [(k, layout) for k in kernels.candidates(step.node, board.target) for layout in LAYOUTS if k.writes(layout)]
    records: list[Record] = []
    lab = Lab([Station(board)], lambda candidate, record: records.append(record))
    lab.measure([task.candidate(*pairs[index]) for index in sorted(rng.permutation(len(pairs))[:sample])])
    return records


def main(names: list[str]) -> int:
    failures = []
    for name in names:
        for dtype in DTYPES:
            records = verify(name, dtype)
            print(name, dtype, dict(Counter(record.outcome for record in records)), flush=True)
            failures += [f"{name} {r.config}: {r.cause}" for r in records if r.outcome != "ok"]
    print(*failures, sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or BOARDS))
