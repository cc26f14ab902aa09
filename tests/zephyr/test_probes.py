import subprocess
import sys
import threading

import pytest

from tests.zephyr.usb_bus import DAP_LINK, J_LINK, ST_LINK, ST_LINK_V2
from tvmicro.boards.probes import ProbeError, choose_probe, find_probes, lock_board, wait_for_port
from tvmicro.errors import UsageError


def test_each_probe_gets_its_own_ports_in_interface_order(bus):
    bus.plug(J_LINK, "001050012345", "/dev/ttyACM10", "/dev/ttyACM2", "/dev/ttyACM9")
    bus.plug(ST_LINK, "066DFF55", "/dev/ttyACM0")
    bus.plug((0x0403, 0x6001), "FT123", "/dev/ttyUSB0")
    bus.plug(DAP_LINK, "0227AB")
    assert [(p.kind, p.serial, p.ports) for p in find_probes()] == [
        ("J-Link", "001050012345", ("/dev/ttyACM10", "/dev/ttyACM2", "/dev/ttyACM9")),
        ("ST-LINK", "066DFF55", ("/dev/ttyACM0",)),
        ("DAPLink", "0227AB", ()),
    ]


def test_a_binary_serial_number_is_spelt_in_hex(bus):
    bus.plug(ST_LINK_V2, 'U\xff"\x06IgRS0\x14\x19\x87')
    assert find_probes()[0].serial == "55FF22064967525330141987"


def test_two_candidates_are_listed_and_either_can_be_picked(bus):
    bus.plug(ST_LINK, "066DFF55", "/dev/ttyACM0")
    bus.plug(ST_LINK, "0670AA11", "/dev/ttyACM1")
    bus.plug(J_LINK, "001050012345", "/dev/ttyACM2")
    with pytest.raises(UsageError, match=r"(?s)--probe-serial.*066DFF55 \(/dev/ttyACM0\).*0670AA11") as raised:
        choose_probe(["ST-LINK"])
    assert "J-Link" not in str(raised.value)
    assert choose_probe(["ST-LINK"], "0670aa11").ports == ("/dev/ttyACM1",)
    assert choose_probe(["ST-LINK"], port="/dev/ttyACM0").serial == "066DFF55"
    assert choose_probe(["J-Link"], "1050012345").serial == "001050012345"


def test_a_missing_probe_lists_the_attached_ones(bus):
    bus.plug(ST_LINK, "066DFF55", "/dev/ttyACM0")
    with pytest.raises(ProbeError, match=r"(?s)no ST-LINK probe with serial number 12 is attached.*066DFF55"):
        choose_probe(["ST-LINK"], "12")


def test_libusb_is_missed_only_when_nothing_is_found_without_it(bus, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "usb", None)
        with pytest.raises(ProbeError, match=r'pyusb.*pip install "\.\[probe\]"'):
            choose_probe(["ST-LINK"])
    bus.libusb = False
    with pytest.raises(ProbeError, match=r"libusb.*is missing"):
        choose_probe(["ST-LINK"])
    bus.plug(ST_LINK, "066DFF55", "/dev/ttyACM0")
    assert choose_probe(["ST-LINK"]).serial == "066DFF55"


@pytest.mark.parametrize("ports", [(), ("/dev/ttyACM0",)])
def test_a_forbidden_probe_gets_its_udev_rule(bus, ports):
    bus.plug(ST_LINK, "066DFF55", *ports, permitted=False)
    assert len(find_probes()) == 1
    with pytest.raises(ProbeError, match=r'(?s)no permission.*=="0483".*udev'):
        choose_probe(["ST-LINK"])


def test_a_port_that_comes_back_under_another_name_is_awaited(bus):
    bus.plug(J_LINK, "001050012345", "/dev/ttyACM0", "/dev/ttyACM1")
    probe = choose_probe(["J-Link"])
    bus.unplug()
    with pytest.raises(ProbeError, match="did not appear"):
        wait_for_port(probe, -1, timeout=0)
    bus.plug(J_LINK, "001050012345", "/dev/ttyACM2")
    with pytest.raises(ProbeError, match="did not appear"):  # the last port is not there yet
        wait_for_port(probe, -1, timeout=0)
    bus.unplug()
    threading.Timer(0.2, bus.plug, (J_LINK, "001050012345", "/dev/ttyACM2", "/dev/ttyACM3")).start()
    assert wait_for_port(probe, -1) == "/dev/ttyACM3"


def test_the_lock_keeps_a_second_process_off_the_board(bus):
    bus.plug(ST_LINK, "066DFF55", "/dev/ttyACM0")
    probe = choose_probe(["ST-LINK"])
    script = f"from tvmicro.boards.probes import *\nwith lock_board({probe!r}): pass"
    with lock_board(probe):
        second = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "another tvmicro session is using the board on ST-LINK 066DFF55" in second.stderr
    with lock_board(probe):
        pass
