from dataclasses import replace

import pytest

from tvmicro.machine.assembly import Assembly
from tvmicro.machine.chips import CHIPS
from tvmicro.machine.expr import variable
from tvmicro.machine.ir import Function
from tvmicro.machine.price import price
from tvmicro.machine.render.c import c_text
from tvmicro.machine.show import show
from tvmicro.machine.source import Source
from tvmicro.machine.verify import InvalidFunctionError
from tvmicro.targets import on_chip

L4 = on_chip(CHIPS["stm32l4r5"])


def summing(words, trips=10, products=0, target=L4):
    """Each trip reads the same weights."""
    code = Assembly(target, "sum", ["const int32_t *weights", "int32_t total"], "A test.")
    weights, total = code.arguments
    with code.repeat(trips, counter=code.isa.general, rereads=True):
        for at in range(words):
            code("add", total, code.load(weights, 4 * at), into=total)
        for _ in range(products):
            code("mul", total, total, into=total)
    return code.finish()


@pytest.mark.parametrize(("words", "passes"), [(64, 1), (66, 10)])
def test_weights_miss_once_if_they_fit_the_cache(words, passes):
    assert price(summing(words), L4).cycles.flash_data == passes * words // 2 * 5


def test_a_loop_that_overflows_the_code_cache_misses_on_every_trip():
    small, large = (price(summing(0, products=count), L4).cycles.fetch for count in (240, 260))
    # Eight bytes take six cycles to fetch, and two to execute.
    assert small == pytest.approx(240 * 2, rel=0.05)
    assert large == pytest.approx(10 * 260 * 2, rel=0.05)


def test_a_callee_waits_for_no_weights_that_its_caller_has_in_ram():
    def calling(argument):
        code = Source("caller", ["const int32_t *weights", "int32_t *scratch"])
        code.call(summing(100), code.arguments[argument], 0)
        return price(code.finish(), L4).cycles.flash_data

    assert (calling(0), calling(1)) == (2500, 0)


def test_a_call_for_half_the_rows_pays_for_half_their_loop():
    code = Source("rows", ["const int32_t *weights", "int32_t rows"])
    code.call(routine := summing(8, 100), code.arguments[0], 0)
    with code.each("y", code.arguments[1], trips=4, rereads=True, by_rows=True):
        code.call(routine, code.arguments[0], 0)
    function = code.finish()
    assert price(function, L4, 0.5).cycles.total / price(function, L4).cycles.total == pytest.approx(3 / 5, abs=0.01)


def test_the_printer_shows_trips_bytes_and_regions():
    assert show(summing(1, 3)).splitlines()[2:6] == [
        "  movw r12, #3",
        "  loop while bne (3 trips, rereads, 8 bytes):",
        "    subs r12, #1",
        "    ldr r2, [r0]  @weights",
    ]


def test_the_verifier_refuses_what_was_never_set():
    with pytest.raises(InvalidFunctionError, match=r"sum: ldr r2, \[r0\] reads r0 unset"):
        c_text(replace(summing(1), parameters=()))
    code = Source("f", ["int32_t *to"])
    code.set(code.arguments[0][0], variable("missing"))
    with pytest.raises(InvalidFunctionError, match="f: missing is not declared"):
        c_text(code.finish())


def test_the_verifier_refuses_a_call_that_does_not_fit():
    code = Source("f", ["int32_t count"])
    code.call(Function("g", (variable("to", "int32_t *"),), ()), code.arguments[0])
    with pytest.raises(InvalidFunctionError, match="the arguments do not fit g"):
        c_text(code.finish())
