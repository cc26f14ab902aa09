"""Runs the probes of `tvmicro calibrate` on modelled chips, and prints the figures that they recover.

    python benchmarks/calibration.py CHIP [NAME=NUMBER...]

It needs the yardstick chipcycles in ../shared/tools. CHIP and the changes are as for its --chip and --set.
"""

import importlib.machinery
import struct
import subprocess
import sys
import tempfile
import types
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tvmicro.boards.calibration.inference import Inference
from tvmicro.boards.calibration.probes import REACH, Probe, Turns, probe_module

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "tools"
MARK = b"the arguments, to be filled in"
# The yardstick times the first call of a function, with empty caches.
MAIN = f"""
#include <stdint.h>
void probe_walk(int32_t, int32_t, int32_t, int32_t, int32_t, int32_t), probe_turns(int32_t, int32_t, int32_t);
const union {{ char mark[32]; int32_t n[7]; }} a __attribute__((weak)) = {{"{MARK.decode()}"}};
__attribute__((noinline)) void probe(void)
{{
    a.n[0] ? probe_turns(a.n[1], a.n[2], a.n[3]) : probe_walk(a.n[1], a.n[2], a.n[3], a.n[4], a.n[5], a.n[6]);
}}
void reset(void) {{ for (;;) probe(); }}
extern char stack_top[];
__attribute__((section(".vectors"), used)) static void *const vectors[] = {{stack_top, reset}};
"""


def main(name: str, changes: list[str], folder: Path) -> None:
    yardstick = types.ModuleType("chipcycles")
    yardstick.__file__ = str(TOOLS / "chipcycles")
    importlib.machinery.SourceFileLoader("chipcycles", yardstick.__file__).exec_module(yardstick)
    chip, elf = yardstick.configure(name, changes), folder / "probes.elf"
    for file, text in {**probe_module(REACH).files, "main.c": MAIN}.items():
        (folder / file).write_text(text)
    memory = [f"-Wl,--defsym={place}" for place in ("CODE_AT=0x400", "RAM_AT=0x20000000", "RAM_SIZE=0x10000")]
    flags = [f"-mcpu={chip['cpu']}", "-mthumb", "-O2", "-nostartfiles", "-T", TOOLS / "harness.ld", *memory]
    subprocess.run(["arm-none-eabi-gcc", *flags, "probes.c", "main.c", "-o", elf], cwd=folder, check=True)
    with elf.open("rb") as stream:
        code, symbols = (ELFFile(stream).get_section_by_name(section) for section in (".text", ".symtab"))
        chip |= {"flash_start": code["sh_addr"], "flash_end": code["sh_addr"] + code["sh_size"]}
        chip["entry"] = symbols.get_symbol_by_name("probe")[0]["st_value"] & ~1
    image, instructions = elf.read_bytes(), yardstick.disassemble(elf, chip["cpu"])

    def measure(probe: Probe, rounds: int) -> float:
        arguments = struct.pack(f"<{len(probe) + 2}i", isinstance(probe, Turns), rounds, *probe)
        elf.write_bytes(image.replace(MARK, arguments.ljust(len(MARK))))
        return yardstick.by_cause(yardstick.simulate(elf, instructions, chip))["cycles"]

    inference = Inference(measure, REACH, 2 if chip["cpu"].startswith("cortex-m0") else 4)
    print(name, *changes, inference.figures(), f"{inference.instruction_time():.2f} cycles an instruction")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch))
