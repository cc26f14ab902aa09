"""Compares the estimate of flash with the size of the objects that GCC makes at -O2.

python benchmarks/flash.py CPU GOAL MODEL...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import tvmicro
from tvmicro.boards import all_boards
from tvmicro.codegen import Program


def measured(program: Program) -> int:
    fpus = (getattr(board, "fpu", None) for board in all_boards() if board.cpu == program.target.cpu)
    floats = ["-mfloat-abi=hard"] if any(fpus) else []
    with tempfile.TemporaryDirectory() as folder:
        program.write(folder)
        flags = [f"-mcpu={program.target.cpu}", "-mthumb", *floats, "-O2", "-c"]
        subprocess.run(["arm-none-eabi-gcc", *flags, *Path(folder).glob("*.c")], cwd=folder, check=True)
        totals = subprocess.check_output(["arm-none-eabi-size", "-t", *Path(folder).glob("*.o")]).splitlines()[-1]
    return int(totals.split()[0])


def main() -> None:
    cpu, goal, *models = sys.argv[1:]
    print("| Model | Constants | Estimated | Built | Error |\n|---|--:|--:|--:|--:|")
    for model in models:
        program = tvmicro.compile(tvmicro.load(model), cpu, optimize=goal)
        built = measured(program)
        sizes = " | ".join(f"{size:,}" for size in (program.constant_bytes, program.flash, built))
        print(f"| {Path(model).stem} | {sizes} | {program.flash / built - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
