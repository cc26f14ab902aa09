import numpy as np
import pytest

from tests.device.functions import MODULE, add_works
from tvmicro import Error, rpc


def test_add(session):
    assert add_works(session)


def test_functions_are_listed_with_their_signatures(session):
    assert session.functions == [function.name for function in MODULE.functions]
    assert [session.signature(f.name).parameters for f in MODULE.functions] == [f.parameters for f in MODULE.functions]
    with pytest.raises(rpc.ArgumentError, match=r"no function 'identiti'\. It has identity"):
        session.function("identiti")


def test_the_device_checks_arguments(session):
    good, total = session.zeros(2, "int8"), session.zeros(2, "int32")
    for name, arguments, message in [
        ("identity", (good, session.zeros((1, 2), "int8")), "arg1.ndim is expected to equal 1, got 2"),
        ("identity", (session.zeros(3, "int8"), good), "arg0.shape[0] is expected to equal 2, got 3"),
        ("identity", (good, session.zeros(2, "uint8")), "arg1.dtype is expected to equal int8, got uint8"),
        ("identity", (good,), "the number of arguments is expected to equal 2, got 1"),
        ("identity", (good, 5), "arg1 is expected to be an array, got an integer"),
        ("accumulate", (total, total), "arg1 is expected to be an integer, got an array"),
        ("accumulate", (total, 2**31), "does not fit an int32"),
        ("identity", (np.int8([1, 2]), good), "session.array"),
    ]:
        with pytest.raises(rpc.ArgumentError) as caught:
            session.function(name)(*arguments)
        assert message in str(caught.value)
    assert not total.numpy().any()


def test_integers_are_passed_by_value(session):
    total = session.zeros(2, "int32")
    for step in (-(2**31), np.int16(7), 2**31 - 1):
        session.function("accumulate")(total, step)
    assert total.numpy().tolist() == [6, 3]


def test_conv2d_matches_numpy_after_timing(session):
    random = np.random.default_rng(0)
    data, weights = (random.uniform(-1, 1, shape).astype("float32") for shape in ((1, 3, 5, 5), (4, 3, 3, 3)))
    output = session.zeros((1, 4, 5, 5), "float32")
    evaluate = session.time_evaluator("conv2d", number=100, repeat=3, min_repeat_ms=10)
    timing = evaluate(session.array(data), session.array(weights), output)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    np.testing.assert_allclose(output.numpy(), np.einsum("nchwij,ocij->nohw", windows, weights), rtol=1e-3, atol=1e-5)
    assert len(timing.results) == 3
    assert timing.number >= 100
    assert (
        min(timing.results)
        <= timing.median
        <= max(timing.results)
        == pytest.approx(min(timing.results) + timing.spread)
    )
    assert timing.number * min(timing.results) > 0.009 * (1 if timing.unit == "seconds" else 1e9)


def test_an_emulator_counts_instructions_exactly(session, board):
    short, long = (session.time_evaluator("spin", repeat=2)(rounds) for rounds in (10, 100_010))
    assert short.unit == board.unit
    assert 0 <= short.mean < long.mean
    if board.unit == "instructions":
        assert short.mean == pytest.approx(20, abs=4)
        assert long.mean - short.mean == pytest.approx(200_000, rel=1e-3)
        assert long.spread < 100
    assert not board.emulated or " ms" not in str(long)


@pytest.mark.long
def test_a_timing_spans_the_timers_wrap(session, board):
    """SysTick wraps within 1.05e9 instructions on every emulated board."""
    call = session.function("spin")(550_000_000)
    assert call.time > 0
    assert board.unit != "instructions" or call.time == pytest.approx(1.1e9, rel=1e-4)


def test_a_timeout_applies_to_each_call_of_a_loop(session):
    one = session.time_evaluator("spin")(20_000)
    seconds = one.mean if one.unit == "seconds" else one.mean / 1e9
    number = int(0.07 / seconds)
    assert session.time_evaluator("spin", number, timeout=0.03)(20_000).number == number


def test_bad_timing_settings_are_refused(session):
    for settings in ({"number": 0}, {"repeat": 0}, {"min_repeat_ms": float("nan")}):
        with pytest.raises(Error, match="at least"):
            session.time_evaluator("spin", **settings)
    with pytest.raises(Error, match="positive"):
        session.function("spin", timeout=0)(1)


def test_every_call_reports_its_own_stack(session):
    deep, shallow = session.function("use_stack")(), session.function("spin")(1)
    assert 1000 <= deep.stack < 1200
    assert shallow.stack < 200


def test_printed_text_goes_to_the_log(session, board):
    session.function("chatter")(42)
    assert "raw 42" in session.log
    assert "printed 42" in session.log


def test_a_session_can_be_opened_again(firmware, connect):
    first = connect(firmware)
    array = first.zeros(2, "int8")
    first.close()
    with pytest.raises(rpc.LinkError, match="closed"):
        first.function("use_stack")()
    with pytest.raises(rpc.ArrayError, match="closed"):
        array.numpy()
    second = connect(firmware)
    assert second.build_id == firmware.build_id
    assert add_works(second)
    with pytest.raises(rpc.ArrayError, match="another session"):
        second.function("identity")(array, array)
