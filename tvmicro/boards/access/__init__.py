"""Ways to reach a board: each module here puts built firmware on it, and opens its link."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from tvmicro.boards.board import Board
from tvmicro.boards.platform import Finding, Firmware
from tvmicro.errors import UsageError
from tvmicro.rpc.transport import Transport


@dataclass(frozen=True)
class Place:
    """A place of a board farm that is held: its serial port's URL, its GDB server, and its ssh command."""

    name: str
    serial: str | None = None
    gdb: str | None = None
    ssh: Sequence[str] = ()

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Route:
    """Which of several boards is meant, where it is not found by itself.

    A `place` that is still a name or tags is held for one session, after a `wait` of at most so many seconds.
    """

    port: str | None = None
    probe_serial: str | None = None
    place: Place | str | None = None
    wait: float = 0

    def __post_init__(self) -> None:
        if self.place and (self.port or self.probe_serial):
            raise UsageError("a place has its own port and probe. Leave those out.")


ANY = Route()


@dataclass(frozen=True)
class Debugger:
    """The command that starts GDB, the descriptors that it inherits, and the port that a session can attach to."""

    command: tuple[str, ...]
    port: str | None
    descriptors: tuple[int, ...] = ()


class Access(ABC):
    @abstractmethod
    def launch(self, firmware: Firmware, route: Route) -> Transport:
        """Flash or start the firmware, and open its link."""

    def debug(self, firmware: Firmware, route: Route) -> AbstractContextManager[Debugger]:
        """Keep the firmware ready for GDB."""
        raise UsageError(f"tvmicro has no debugger for {firmware.board.name}. Start your own on {firmware.path}.")

    @abstractmethod
    def examine(self, board: Board) -> Iterator[Finding]:
        """Look for what this way needs of this computer."""
