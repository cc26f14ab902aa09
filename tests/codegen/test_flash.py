import re
import subprocess

import pytest

import tvmicro
from tests.codegen.networks import residual_network
from tests.codegen.test_c_interface import cross_compile
from tvmicro.boards import find_board
from tvmicro.codegen import BudgetError
from tvmicro.codegen.options import Options
from tvmicro.deploy import within_board


def built_size(program, folder):
    program.write(folder)
    assert cross_compile(folder, program.target.cpu, "-O2").returncode == 0
    return int(subprocess.check_output(["arm-none-eabi-size", "-t", *folder.glob("*.o")]).splitlines()[-1].split()[0])


@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_the_estimate_is_good_to_a_tenth(cpu, tmp_path):
    program = tvmicro.compile(residual_network(channels=16), cpu, optimize="ram")
    assert program.flash == pytest.approx(built_size(program, tmp_path), rel=0.1)


@pytest.mark.parametrize(("name", "cpu"), [("int8", "cortex-m4"), ("f32", "cortex-m0plus")])
def test_the_estimate_is_good_to_a_tenth_where_half_is_code(models, name, cpu, tmp_path):
    program = tvmicro.compile(tvmicro.load(models / f"tflm_hello_world_{name}.tflite"), cpu, optimize="flash")
    assert program.flash == pytest.approx(built_size(program, tmp_path), rel=0.1)


@pytest.mark.long
def test_an_unrolled_network_is_not_refused_a_budget_that_it_fits(models, tmp_path, caplog):
    model = tvmicro.load(models.parent / "wanted" / "keras_gru_unrolled_int8.tflite")
    program = tvmicro.compile(model, "cortex-m4", flash=200 * 1024, ram=64 * 1024)
    assert not caplog.records
    assert program.flash == pytest.approx(built_size(program, tmp_path), rel=0.1)


def test_only_constants_are_refused_and_an_estimate_gets_a_warning(caplog):
    model = residual_network()
    with pytest.raises(BudgetError, match=r"layer \d+") as refusal:
        tvmicro.compile(model, "cortex-m4", flash=100)
    constants, total = (int(n.replace(",", "")) for n in re.findall(r"(?:least|about) ([\d,]+)", str(refusal.value)))
    with pytest.raises(BudgetError):
        tvmicro.compile(model, "cortex-m4", flash=constants - 1)
    assert tvmicro.compile(model, "cortex-m4", flash=total).flash <= total
    assert not caplog.records
    assert tvmicro.compile(model, "cortex-m4", flash=constants).constant_bytes == constants
    assert f"an estimated {total:,} bytes" in caplog.text


def test_a_board_refuses_the_code_for_its_core_only_for_its_constants(caplog):
    model, board = residual_network(), find_board("qemu_m4")
    constants = tvmicro.compile(model, "cortex-m4").constant_bytes
    firmware = board.flash - within_board(Options(), board).flash
    tvmicro.compile(model, "cortex-m4", board=board.changed(flash=firmware + constants))
    assert "Only the linker can tell" in caplog.text
    with pytest.raises(BudgetError, match="for its weights and tables"):
        tvmicro.compile(model, "cortex-m4", board=board.changed(flash=firmware + constants - 1))
