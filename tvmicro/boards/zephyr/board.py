"""The keys that a Zephyr board adds in boards.yaml."""

import difflib
import re
from typing import Annotated, Self

import pydantic

from tvmicro.boards.access.command import FlashableBoard
from tvmicro.boards.settings import Name, Size, Words, unknown
from tvmicro.boards.zephyr.runners import RUNNERS

MAIN_RAM = "main"


def _settings(value: object) -> object:
    """Kconfig lines, as a list or as the text of a .conf file."""
    lines = value.splitlines() if isinstance(value, str) else value
    if not isinstance(lines, list | tuple):
        raise ValueError("expected lines such as CONFIG_LOG=y")
    settings = []
    for line in filter(None, (str(line).strip() for line in lines)):
        if match := re.fullmatch(r"(?:CONFIG_)?(\w+)\s*=\s*(.+)", line):
            settings.append(f"CONFIG_{match[1]}={match[2]}")
        elif match := re.fullmatch(r"# (CONFIG_\w+) is not set", line):
            settings.append(f"{match[1]}=n")
        elif not line.startswith("#"):
            raise ValueError(f"{line!r} is not a line such as CONFIG_LOG=y")
    return settings


def _runner(name: str) -> str:
    """Only the build knows all of west's runners, so only a near miss is refused here."""
    if name not in RUNNERS and difflib.get_close_matches(name, RUNNERS, cutoff=0.9):
        raise ValueError(unknown("runner", name, RUNNERS))
    return name


def _runners(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_runner(name.lower().strip(",")) for name in names)


Kconfig = Annotated[tuple[str, ...], pydantic.BeforeValidator(_settings)]
Label = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, pattern=r"^\s*[A-Za-z_][0-9A-Za-z_]*\s*$")]
Runners = Annotated[Words, pydantic.AfterValidator(_runners)]


class ZephyrBoard(FlashableBoard):
    """What the board needs for its full speed is kept apart from `kconfig` and `overlay`, so that users only add."""

    zephyr_board: Name
    zephyr3_board: Name | None = None  # its name before Zephyr 3.7
    uart: Label
    memories: dict[Label, Size] = pydantic.Field(default_factory=dict)  # devicetree labels, fastest first
    itcm: Size | None = None  # of the devicetree's `itcm`, if kernels may run there
    selects: tuple[Label, ...] = ()  # Kconfig symbols that have no prompt
    board_kconfig: Kconfig = ()
    board_overlay: str = ""
    kconfig: Kconfig = ()
    overlay: str = ""
    console: bool = False
    west: Words = ()
    runners: Runners = ()
    runner_options: Words = ()
    debug_runners: Runners = ()
    serial_port: int = 0  # which of the probe's ports; -1 is the last

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if self.memories and (MAIN_RAM not in self.memories or len(self.memories) > 4):
            raise ValueError(f"memories: give at most four, one of them `{MAIN_RAM}`")
        if not (self.runners or self.emulator or self.flash_command or self.pyocd_target):
            raise ValueError(f"runners: name those that can flash the board, such as {', '.join(RUNNERS)}")
        return self

    @property
    def debuggers(self) -> tuple[str, ...]:
        return tuple(name for name in self.debug_runners or self.runners if name not in RUNNERS or RUNNERS[name].debugs)

    def section_for(self, size: int, system: int) -> str | None:
        """In the fastest memory that holds `size` bytes, when `system` bytes of the main RAM are taken."""
        for label, capacity in self.memories.items():
            if size <= capacity - (system if label == MAIN_RAM else 0):
                return None if label == MAIN_RAM else label.upper()
        return None
