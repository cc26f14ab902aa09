"""The user's Zephyr installation: its tree, its west and its toolchain."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tvmicro.boards.platform import BuildError
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.extras import how_to_install

GETTING_STARTED = "https://docs.zephyrproject.org/latest/develop/getting_started"
OLDEST = (3, 4)
# Where Zephyr's build looks for its SDK, from the home folder and from the root.
_SDK_PLACES = {
    "~": (
        ".cmake/packages/Zephyr-sdk",
        "zephyr-sdk*",
        ".local/zephyr-sdk*",
        ".local/opt/zephyr-sdk*",
        "bin/zephyr-sdk*",
    ),
    "/": ("opt/zephyr-sdk*", "usr/zephyr-sdk*", "usr/local/zephyr-sdk*"),
}


@dataclass(frozen=True)
class Workspace:
    base: Path
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"Zephyr {'.'.join(map(str, self.version))} in {self.base}"

    def board_name(self, board: ZephyrBoard) -> str:
        return board.zephyr3_board if board.zephyr3_board and self.version < (3, 6, 99) else board.zephyr_board

    def environment(self) -> dict[str, str]:
        """What west needs besides the user's own variables."""
        return {"ZEPHYR_BASE": str(self.base), **find_toolchain()[1]}


def _not_found(advice: str) -> BuildError:
    return BuildError(
        f"Zephyr was not found. To get it, see {GETTING_STARTED}\n{advice}\n"
        "To use your own SDK instead, see docs/porting.md."
    )


def _base() -> Path:
    if base := os.environ.get("ZEPHYR_BASE"):
        return Path(base).expanduser().absolute()
    if not find_spec("west"):
        raise _not_found(f"Set ZEPHYR_BASE, or let the package west find a workspace. {how_to_install('zephyr')}")
    from west.configuration import Configuration
    from west.util import WestNotFound, west_topdir

    try:
        top = west_topdir(fall_back=False)
    except WestNotFound:
        raise _not_found("Set ZEPHYR_BASE, or work inside a west workspace.") from None
    return Path(top, Configuration(top).get("zephyr.base") or "zephyr")


def find_workspace() -> Workspace:
    base = _base()
    if not (base / "VERSION").is_file() or not (base / "Kconfig.zephyr").is_file():
        raise BuildError(f"{base} is not a Zephyr tree. Set ZEPHYR_BASE to the folder that holds Kconfig.zephyr.")
    numbers = re.findall(r"^(?:VERSION_M..OR|PATCHLEVEL) *= *(\d+)", (base / "VERSION").read_text("utf-8"), re.M)
    workspace = Workspace(base, tuple(map(int, numbers)))
    if workspace.version < OLDEST:
        raise BuildError(f"{workspace} is too old. Use Zephyr 4, or at least {OLDEST[0]}.{OLDEST[1]}.")
    return workspace


def find_toolchain() -> tuple[str, dict[str, str]]:
    """A description, and the variables that select it: the user's choice, else the SDK, else Arm's GCC on PATH."""
    if variant := os.environ.get("ZEPHYR_TOOLCHAIN_VARIANT"):
        if variant != "gnuarmemb":
            return f"{variant} {os.environ.get('ZEPHYR_SDK_INSTALL_DIR', '')}".strip(), {}
        if root := os.environ.get("GNUARMEMB_TOOLCHAIN_PATH"):
            if not (compiler := shutil.which(Path(root, "bin", "arm-none-eabi-gcc"))):
                raise BuildError(f"GNUARMEMB_TOOLCHAIN_PATH is {root}, which has no bin/arm-none-eabi-gcc. Correct it.")
            return compiler, {}
    elif sdk := os.environ.get("ZEPHYR_SDK_INSTALL_DIR") or _installed_sdk():
        return f"Zephyr SDK ({sdk})", {}
    if not (compiler := shutil.which("arm-none-eabi-gcc")):
        raise BuildError(
            "no toolchain for Zephyr was found. Run `west sdk install`, "
            "or `apt install gcc-arm-none-eabi libnewlib-arm-none-eabi`."
        )
    root = str(Path(compiler).resolve().parents[1])
    return compiler, {"ZEPHYR_TOOLCHAIN_VARIANT": "gnuarmemb", "GNUARMEMB_TOOLCHAIN_PATH": root}


def _installed_sdk() -> Path | None:
    found = (path for top, names in _SDK_PLACES.items() for name in names for path in Path(top).expanduser().glob(name))
    return next((path for path in found if path.is_dir()), None)


def west_command(board: ZephyrBoard) -> list[str]:
    """The west on PATH comes first, because its Python is the one that has Zephyr's requirements."""
    if board.west:
        return [os.path.expanduser(word) for word in board.west]  # noqa: PTH111
    return ["west"] if shutil.which("west") or not find_spec("west") else [sys.executable, "-m", "west"]
