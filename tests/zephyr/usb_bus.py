"""A USB bus to plug probes into, standing in for what pyusb and pyserial ask of the system."""

from types import SimpleNamespace

import pytest
import serial.tools.list_ports
import usb.core
import usb.util

from tvmicro.boards import probes

ST_LINK, ST_LINK_V2, J_LINK, DAP_LINK = (0x0483, 0x374B), (0x0483, 0x3748), (0x1366, 0x1051), (0x0D28, 0x0204)


class Device(SimpleNamespace):
    @property
    def serial_number(self):
        if not self.permitted:
            raise ValueError("The device has no langid")
        return self.number


class Bus:
    def __init__(self, nodes):
        self.nodes, self.devices, self.ports, self.libusb = nodes, [], [], True

    def plug(self, ids, number, *ports, permitted=True):
        address = len(self.devices) + 1
        vid, pid = ids
        self.devices.append(
            Device(idVendor=vid, idProduct=pid, bus=1, address=address, number=number, permitted=permitted)
        )
        (self.nodes / f"{address:03}").write_text("" if permitted else "denied")
        for index, device in enumerate(ports):
            location = f"1-{address}:1.{2 * index}"
            self.ports.insert(
                0, SimpleNamespace(vid=vid, pid=pid, serial_number=number, location=location, device=device)
            )

    def unplug(self):
        self.devices, self.ports = [], []

    def find(self, find_all):
        if not self.libusb:
            raise usb.core.NoBackendError
        return iter(self.devices)


@pytest.fixture
def bus(monkeypatch, tmp_path):
    nodes = tmp_path / "usb" / "001"
    nodes.mkdir(parents=True)
    result = Bus(nodes)
    monkeypatch.setattr(usb.core, "find", result.find)
    monkeypatch.setattr(usb.util, "dispose_resources", lambda device: None)
    monkeypatch.setattr(serial.tools.list_ports, "comports", lambda: list(result.ports))
    monkeypatch.setattr(probes, "USB_NODES", nodes.parent)
    # Tests may run as root, whom no file mode stops.
    monkeypatch.setattr(probes, "_accessible", lambda node: not node.read_text())
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return result
