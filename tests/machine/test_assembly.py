import pytest

from tvmicro.machine.assembly import Assembly
from tvmicro.machine.isa.arm import R
from tvmicro.machine.isa.table import EncodingError
from tvmicro.machine.operands import Address, Mode, Shift
from tvmicro.machine.registers import OutOfRegistersError
from tvmicro.machine.render.assembly import assembly_lines
from tvmicro.targets import find_target


def emitted(write, free=8, cpu="cortex-m4"):
    """The instructions between the prologue and the epilogue."""
    code = Assembly(find_target(cpu), "f", ["int32_t *from", "int32_t *to"], "A test.")
    for _ in range(code.free() - free):
        code.take()
    write(code, *code.arguments)
    return [line for line in assembly_lines(code.finish())[2:-1] if " sp, #" not in line]


def mnemonics(lines):
    return " ".join(line.split()[0] for line in lines)


def invert_four(code, source, to):
    for at in range(4):
        code.store(code("mvn", code.read(source)), to, 4 * at)


def test_loads_run_together_while_registers_last():
    assert mnemonics(emitted(invert_four)) == "ldr ldr ldr ldr" + " mvn str" * 4
    assert "ldr ldr ldr" not in mnemonics(emitted(invert_four, free=2))


def test_loads_stand_apart_for_dual_issue():
    assert "ldr ldr ldr" not in mnemonics(emitted(invert_four, cpu="cortex-m7"))


@pytest.mark.parametrize(
    ("trail", "expected"),
    [
        (0, ["[r0], #16", "[r0, #-12]", "[r0, #-8]", "[r0, #-4]"]),
        (4, ["[r0, #4]", "[r0, #8]", "[r0, #12]", "[r0, #16]!"]),
    ],
)
def test_a_pointer_moves_by_write_back(trail, expected):
    def write(code, source, to):
        code.trail(source, trail)
        with code.repeat(2):
            invert_four(code, source, to)

    assert [line.partition(", ")[2] for line in emitted(write) if "[r0" in line] == expected


def test_a_pointer_that_advanced_before_it_was_loaded_still_moves():
    def write(code, source, to):
        pointer = code.load(source)
        code.advance(pointer, 12)
        code.store(pointer, to)

    assert emitted(write) == ["ldr r2, [r0]", "add r2, r2, #12", "str r2, [r1]"]


def test_a_far_offset_moves_the_pointer_on_armv6m():
    assert emitted(lambda code, source, to: code.store(source, to, 200), cpu="cortex-m0plus", free=4) == [
        "adds r1, #200",
        "str r0, [r1]",
    ]


def test_a_load_stays_behind_a_store_to_its_place():
    def write(code, source, to):
        code.store(code.fetch(code.spill(code.load(source))), to)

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


@pytest.mark.parametrize(
    ("cpu", "line", "message"),
    [
        ("cortex-m4", ("frobnicate", R[0]), "no instruction 'frobnicate'"),
        ("cortex-m3", ("smlad", *R[:4]), "no instruction 'smlad'"),
        ("cortex-m4", ("and", R[0], R[1], 0x101), "and r0, r1, #257 cannot be encoded"),
        ("cortex-m4", ("sxtb16", R[0], R[1], Shift("ror", 4)), "cannot be encoded"),
        ("cortex-m4", ("ldr", R[0], Address(R[1], 256, Mode.MOVE_AFTER)), "cannot be encoded"),
        ("cortex-m4", ("ldr", R[0], Address(R[0], 4, Mode.MOVE_AFTER)), "cannot be encoded"),
        ("cortex-m0plus", ("adds", R[8], R[0], R[1]), "cannot be encoded"),
    ],
)
def test_what_the_core_lacks_is_an_error(cpu, line, message):
    with pytest.raises(EncodingError, match=message):
        emitted(lambda code, *_: code.do(*line), cpu=cpu)


def test_a_carried_value_that_is_only_overwritten_keeps_its_register():
    def write(code, source, to):
        first, second = code.load(source), code.load(source, 4)
        with code.when(code.compare(first, "<", second), 0.5, [second]):
            code("mov", source, into=second)
        code.store(second, to)

    registers = {line.split()[0]: line.split()[1] for line in emitted(write) if " " in line}
    assert registers["ldr"] == registers["mov"] == registers["str"]


def test_no_pointer_moves_between_a_comparison_and_its_branch():
    """On ARMv6-M that would change the flags."""

    def write(code, source, to):
        with code.when(code.compare(code.load(source), "<", code.load(source, 200)), 0.5):
            code.store(source, to)

    assert "cmp bge" in mnemonics(emitted(write, free=4, cpu="cortex-m0plus"))


def test_no_load_is_repeated_between_a_condition_and_its_instruction():
    def write(code, source, to):
        bound, *others = (code.load(source, 4 * at) for at in range(3))
        total = code("add", code("mvn", bound), code("add", *others))
        code.do("cmp", total, 0)
        code.do("it", "lt")
        code.store(code("movlt", bound, into=total), to)

    assert mnemonics(emitted(write, free=3)).endswith("ldr it movlt str")
