import pytest

from tvmicro.machine.assembly import Assembly
from tvmicro.machine.isa.riscv import GENERAL
from tvmicro.machine.isa.table import EncodingError
from tvmicro.machine.operands import Address
from tvmicro.machine.render.assembly import assembly_lines
from tvmicro.targets import find_target

TARGET = find_target("rv32imc")


@pytest.mark.parametrize(
    "number", [0, 2047, 2048, -2048, -2049, 0x7FFFF800, 2**31 - 1, -(2**31), 2**32 - 1, 0x80808080]
)
def test_every_word_can_be_made(number):
    word = 0
    for name, operands in TARGET.isa.move(GENERAL[0], number):
        TARGET.isa.instr(name, operands)
        word += operands[-1] << (12 if name == "lui" else 0)
    assert (word - number) % 2**32 == 0


def test_the_systems_registers_are_left_alone_and_the_stack_stays_aligned():
    code = Assembly(TARGET, "f", [], "Takes every register.")
    for _ in range(code.free()):
        code.move(code.take(), 1)
    code.reserve()
    function = code.finish()
    text = " ".join(assembly_lines(function))
    assert "gp" not in text and "tp" not in text
    assert text.count("sw ") == text.count("lw ") == 13
    assert function.stack == 64


@pytest.mark.parametrize("line", [("lw", Address(GENERAL[1], 2048)), ("vle8.v", Address(GENERAL[1])), ("li", 2048)])
def test_what_the_core_lacks_is_refused(line):
    with pytest.raises(EncodingError):
        TARGET.isa.instr(line[0], (GENERAL[0], line[1]))


def test_a_long_loop_jumps_back_past_a_branch():
    code = Assembly(TARGET, "f", ["int32_t *to"], "Longer than a branch reaches.")
    with code.repeat(2, counter=GENERAL):
        for _ in range(1100):
            code.store(code.arguments[0], code.arguments[0], 2000)
    assert assembly_lines(code.finish())[-4:] == ("beqz t0, 0f", "j 1b", "0:", "ret")
