"""What builds firmware. A board's `platform` key names a module of this package that has a `PLATFORM`."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tvmicro.boards.board import Board
from tvmicro.boards.settings import unknown
from tvmicro.errors import Error, UsageError
from tvmicro.resources import TEMPLATES

if TYPE_CHECKING:
    from tvmicro.boards.access import Access, Route

_PLATFORMS = ("posix", "gpu", "baremetal", "zephyr", "external")
B = TypeVar("B", bound=Board)


class BuildError(Error):
    """Firmware could not be built."""


class DiskFullError(BuildError):
    """A build ran out of room for its files, which says nothing of its sources."""


class TooLargeError(BuildError):
    """Firmware needs more of a memory, "flash" or "RAM", than its board has."""

    def __init__(self, board: str, memory: str, needed: int, available: int) -> None:
        self.memory, self.needed, self.available = memory, needed, available
        super().__init__(
            f"the firmware needs {needed:,} bytes of {memory}, and {board} has {available:,}. "
            f"Try `--optimize {memory.lower()}`, a smaller model or a larger board."
        )


@dataclass(frozen=True)
class Application:
    """C that defines the application's half of tvmicro_port.h, and the bytes of stack that it needs.

    Files are named from the project's root, under src/ or runtime/. Both folders are on the include path.
    """

    files: Mapping[str, str]
    stack: int
    binaries: Mapping[str, bytes] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Firmware:
    """A built project. `path` is the ELF image; `build_id` is known if the firmware is an RPC server."""

    board: Board
    folder: Path
    path: Path
    build_id: str | None = None
    symbols: Mapping[str, str] = field(default_factory=dict)  # the C name of each served function


@dataclass(frozen=True)
class Footprint:
    flash: int
    ram: int


@dataclass(frozen=True)
class Finding:
    """One thing that a board needs from this machine: what was found, or how to get it."""

    name: str
    ok: bool
    detail: str


class Platform(ABC, Generic[B]):
    board_type: type[B]
    overhead: Footprint  # at most what the port and the server take, without frame buffers and the application's stack
    is_cached = True  # or else a build reads sources that tvmicro does not know, and is run each time

    @abstractmethod
    def render(self, application: Application, board: B) -> dict[str, str]:
        """Every file of a project, the application's and tvmicro_port.h included."""

    @abstractmethod
    def toolchain(self, board: B) -> str:
        """Text that changes whenever the same project would build differently."""

    @abstractmethod
    def build(self, folder: Path, board: B, workspace: Path | None = None) -> Path:
        """Build a project, and return its ELF image, which is under folder/build.

        Cached builds get a `workspace` for whatever speeds up the next one. Other processes share it.
        """

    @abstractmethod
    def examine(self, board: B) -> Iterator[Finding]:
        """Look for what a build needs."""

    def inquire(self, board: B, route: "Route") -> Iterator[Finding]:
        """Ask the board itself, once nothing is missing here."""
        return iter(())

    @abstractmethod
    def access(self, board: B) -> "Access":
        """The way to a board of this platform that is here, and not in a farm."""


def find_platform(name: str) -> Platform[Any]:
    if name not in _PLATFORMS:
        raise UsageError(unknown("platform", name, _PLATFORMS))
    platform: Platform[Any] = importlib.import_module(f"{__package__}.{name}").PLATFORM
    return platform


def runtime_files(*patterns: str) -> dict[str, str]:
    """Files of templates/, as a project holds them."""
    paths = (path for pattern in patterns for path in sorted(TEMPLATES.glob(pattern)))
    return {f"runtime/{path.name}": path.read_text(encoding="utf-8") for path in paths}
