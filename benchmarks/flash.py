"""Compares the estimate of flash with the size of the objects that GCC makes at -O2.

It also gives what linking them takes from newlib and libgcc, which the estimate leaves out.

python benchmarks/flash.py CPU GOAL MODEL...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import tvmicro
from tvmicro.boards import all_boards
from tvmicro.codegen import Program


def sizes_of(*files: Path) -> tuple[int, int]:
    """Flash and RAM."""
    text, data, bss = map(
        int, subprocess.check_output(["arm-none-eabi-size", "-t", *files]).splitlines()[-1].split()[:3]
    )
    return text + data, data + bss


def measured(program: Program) -> tuple[int, int, int]:
    """The objects' flash, and the libraries' flash and RAM."""
    fpus = (getattr(board, "fpu", None) for board in all_boards() if board.cpu == program.target.cpu)
    floats = ["-mfloat-abi=hard"] if any(fpus) else []
    gcc = ["arm-none-eabi-gcc", f"-mcpu={program.target.cpu}", "-mthumb", *floats, "-O2"]
    with tempfile.TemporaryDirectory() as folder:
        program.write(folder)
        subprocess.run([*gcc, "-c", *Path(folder).glob("*.c")], cwd=folder, check=True)
        objects, image = list(Path(folder).glob("*.o")), Path(folder, "image")
        linking = ["-nostartfiles", f"-Wl,--gc-sections,-e,{program.name}_run,-u,{program.name}_init", "-o", image]
        subprocess.run([*gcc, *linking, *objects, "-lm"], check=True)
        (own, _), (linked, ram) = sizes_of(*objects), sizes_of(image)
    return own, linked - own, ram


def main() -> None:
    cpu, goal, *models = sys.argv[1:]
    print("| Model | Constants | Estimated | Built | Error | Libraries | Their RAM |\n|---|--:|--:|--:|--:|--:|--:|")
    for model in models:
        program = tvmicro.compile(tvmicro.load(model), cpu, optimize=goal)
        built, libraries, ram = measured(program)
        sizes = " | ".join(f"{size:,}" for size in (program.constant_bytes, program.flash, built))
        print(
            f"| {Path(model).stem} | {sizes} | {program.flash / built - 1:+.1%} | {libraries:,} | {ram:,} |", flush=True
        )


if __name__ == "__main__":
    main()
