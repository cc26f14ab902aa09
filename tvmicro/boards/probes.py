"""Debug probes on USB, the serial ports that belong to them, and the lock that keeps a board to one process."""

import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import filelock
import platformdirs
import serial.tools.list_ports

from tvmicro.errors import UsageError
from tvmicro.extras import how_to_install
from tvmicro.rpc.errors import LinkError

ProbeKind = Literal["ST-LINK", "J-Link", "DAPLink"]

_ST_LINKS = (0x3742, 0x3748, 0x374A, 0x374B, 0x374E, 0x374F, 0x3752, 0x3753, 0x3754, 0x3755, 0x3757)
_ST_LINK_V2 = (0x0483, 0x3748)
_SEGGER = 0x1366
_KINDS: dict[tuple[int, int], ProbeKind] = {
    **{(0x0483, product): "ST-LINK" for product in _ST_LINKS},
    (0x0D28, 0x0204): "DAPLink",
    (0x1FC9, 0x0090): "DAPLink",  # NXP's LPC-Link2 and MCU-Link speak the same CMSIS-DAP
    (0x1FC9, 0x0143): "DAPLink",
}
USB_NODES = Path("/dev/bus/usb")


class ProbeError(LinkError):
    """A probe or its serial port is missing, forbidden or in use."""


@dataclass(frozen=True)
class Probe:
    """`ports` are in the order of their USB interfaces."""

    kind: ProbeKind
    serial: str
    vendor: int
    ports: tuple[str, ...] = ()
    permitted: bool = True

    def __str__(self) -> str:
        return f"{self.kind} {self.serial or '(serial number unreadable)'} ({', '.join(self.ports) or 'no port'})"


def _kind(vendor: int | None, product: int | None) -> ProbeKind | None:
    return "J-Link" if vendor == _SEGGER else _KINDS.get((vendor or 0, product or 0))


def _natural(text: str) -> list[tuple[int, str]]:
    return [(int(digits or 0), rest) for digits, rest in re.findall(r"(\d*)(\D*)", text)]


def _probes_with_ports() -> list[Probe]:
    """What the serial drivers know, which needs neither libusb nor permission."""
    probes: dict[str, Probe] = {}
    for port in sorted(serial.tools.list_ports.comports(), key=lambda p: _natural(f"{p.location} {p.device}")):
        if (kind := _kind(port.vid, port.pid)) and port.serial_number and port.vid:
            probe = probes.get(port.serial_number, Probe(kind, port.serial_number, port.vid))
            probes[probe.serial] = replace(probe, ports=(*probe.ports, port.device))
    return list(probes.values())


def _accessible(node: Path) -> bool:
    return not node.exists() or os.access(node, os.R_OK | os.W_OK)


def _usb_probe(device: Any, kind: ProbeKind) -> Probe:
    import usb.core
    import usb.util

    permitted = _accessible(USB_NODES / f"{device.bus or 0:03}" / f"{device.address or 0:03}")
    try:
        number = device.serial_number or ""
    except (ValueError, NotImplementedError, usb.core.USBError):
        number = ""
    finally:
        usb.util.dispose_resources(device)
    if (device.idVendor, device.idProduct) == _ST_LINK_V2 and len(number) == 12:  # raw bytes, which tools spell in hex
        number = "".join(f"{ord(c) & 0xFF:02X}" for c in number)
    return Probe(kind, number, device.idVendor, permitted=permitted)


def _usb_probes() -> list[Probe] | None:
    """None without pyusb or libusb."""
    if not find_spec("usb"):
        return None
    import usb.core

    try:
        devices = list(usb.core.find(find_all=True))
    except usb.core.NoBackendError:
        return None
    return [_usb_probe(device, kind) for device in devices if (kind := _kind(device.idVendor, device.idProduct))]


def find_probes() -> list[Probe]:
    probes = _probes_with_ports()
    on_usb = _usb_probes() or []
    readable = {probe.serial for probe in on_usb}
    unmatched = [index for index, probe in enumerate(probes) if probe.serial not in readable]
    for probe in on_usb:
        # A device that may not be opened hides its serial number, which one of its ports still has.
        twin = next((index for index in unmatched if probes[index].kind == probe.kind), None)
        if not probe.serial and twin is not None:
            unmatched.remove(twin)
            probes[twin] = replace(probes[twin], permitted=probe.permitted)
        elif not probe.serial or all(probe.serial != known.serial for known in probes):
            probes.append(probe)
    return probes


def _same_serial(one: str, other: str) -> bool:
    return one.lstrip("0").upper() == other.strip().lstrip("0").upper()


def _listed(probes: Collection[Probe]) -> str:
    return "".join(f"\n  - {probe}" for probe in probes)


def choose_probe(kinds: Collection[ProbeKind], number: str | None = None, port: str | None = None) -> Probe:
    """The one probe of these kinds, narrowed down by its serial number or else by a port of its own."""
    probes = find_probes()
    candidates = [probe for probe in probes if probe.kind in kinds]
    if number:
        candidates = [probe for probe in candidates if _same_serial(probe.serial, number)]
    elif port:
        candidates = [p for p in candidates if port in p.ports or os.path.realpath(port) in p.ports] or candidates
    if len(candidates) > 1:
        raise UsageError(f"several probes could be this board's. Pick one with --probe-serial:{_listed(candidates)}")
    if not candidates:
        wanted = f"no {' or '.join(kinds)} probe" + (f" with serial number {number}" if number else "")
        if not find_spec("usb"):
            raise ProbeError(
                f"{wanted} has a serial port. Plug the board's debug USB port in, with a data cable. "
                f"To find a probe without a port, tvmicro needs the package pyusb. {how_to_install('probe')}"
            )
        if _usb_probes() is None:
            raise ProbeError(
                f"{wanted} has a serial port, and libusb, which finds the others, is missing. "
                "Install it (apt install libusb-1.0-0, or brew install libusb)."
            )
        others = f" Attached now:{_listed(probes)}" if probes else ""
        raise ProbeError(f"{wanted} is attached. Plug the board's debug USB port in, with a data cable.{others}")
    (probe,) = candidates
    if not probe.permitted:
        raise ProbeError(
            f"no permission to use the probe {probe}. Put the line\n"
            f'  SUBSYSTEM=="usb", ATTR{{idVendor}}=="{probe.vendor:04x}", GROUP="plugdev", TAG+="uaccess"\n'
            "in /etc/udev/rules.d/60-probe.rules, and plug the board in again."
        )
    return probe


def wait_for_port(probe: Probe, index: int, timeout: float = 15.0) -> str:
    """A flash can make the probe leave the bus and come back, with its ports under other names."""
    deadline = time.monotonic() + timeout
    while True:
        ports = next((p.ports for p in _probes_with_ports() if p.serial == probe.serial), ())
        if len(ports) >= len(probe.ports) and -len(ports) <= index < len(ports):
            return ports[index]
        if time.monotonic() > deadline:
            raise ProbeError(
                f"the serial port of the probe {probe.kind} {probe.serial} did not appear within {timeout:g} s. "
                "Plug the board in again, or name the port with --port."
            )
        time.sleep(0.1)


@contextmanager
def lock_board(probe: Probe | str) -> Iterator[None]:
    """By its probe, or else its port. The system drops the lock with the process, so a killed run leaves none."""
    name = probe.serial if isinstance(probe, Probe) else os.path.realpath(probe)[-100:]
    folder = platformdirs.user_state_path("tvmicro", ensure_exists=True)
    lock = filelock.FileLock(folder / f"{re.sub(r'[^0-9A-Za-z]', '_', name)}.lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise ProbeError(
            f"another tvmicro session is using the board on {probe}. Let it end, or pick another with --probe-serial."
        ) from None
    try:
        yield
    finally:
        lock.release()
