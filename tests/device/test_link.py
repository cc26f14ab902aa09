import os
import struct
from dataclasses import replace

import numpy as np
import pytest

from tests.device.functions import add_works
from tests.device.relay import Damage, Relay, TelnetRelay
from tvmicro import rpc
from tvmicro.boards.connection import attach_session
from tvmicro.rpc import framing
from tvmicro.rpc.link import Link
from tvmicro.rpc.protocol import HEADER, Kind, words
from tvmicro.rpc.transport import Transport


def test_a_damaged_link_changes_no_byte_and_repeats_no_call(transport):
    up, down = Damage(1000, seed=1), Damage(1000, seed=2)
    with Relay(transport, up, down) as relay, attach_session(relay.url) as session:
        total = session.zeros(2, "int32")
        for step in range(500):
            session.function("accumulate")(total, step)
        assert total.numpy().tolist() == [sum(range(500)), 500]
        data = np.random.default_rng(3).integers(0, 256, 65536, np.uint8)
        for piece in np.split(data, 1 if session.free_memory > 2 * data.size else 16):
            np.testing.assert_array_equal(session.array(piece).numpy(), piece)
    assert min(up.count, down.count) > 50


def test_faults_are_recovered_from_over_a_damaged_link(transport, firmware):
    with Relay(transport, Damage(100, seed=3), Damage(100, seed=4)) as relay, attach_session(relay.url) as session:
        for name, error in [("bad_instruction", rpc.HardFaultError), ("restart", rpc.ResetError)] * 2:
            with pytest.raises(error, match=name):
                session.function(name)()
            assert add_works(session)


@pytest.mark.parametrize("server", [Relay, TelnetRelay])
def test_each_kind_of_url_carries_every_byte(transport, server):
    data = np.arange(1024).astype(np.uint8)
    with server(transport) as relay, attach_session(relay.url) as session:
        np.testing.assert_array_equal(session.array(data).numpy(), data)


def test_a_port_that_damages_packets_of_over_64_bytes(session):
    transport, damaged = session.device.link.transport, []
    write = transport.write

    def write_badly(packet):
        if len(packet) > 64:
            damaged.append(packet)
            packet = packet[:8] + packet[9:]
        write(packet)

    transport.write, transport.patience = write_badly, 5
    data = np.arange(4096).astype(np.uint8)
    np.testing.assert_array_equal(session.array(data).numpy(), data)
    assert len(damaged) < 10
    with pytest.raises(rpc.ArgumentError, match="got 12"):  # a request that cannot shrink has arrived
        session.function("accumulate")(*range(1, 13))


class Frames:
    """Passes whole frames through a function."""

    def __init__(self, change):
        self.change, self.decoder = change, framing.Decoder()

    def __call__(self, data):
        for message in self.decoder.feed(data):
            if isinstance(message, bytes):
                yield from self.change(message)


def test_echoes_of_old_requests_do_nothing(transport):
    history = []

    def echo(message):
        history.append(framing.encode(message))
        return [history[-1], history[0], *history[-3:]]

    with Relay(transport, Frames(echo)) as relay, attach_session(relay.url) as session:
        total = session.zeros(2, "int32")
        for _ in range(5):
            session.function("accumulate")(total, 2)
        assert total.numpy().tolist() == [10, 5]


def test_a_call_whose_reply_is_lost_runs_once(transport):
    lost = []

    def lose_one_result(message):
        if len(message) == HEADER.size + 20 and message[4] == Kind.DONE and armed and not lost:
            lost.append(message)
            return []
        return [b"*** Booting ***\r\n", framing.encode(message)]

    armed = False
    with Relay(transport, to_host=Frames(lose_one_result)) as relay, attach_session(relay.url) as session:
        total = session.zeros(2, "int32")
        armed = True
        session.function("accumulate")(total, 2)
        assert lost
        assert total.numpy().tolist() == [2, 1]
        assert "*** Booting ***" in session.log


def test_attach_learns_the_firmware_from_the_board(transport, firmware):
    with Relay(transport) as relay:
        with attach_session(relay.url) as session:
            assert (session.build_id, session.board_name) == (firmware.build_id, firmware.board.name)
            assert session.unit == firmware.board.unit
            free = session.free_memory
            abandoned = session.zeros(100, "int8")
        with attach_session(relay.url, firmware) as session:
            assert session.free_memory == free
            assert not abandoned.alive
            assert add_works(session)
        with pytest.raises(rpc.MismatchError, match=f"runs build {firmware.build_id}, and 0123 was expected"):
            attach_session(relay.url, replace(firmware, build_id="0123"))


def test_attach_recovers_a_board_that_was_left_faulted(transport, firmware):
    link = Link(transport)
    link.request(Kind.HELLO)
    index = list(firmware.symbols).index("bad_instruction")
    assert link.request(Kind.CALL, words(index, 1, 1000)).kind == Kind.FAULT
    with Relay(transport) as relay, attach_session(relay.url) as session:
        assert add_works(session)


def test_another_protocol_version_is_named(transport):
    def newer(message):
        return [framing.encode(message[: HEADER.size] + struct.pack("<I", 2) + b"laid out differently")]

    with Relay(transport, to_host=Frames(newer)) as relay, pytest.raises(rpc.MismatchError, match="speaks version 2"):
        attach_session(relay.url)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(Transport, "patience", 0.3)
    far, near = os.openpty()
    yield far, os.ttyname(near)
    os.close(far)
    os.close(near)


def test_a_silent_port_says_what_to_check(terminal):
    with pytest.raises(rpc.LinkError, match=r"not one byte came.*baud rate"):
        attach_session(terminal[1])


def test_other_firmware_is_quoted(terminal):
    transport = Transport(terminal[1])
    os.write(terminal[0], b"Hello from blinky\r\n")
    with pytest.raises(rpc.LinkError, match=r"19 bytes came.*Hello from blinky"):
        Link(transport).request(Kind.HELLO)
    with pytest.raises(rpc.LinkError, match="busy"):
        attach_session(terminal[1])
    transport.close()


def test_a_missing_port_is_named(tmp_path):
    with pytest.raises(rpc.LinkError, match=r"cannot open \S*ttyACM9 \(No such file or directory\).*tvmicro boards"):
        attach_session(tmp_path / "ttyACM9")
