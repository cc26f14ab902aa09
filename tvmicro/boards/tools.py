"""Runs compilers and other tools, and explains their failures."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from tvmicro.boards.board import Board
from tvmicro.boards.platform import BuildError, DiskFullError, Finding, TooLargeError
from tvmicro.errors import Error
from tvmicro.extras import how_to_install
from tvmicro.files import writing

_BUILD_SECONDS = 1800
_PACKAGES = {
    "cc": "gcc",
    "arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "aarch64-linux-gnu-gcc": "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
    "qemu-system-arm": "qemu-system-arm",
    "riscv64-unknown-elf-gcc": "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
    "qemu-system-riscv32": "qemu-system-misc",
    "qemu-aarch64": "qemu-user",
    "gdb-multiarch": "gdb-multiarch",
    "gdb": "gdb",
    "make": "make",
    "ser2net": "ser2net",
    "ssh": "openssh-client",
}
_SHELL_OPERATORS = {"&&", "||", ";", "|", "&", "<", ">", ">>", "2>", "2>&1"}
_OVERFLOW = re.compile(r"region .(\w+). overflowed by (\d+) bytes")
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File size limit exceeded")
_REAL_ERROR = re.compile(r"\berror\b[: ]|undefined reference|multiple definition|cannot find", re.IGNORECASE)


def how_to_get(tool: str) -> str:
    if tool == "west":
        return how_to_install("zephyr")
    package = _PACKAGES.get(tool)
    return f"On Debian or Ubuntu: sudo apt install {package}" if package else "Install it, or put it on the PATH."


@cache
def _version(path: str) -> str:
    try:
        result = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return path
    return result.stdout.partition("\n")[0] if result.returncode == 0 and result.stdout else path


def find_tool(name: str) -> Finding:
    """Its detail is the tool's version, or how to get the tool."""
    path = shutil.which(name)
    return Finding(name, path is not None, _version(path) if path else how_to_get(name))


def find_command(words: Sequence[str], folder: Path) -> Finding:
    """The program of a user's command, which is not started: a script could take --version for its work."""
    path = shutil.which(folder / words[0] if os.sep in words[0] else words[0])
    path = path or ("the shell's" if _SHELL_OPERATORS & set(words) else None)
    return Finding(words[0], path is not None, str(path or how_to_get(words[0])))


def find_package(name: str, extra: str) -> Finding:
    found = importlib.util.find_spec(name) is not None
    return Finding(name, found, "installed" if found else how_to_install(extra))


def require(finding: Finding) -> None:
    if not finding.ok:
        raise Error(f"{finding.name} is not installed. {finding.detail}")


def first_tool(*names: str) -> str:
    """The first that is installed, or else the first."""
    return next(filter(shutil.which, names), names[0])


def _first_error(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it printed nothing"]
    return next((line for line in lines if _REAL_ERROR.search(line)), lines[-1])[:500]


def expand(words: Sequence[str], values: Mapping[str, str] = {}) -> list[str]:
    """A user's command with each {name} filled in. A shell sees only its operators, so every value stays text."""
    filled = [re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), word) for word in words]
    if not _SHELL_OPERATORS & set(words):
        return filled
    pairs = zip(words, filled, strict=True)
    return ["sh", "-c", " ".join(word if word in _SHELL_OPERATORS else shlex.quote(text) for word, text in pairs)]


def run_logged(
    command: Sequence[str | Path], folder: Path, board: Board, env: Mapping[str, str] = {}, cwd: Path | None = None
) -> None:
    """Run one step of a build, by default in the project's folder, and add what it prints to build/build.log."""
    words, cwd = list(map(str, command)), cwd or folder
    log = folder / "build" / "build.log"
    log.parent.mkdir(exist_ok=True)
    try:
        result = subprocess.run(
            words,
            cwd=cwd,
            env={**os.environ, **env, "LANGUAGE": "C"},  # its messages are read below
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_BUILD_SECONDS,
        )
    except FileNotFoundError:
        raise BuildError(f"{board.name} needs {words[0]}, which is not installed. {how_to_get(words[0])}") from None
    except PermissionError:
        raise BuildError(f"{board.name} needs {words[0]}, which may not be run. Make it executable.") from None
    except subprocess.TimeoutExpired:
        raise BuildError(f"{words[0]} did not finish in {_BUILD_SECONDS} s. Try it by hand in {cwd}.") from None
    output = result.stdout.decode(errors="replace")
    with writing(log), log.open("a", encoding="utf-8", errors="replace") as file:
        file.write(f"$ {shlex.join(words)}\n{output}")
    if result.returncode == 0:
        return
    if full := _DISK_FULL.search(output):
        raise DiskFullError(f"the build for {board.name} failed: {full[0]}. Make room in {cwd} and in TMPDIR.")
    if overflow := _OVERFLOW.search(output):
        memory, size = ("flash", board.flash) if overflow[1].lower() in ("flash", "rom") else ("RAM", board.ram)
        raise TooLargeError(board.name, memory, size + int(overflow[2]), size)
    raise BuildError(f"the build for {board.name} failed: {_first_error(output)}\nThe whole log is {log}")


def can_include(compiler: str, header: str, *flags: str) -> Finding:
    """Distributions package a cross compiler apart from its C library."""
    command = [compiler, *flags, "-fsyntax-only", "-include", header, "-xc", "-"]
    found = bool(shutil.which(compiler)) and subprocess.run(command, input=b"", capture_output=True).returncode == 0
    return Finding(f"C library of {compiler}", found, f"has {header}" if found else how_to_get(compiler))
