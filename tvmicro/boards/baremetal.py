"""Firmware for a Cortex-M or a RISC-V core without an operating system."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from tvmicro.boards.access import Access
from tvmicro.boards.access.qemu import Qemu
from tvmicro.boards.gcc import GccBoard, GccPlatform, build_files
from tvmicro.boards.platform import Application, BuildError, Finding, Footprint, runtime_files
from tvmicro.boards.settings import Settings, Words
from tvmicro.boards.tools import can_include
from tvmicro.errors import UsageError
from tvmicro.resources import render
from tvmicro.targets import Feature

Address = Annotated[int, pydantic.Field(ge=0, lt=2**32)]
# Given two of these, GCC matches none of its C libraries and links its default one, whose Arm code no Cortex-M runs.
_FLOAT_ABI = re.compile(r"-mfloat-abi=\w+|-m(?:soft|hard)-float")


class Uart(Settings):
    driver: Literal["cmsdk", "nrf51", "ns16550"]
    at: Address
    irq: pydantic.NonNegativeInt


class RiscVDevices(Settings):
    clint_at: Address
    plic_at: Address
    finisher_at: Address  # SiFive's test device, which resets the board
    timer_hz: Annotated[int, pydantic.Field(ge=1000, lt=2**32)]


class BareMetalBoard(GccBoard):
    compiler: str = "arm-none-eabi-gcc"
    emulator: Annotated[Words, pydantic.Field(min_length=1)]
    fpu: str | None = None
    ram_at: Address
    flash_at: Address
    vectors_at: Address | None = None  # if not at the start of flash
    clock_hz: Annotated[int, pydantic.Field(ge=1_000_000, lt=2**32)]
    uart: Uart
    riscv: RiscVDevices | None = None  # without them, the core is a Cortex-M


def _library_flags(board: BareMetalBoard) -> list[str]:
    return ["--specs=picolibc.specs"] if board.riscv else []


def _riscv_flags(board: BareMetalBoard) -> list[str]:
    if not (board.riscv and (board.target.has(Feature.RISCV) or not board.target.features)):
        raise UsageError(
            f"{board.name} has `cpu: {board.cpu}`. A board has the key `riscv` if its core is a RISC-V, and only then."
        )
    # The older specification counts the CSR instructions in, and GCC has C libraries for no -march that names them.
    return ["-march=rv32imc", "-misa-spec=2.2", "-mabi=ilp32", *_library_flags(board)]


def _core_flags(board: BareMetalBoard) -> list[str]:
    if board.riscv or board.target.has(Feature.RISCV):
        return _riscv_flags(board)
    if board.target.has(Feature.THUMB):
        flags = [f"-mcpu={board.cpu}", "-mthumb"]
    elif not board.target.features and any(flag.startswith(("-mcpu=", "-march=")) for flag in board.cflags):
        flags = ["-mthumb"]
    else:
        raise UsageError(
            f"{board.name} has `cpu: {board.cpu}`, which names no Cortex-M to build its firmware for. Give its core, "
            "or for portable kernels, `cpu: generic` with the core in `cflags`, such as -mcpu=cortex-m4."
        )
    if not any(map(_FLOAT_ABI.fullmatch, board.cflags)):
        flags.append("-mfloat-abi=hard" if board.fpu else "-mfloat-abi=soft")
    return [*flags, f"-mfpu={board.fpu}"] if board.fpu else flags


class BareMetal(GccPlatform[BareMetalBoard]):
    board_type = BareMetalBoard
    overhead = Footprint(flash=8192, ram=1536)

    def render(self, application: Application, board: BareMetalBoard) -> dict[str, str]:
        port, has_vectors = "riscv" if board.riscv else "cortex_m", board.target.has(Feature.RISCV_VECTOR)
        return {
            **application.files,
            **runtime_files("crt/*.h", "crt/baremetal/*.h", f"crt/baremetal/{port}/*.c"),
            **runtime_files(f"crt/baremetal/uart_{board.uart.driver}.c"),
            "runtime/tvmicro_board.h": render("crt/baremetal/tvmicro_board.h.j2", board=board, has_vectors=has_vectors),
            "link.ld": render("crt/baremetal/link.ld.j2", board=board, stack=board.stack or application.stack),
            **build_files(board, _core_flags(board), ["-nostartfiles", "-Tlink.ld", "-Wl,--gc-sections"]),
        }

    def build(self, folder: Path, board: BareMetalBoard, workspace: Path | None = None) -> Path:
        flags = " ".join(path.read_text("utf-8", "replace") for path in folder.glob("*_flags.txt"))
        if len(abis := sorted(set(_FLOAT_ABI.findall(flags)))) > 1:
            raise BuildError(
                f"the flags for {board.name} have both {' and '.join(abis)}, with which GCC links a C library that no "
                "Cortex-M can run. Keep one, in the board's `cflags` or the project's compile_flags.txt."
            )
        return super().build(folder, board, workspace)

    def access(self, board: BareMetalBoard) -> Access:
        return Qemu()

    def examine(self, board: BareMetalBoard) -> Iterator[Finding]:
        yield from super().examine(board)
        yield can_include(board.compiler, "string.h", *_library_flags(board))


PLATFORM = BareMetal()
