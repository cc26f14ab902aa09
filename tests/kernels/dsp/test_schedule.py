import pytest

from tvmicro.kernels.assembly import Assembly, OutOfRegistersError
from tvmicro.kernels.dsp.epilogue import Epilogue
from tvmicro.kernels.dsp.matmul import Matmul
from tvmicro.kernels.dsp.schedule import Schedule
from tvmicro.targets import find_target

M4 = find_target("cortex-m4")


def emitted(write, free=8, dual_issue=False):
    """The instructions between the prologue and the epilogue."""
    asm = Assembly(M4, "f", ["int32_t *from", "int32_t *to"], "A test.")
    asm.take_many(asm.free() - free)
    write(code := Schedule(asm, dual_issue), *asm.arguments)
    code.flush()
    return [line.strip(' "').split("\\n")[0] for line in asm.source().splitlines()[6:-2]]


def mnemonics(lines):
    return " ".join(line.split()[0] for line in lines)


def negate_four(code, source, to):
    for at in range(4):
        code.store(code("neg", code.read(source)), to, 4 * at)


def test_loads_run_together_while_registers_last():
    assert mnemonics(emitted(negate_four)) == "ldr ldr ldr ldr" + " neg str" * 4
    assert mnemonics(emitted(negate_four, free=2)) == " ".join(["ldr ldr neg str neg str"] * 2)


def test_loads_stand_apart_for_dual_issue():
    assert "ldr ldr" not in mnemonics(emitted(negate_four, dual_issue=True))


def test_a_pointer_moves_by_write_back():
    addresses = [line.partition(", ")[2] for line in emitted(negate_four)[:4]]
    assert addresses == ["[r0], #16", "[r0, #-12]", "[r0, #-8]", "[r0, #-4]"]


def test_a_load_stays_behind_a_store_to_its_place():
    def write(code, source, to):
        code.store(code.load(source), "sp", 0)
        code.store(code.load("sp", 0), to)

    assert mnemonics(emitted(write)) == "ldr str ldr str"


def test_values_are_loaded_again_when_registers_run_out():
    def write(code, source, to):
        values = [code.load(source, 4 * at) for at in range(3)]
        for at, value in enumerate(values * 2):
            code.store(value, to, 4 * at)

    assert [mnemonics(emitted(write, free)).count("ldr") for free in (3, 2, 1)] == [3, 4, 6]


def test_computed_values_are_not():
    def write(code, source, to):
        for value in [code.constant(number) for number in range(3)]:
            code.store(value, to)

    with pytest.raises(OutOfRegistersError):
        emitted(write, free=2)


def test_the_core_takes_15_cycles_for_16_products():
    def cycles(depth):
        epilogue = Epilogue("fitted", -128, -128, 127)
        matmul = Matmul(2, 4, 4, depth, 16, True, 0, False, 2 * depth, (4, 1), False, epilogue, False)
        return matmul.routine("f", M4).cycles

    assert cycles(32) - cycles(16) == 8 * 15
