from pathlib import Path

import pytest

from tests.device.functions import add_works, line_of
from tvmicro import rpc
from tvmicro.targets import Feature


def provoke(session, error, name, *arguments, timeout=None):
    """The error, after checking that the session has recovered from it."""
    bystander = session.zeros(1, "int8")
    with pytest.raises(error) as caught:
        session.function(name, timeout)(*arguments)
    assert type(caught.value) is error
    assert repr(name) in str(caught.value)
    with pytest.raises(rpc.ArrayError, match="restarted"):
        bystander.numpy()
    assert add_works(session)
    return caught.value


def place(error):
    return error.function, Path(error.file).name, error.line


def test_a_wild_store(session, board):
    nowhere = 0x3000_0000 if board.cpu == "cortex-m0plus" else -16  # QEMU's nRF51 ignores stores at the very top
    error = provoke(session, rpc.HardFaultError, "wild_store", nowhere)
    assert place(error) == ("store", "functions.c", line_of("wild store"))
    assert f"functions.c:{error.line}" in str(error)


def test_a_store_through_a_null_pointer(session, board):
    if board.cpu == "cortex-m0plus" or (board.platform == "zephyr" and not board.emulated):
        pytest.skip("nothing protects address 0 on this board")
    assert provoke(session, rpc.HardFaultError, "wild_store", 0).function == "store"


def test_a_bad_instruction(session):
    error = provoke(session, rpc.HardFaultError, "bad_instruction")
    assert place(error) == ("bad_instruction", "functions.c", line_of("trap"))


def test_only_armv6m_faults_on_an_unaligned_load(session, board):
    array = session.array([0, 9, 0, 0, 0, 0, 0, 0], "uint8")
    if board.target.features == Feature.THUMB:
        assert provoke(session, rpc.HardFaultError, "unaligned_load", array, 1).line == line_of("unaligned load")
    else:
        session.function("unaligned_load")(array, 1)
        assert array.numpy()[0] == 9


def test_a_failed_assertion(session):
    assert provoke(session, rpc.HardFaultError, "failed_assertion", 1).function == "failed_assertion"
    assert any("value == 0" in line for line in session.log)


def test_a_stack_overflow(session):
    session.function("recurse")(3)
    error = provoke(session, rpc.StackOverflowError, "recurse", 10**8)
    assert error.function in ("descend", "recurse")
    assert Path(error.file).name == "functions.c"


@pytest.mark.parametrize(("index", "side"), [(5, "past the end"), (36, "past the end"), (-1, "before the start")])
def test_a_write_outside_an_array(session, index, side):
    array = session.zeros(5, "int8")
    session.function("write_at")(array, 4)
    error = provoke(session, rpc.OverrunError, "write_at", array, index)
    assert f"{side} of arg0 (at byte {index}; it has 5)" in str(error)
    assert error.function == "write_at"


def test_a_hang(session):
    error = provoke(session, rpc.HangError, "hang", timeout=0.02)
    assert place(error) == ("forever", "functions.c", line_of("endless loop"))


def test_a_hang_that_the_watchdog_misses(session):
    transport = session.device.link.transport
    patience, transport.patience = transport.patience, 2
    restart = transport.restart

    def restart_patiently():
        transport.patience = patience
        return restart()

    transport.restart = restart_patiently
    assert "stopped answering" in str(provoke(session, rpc.HangError, "hang_unwatched", timeout=0.001))


def test_a_reset(session):
    assert provoke(session, rpc.ResetError, "restart").function == "restart"


def test_a_reset_on_request_frees_everything(session):
    free = session.free_memory
    array = session.zeros(100, "int8")
    session.reset()
    assert not array.alive
    assert session.free_memory == free
