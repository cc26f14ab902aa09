"""Finds a chip's flash and caches by timing small probes on a board."""

from collections.abc import Callable
from functools import cache

from tvmicro.boards.access import Route
from tvmicro.boards.board import Board
from tvmicro.boards.calibration.inference import Inference
from tvmicro.boards.calibration.probes import REACH, Probe, function_of, probe_module
from tvmicro.boards.chips import ChipSettings
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware, room
from tvmicro.errors import UsageError
from tvmicro.rpc import Session
from tvmicro.targets import Feature

_LOOPS = 2048  # bytes of flash for the probes themselves
_LEAST_REACH = REACH // 32
_READINGS = 3
_CYCLES_PER_INSTRUCTION = 0.45, 1.3  # that a cached run of additions may take, on one core or another


def reach_on(board: Board) -> int:
    reach = REACH
    while reach > _LEAST_REACH and 2 * reach + _LOOPS > room(board).flash:
        reach //= 2
    return reach


def timer(session: Session) -> Callable[[Probe, int], float]:
    """Of a call, in the session's unit. An interrupt only ever adds time."""

    @cache
    def time(probe: Probe, rounds: int) -> float:
        evaluate = session.time_evaluator(function_of(type(probe)).name, repeat=_READINGS)
        return min(evaluate(rounds, *map(int, probe)).results)

    return time


def _clock(board: Board, ticks_per_second: int, instruction_seconds: float) -> float:
    """In MHz: the timer's or the chip's, if instructions run at about that rate."""
    low, high = _CYCLES_PER_INSTRUCTION
    for mhz in (ticks_per_second / 1e6, board.target.chip.mhz if board.chip else 0):
        if low <= instruction_seconds * mhz * 1e6 <= high:
            return mhz
    raise UsageError(
        f"{board.name}'s timer does not count the core's cycles, and an instruction takes "
        f"{instruction_seconds * 1e9:.3g} ns. Give the core's clock as --mhz."
    )


def calibrate(board: Board, route: Route, name: str, mhz: float | None = None) -> ChipSettings:
    if not (board.target.has(Feature.THUMB) or board.target.has(Feature.RISCV)):
        raise UsageError(f"{board.name} is no microcontroller, and the probes are for those. Use `tvmicro tune` on it.")
    if board.emulated:
        raise UsageError(
            f"{board.name} is an emulator, whose clock shows no waits and no caches, so there is nothing to find. "
            "Calibrate on a physical board, or copy the figures from the chip's manual as docs/chips.md shows."
        )
    known = {"itcm": board.chip.itcm, "dtcm": board.chip.dtcm} if board.chip else {}
    entry = {"name": name, "cpu": board.cpu, **known}
    ChipSettings.parse(entry | {"mhz": 1 if mhz is None else mhz}, "the new chip")  # before anything is flashed
    reach = reach_on(board)
    with open_session(build_firmware(probe_module(reach), board), route) as session:
        time = timer(session)
        clock = mhz or _clock(board, session.device.clock.ticks_per_second, Inference(time, reach).instruction_time())
        wide = 4 if board.target.has(Feature.THUMB2) or board.target.has(Feature.RISCV) else 2
        figures = Inference(lambda probe, rounds: time(probe, rounds) * clock * 1e6, reach, wide).figures()
    return ChipSettings.parse(entry | {"mhz": clock} | figures, "the new chip")
