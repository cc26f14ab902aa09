"""A chip's flash and memory, through pyOCD and any probe that it drives."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from tvmicro.boards.platform import Finding
from tvmicro.boards.probes import ProbeError
from tvmicro.boards.tools import find_package, require
from tvmicro.errors import UsageError

_ADVICE = "Check the probe's wires and the board's power. `pyocd list --targets` has the values of `pyocd_target`."


def finding() -> Finding:
    return find_package("pyocd", "probe")


@contextmanager
def _explained() -> Iterator[None]:
    from pyocd.core.exceptions import Error

    try:
        yield
    except (Error, OSError) as error:
        raise ProbeError(f"pyOCD failed: {str(error).rstrip('.') or type(error).__name__}. {_ADVICE}") from None


def _session(target: str | None, serial: str | None, mode: str) -> Any:
    """Left alone, pyOCD asks on the terminal which probe to use, and mass-erases a locked chip."""
    from pyocd.core.helpers import ConnectHelper
    from pyocd.core.session import Session

    probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=serial)
    if not probes:
        which = f" with serial number {serial}" if serial else ""
        raise ProbeError(f"pyOCD finds no probe{which}. Plug the board's debug USB port in, with a data cable.")
    if len(probes) > 1:
        listed = "".join(f"\n  - {probe.description} {probe.unique_id}" for probe in probes)
        raise UsageError(f"several probes could be this board's. Pick one with --probe-serial:{listed}")
    return Session(probes[0], options={"target_override": target, "connect_mode": mode, "auto_unlock": False})


def flash(image: Path, target: str, serial: str | None) -> None:
    require(finding())
    from pyocd.flash.file_programmer import FileProgrammer

    with _explained(), _session(target, serial, "halt") as session:
        FileProgrammer(session, progress=lambda _: None, chip_erase="sector").program(str(image))
        session.target.reset()


class ProbeMemory:
    """A probe reaches it while the core runs."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def reachable(self) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, address: int, size: int) -> bytes:
        from pyocd.core.exceptions import TransferError

        with _explained():
            try:
                return bytes(self._target.read_memory_block8(address, size))
            except TransferError:  # as while the chip resets. The link takes it for damage.
                return bytes(size)

    def write(self, address: int, data: bytes) -> None:
        with _explained():
            self._target.write_memory_block8(address, list(data))


@contextmanager
def memory(target: str | None, serial: str | None) -> Iterator[ProbeMemory]:
    require(finding())
    with _explained(), _session(target, serial, "attach") as session:
        yield ProbeMemory(session.target)
