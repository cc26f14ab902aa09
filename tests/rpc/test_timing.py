import pytest

import tvmicro
from tvmicro import te
from tvmicro.rpc.timing import Batch, Clock, Timing, format_time


def test_overhead_is_taken_off():
    batch = Batch(number=10, ticks=1100, overhead=100, stack=0)
    assert Clock(25_000_000, "instructions").time(batch) == pytest.approx(4000)
    assert Clock(25_000_000, "seconds").time(batch) == pytest.approx(4e-6)


def test_the_number_grows_until_the_clock_resolves_it():
    clock = Clock(25_000_000, "instructions")
    assert clock.enough_calls(Batch(3, 0, 0, 0), 0) == 3301
    assert clock.enough_calls(Batch(3, 1000, 0, 0), 0) == 3
    assert clock.enough_calls(Batch(3, 1000, 0, 0), 0.01) in (825, 826)


def test_times_are_shown_in_their_unit():
    assert [format_time(t, "seconds") for t in (2.5, 0.01234, 3e-6, 0)] == ["2.5 s", "12.34 ms", "3 µs", "0 ns"]
    assert str(Timing((1000.0, 1040.0, 1260.0), "instructions", 5, 0)) == (
        "mean 1,100 instructions, median 1,040 instructions, spread 260 instructions (3 × 5 calls)"
    )


@pytest.mark.parametrize("unit", ["seconds", "instructions"])
@pytest.mark.parametrize(("ticks", "overhead"), [(1000, 1000), (1000, 5000), (0, 0)])
def test_a_time_is_always_positive(unit, ticks, overhead):
    assert Clock(10**9, unit).time(Batch(10, ticks, overhead, 0)) > 0


def test_a_tiny_function_takes_some_time_on_a_real_clock():
    with tvmicro.connect(tvmicro.build({"idle": te.CFunction("void idle(void) {}", [])}, "host")) as session:
        results = session.time_evaluator("idle", repeat=100)().results
    assert 1e-11 < min(results) < 1e-7
