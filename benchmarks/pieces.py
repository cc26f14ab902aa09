"""Counts the instructions of a whole run in an emulator, and of the same model in hops or in slices.

python benchmarks/pieces.py BOARD stream=2 MODEL...
python benchmarks/pieces.py BOARD slice=100000 MODEL...
"""

import sys
from pathlib import Path

import tvmicro
from tvmicro.boards import find_board
from tvmicro.deploy import Profile
from tvmicro.graph import Graph


def measured(model: Graph, board: str, **options: int) -> Profile:
    with tvmicro.connect(tvmicro.build(model, board, cpu=find_board(board).cpu, **options)) as session:
        return session.profile()


def main() -> None:
    board, option, *paths = sys.argv[1:]
    name, _, value = option.partition("=")
    print(f"| Model | Whole | With {option} | Ratio | Slices | Longest |\n|---|--:|--:|--:|--:|--:|")
    for path in paths:
        model = tvmicro.load(path)
        whole, cut = measured(model, board), measured(model, board, **{name: int(value)})
        slices = f"{len(cut.slices):,} | {max(cut.slices):,.0f}" if cut.slices else "|"
        print(
            f"| {Path(path).stem} | {whole.total:,.0f} | {cut.total:,.0f} | {cut.total / whole.total:.3f} | {slices} |"
        )


if __name__ == "__main__":
    main()
