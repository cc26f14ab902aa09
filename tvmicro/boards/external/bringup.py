"""Tries a new port step by step, and stops at the first that fails."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from tvmicro.boards.access import Route
from tvmicro.boards.board import Board
from tvmicro.boards.connection import launch, start_session
from tvmicro.boards.firmware import build_firmware, room
from tvmicro.boards.platform import Finding
from tvmicro.errors import Error
from tvmicro.module import Function, Module, Parameter
from tvmicro.resources import TEMPLATES
from tvmicro.rpc import DeviceError, Session
from tvmicro.targets import Feature

_ECHOED = 1024
_TOLERANCE = 0.05
_SPIN_SECONDS, _SPIN_ROUNDS, _LONGEST_SECONDS = 1.0, 1_000_000, 20
_CLOCK_ADVICE = "Check `ticks_per_second`, and that `ticks` counts up through all 32 bits."


def _module() -> Module:
    spin = Function("spin", "tvmicro_spin", (Parameter("rounds", np.dtype(np.int32), None),), 64)
    return Module({"tvmicro_spin.c": (TEMPLATES / "port" / "tvmicro_spin.c").read_text("utf-8")}, (spin,))


def _echo(session: Session) -> str:
    sent = np.arange(min(_ECHOED, session.free_memory // 2)).astype(np.uint8)
    if not sent.size:
        raise DeviceError("the board answers, but has no memory for arrays. Give tvmicro_begin some.")
    if not np.array_equal(session.array(sent).numpy(), sent):
        raise DeviceError("an array came back changed. Give tvmicro_begin memory that nothing else uses.")
    return f"{sent.size:,} bytes came back whole"


def _timed(session: Session, rounds: int) -> tuple[float, float]:
    """The seconds of a loop, by the board's clock and by this computer's."""
    start = time.monotonic()
    seconds = session.function("spin", _LONGEST_SECONDS)(rounds).time
    return seconds, time.monotonic() - start


def _real_clock(session: Session) -> str:
    """The delays of the link only add to this computer's time, so the best of a few tries counts."""
    rounds, delay = 1000, min(_timed(session, 1)[1] for _ in range(3))
    while rounds < 2**29 and _timed(session, rounds)[1] < delay + _SPIN_SECONDS / 2:
        rounds *= 4
    for _ in range(3):
        board, computer = _timed(session, rounds)
        detail = f"it counted {board:.3f} s in {computer - delay:.3f} s of this computer's"
        if abs(board / (computer - delay) - 1) < _TOLERANCE:
            return detail
    raise DeviceError(f"{detail}. {_CLOCK_ADVICE}")


def _emulated_clock(session: Session, board: Board) -> str:
    """An emulator's clock counts instructions, of which the loop has two in Thumb, and elsewhere a few."""
    counted = session.function("spin")(_SPIN_ROUNDS).time / _SPIN_ROUNDS
    least, most = (2, 2) if board.target.has(Feature.THUMB) else (2, 20)
    detail = f"it counted {counted:.2f} instructions for each round of a loop that has {least}"
    if not least * (1 - _TOLERANCE) < counted < most * (1 + _TOLERANCE):
        raise DeviceError(f"{detail}. {_CLOCK_ADVICE}")
    return detail if least == most else f"{detail} or more"


def _memory(session: Session, board: Board) -> str:
    free, assumed = session.free_memory, room(board).ram
    advice = f", and plans assume up to {assumed:,}. Give tvmicro_begin more, or lower `ram`" if free < assumed else ""
    return f"{free:,} bytes for arrays{advice}"


def _steps(board: Board, route: Route) -> Generator[str]:
    firmware = build_firmware(_module(), board)
    yield f"made {firmware.path.stat().st_size:,} bytes"
    with closing(launch(firmware, route)) as link:
        yield f"the link is {link.name}"
        session = start_session(link, firmware)
        yield _echo(session)
        yield _emulated_clock(session, board) if board.emulated else _real_clock(session)
        yield _memory(session, board)


def try_port(board: Board, route: Route) -> Iterator[Finding]:
    with closing(_steps(board, route)) as steps:
        for name in "build", "flash", "echo", "clock", "memory":
            try:
                yield Finding(f"{board.name}: {name}", True, next(steps))
            except Error as error:
                yield Finding(f"{board.name}: {name}", False, str(error))
                return
