"""Builds with a real Zephyr. Each board keeps one folder in pytest's cache, because a cold build takes a minute."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock

import tvmicro
from tests.projects.helpers import EXAMPLE, needs_zephyr, program_for
from tests.projects.runner import whole_exchange
from tests.zephyr.stack import stack_bounds
from tests.zephyr.usb_bus import DAP_LINK, J_LINK, ST_LINK
from tvmicro import te
from tvmicro.boards import Firmware, find_board
from tvmicro.boards.connection import launch
from tvmicro.boards.probes import choose_probe
from tvmicro.boards.zephyr.building import plain_path
from tvmicro.boards.zephyr.flashing import West, flash
from tvmicro.boards.zephyr.runners import RUNNERS
from tvmicro.boards.zephyr.workspace import find_workspace
from tvmicro.files import write_files
from tvmicro.graph import Builder
from tvmicro.projects import console, open_project, write_project
from tvmicro.reference import Interpreter

pytestmark = [needs_zephyr, pytest.mark.long]

THREAD_ENTRY, WRAPPER, EXCEPTION_FRAME, GUARD = 64, 32, 108, 128
CACHES = {"CACHE_MANAGEMENT": "y", "ICACHE": "y", "DCACHE": "y"}
SETTINGS = {
    "stm32f746g_disco": {**CACHES, "SYS_CLOCK_HW_CYCLES_PER_SEC": "216000000", "CORTEX_M_SYSTICK": "y"},
    "mimxrt1050_evk": {**CACHES, "SYS_CLOCK_HW_CYCLES_PER_SEC": "600000000", "SRAM_BASE_ADDRESS": "0x20200000"},
    "nrf5340dk": {"NRF_ENABLE_CACHE": "y", "ARMV8_M_DSP": "y", "SRAM_SIZE": "448"},
    "nucleo_l4r5zi": {"SYS_CLOCK_HW_CYCLES_PER_SEC": "120000000", "SRAM_SIZE": "640", "CORTEX_M_SYSTICK": "y"},
}
EVERYWHERE = dict.fromkeys(["FPU", "HW_STACK_PROTECTION", "UART_INTERRUPT_DRIVEN", "SPEED_OPTIMIZATIONS"], "y")


@pytest.fixture(scope="module")
def keywords(models):
    return tvmicro.load(models / "mlperf_kws_int8.tflite")


@pytest.fixture
def folder(pytestconfig, name):
    path = pytestconfig.cache.mkdir(f"zephyr{find_workspace().version[0]} é {name}")
    with FileLock(path.with_suffix(".lock")):
        yield path


def built(model, name, folder, kind, sample=None):
    write_project(program_for(model, name), find_board(name), folder, kind, sample, force=True)
    firmware = open_project(folder).build()
    zephyrs_own = re.escape(str(find_workspace().base)) + r"\S*\.c:"
    lines = (folder / "build" / "build.log").read_text().splitlines()
    assert not [line for line in lines if re.search(r"(?i)\bwarning\b", line) and not re.match(zephyrs_own, line)]
    return firmware


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("kind", ["standalone", "mlperf-tiny", "host-driven"])
@pytest.mark.parametrize("name", SETTINGS)
def test_every_kind_builds_with_the_board_at_full_speed(keywords, name, kind, folder):
    firmware = built(keywords, name, folder, kind)
    configuration = dict(re.findall(r"^CONFIG_(\w+)=(.*)", (folder / "build/zephyr/.config").read_text(), re.M))
    expected = EVERYWHERE | SETTINGS[name]
    assert {key: configuration.get(key) for key in expected} == expected
    assert ("UART_CONSOLE" in configuration) == (kind == "standalone")
    code = output_of("arm-none-eabi-objdump", "-d", firmware.path)
    assert code.count("\tsmlad") > 100
    assert bool(re.search(r"<port_clock_start>:(\n.+)*#1368\]", code)) == (name == "nrf5340dk")  # HFCLKCTRL
    if "dtcm" in firmware.board.memories:
        symbol = "__DTCM_end" if kind == "host-driven" else "arena"
        assert re.search(rf"^20000000 \w {symbol}$", output_of("arm-none-eabi-nm", firmware.path), re.M)


@pytest.mark.parametrize(
    ("name", "runner", "ids", "words"),
    [
        ("nucleo_l4r5zi", "openocd", ST_LINK, "-c adapter serial 001050012345 -c init"),
        ("stm32f746g_disco", "stm32cubeprogrammer", ST_LINK, "reset=HWrst sn=001050012345"),
        ("mimxrt1050_evk", "linkserver", DAP_LINK, "flash --probe 001050012345"),
        ("mimxrt1050_evk", "pyocd", DAP_LINK, "-u 001050012345 -Oauto_unlock=false"),
        ("nrf5340dk", "nrfjprog", J_LINK, "--snr 1050012345"),
        ("nrf5340dk", "nrfutil", J_LINK, "--serial-number 1050012345"),
    ],
)
def test_real_west_hands_the_serial_number_on_and_erases_nothing_else(
    keywords, name, folder, runner, ids, words, bus, tmp_path, monkeypatch
):
    """The vendor's program is a script that takes notes."""
    firmware = built(keywords, name, folder, "host-driven")
    program = tmp_path / RUNNERS[runner].program
    program.write_text(
        '#!/bin/sh\necho "$*" >>"$0.calls"\ncase "$*" in\n'
        '  --version) echo "Open On-Chip Debugger 0.12.0";;\n  -v) echo "LinkServer v24.12.21 [Build 21]";;\nesac\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    bus.plug(ids, "001050012345")
    flash(replace(firmware, board=firmware.board.changed(runners=[runner])), choose_probe(RUNNERS[runner].probes))
    calls = program.with_suffix(".calls").read_text()
    assert words in calls
    assert not re.search(r"mass_erase|--erase all|chiperase|-e chip|recover|ERASE_ALL| erase$", calls, re.M)


@pytest.mark.parametrize("name", ["zephyr_qemu_m33"])
def test_a_whole_runner_exchange(keywords, models, name, folder):
    with launch(built(keywords, name, folder, "mlperf-tiny")) as link:
        whole_exchange(link, keywords, np.load(models / "mlperf_kws_int8.npz")["input0"])


@pytest.mark.parametrize("name", ["zephyr_qemu_m33"])
def test_an_mlperf_project_answers_the_greeting(keywords, name, folder):
    firmware = built(keywords, name, folder, "mlperf-tiny")
    with launch(firmware) as link:
        assert console.greet(link, firmware, "mlperf-tiny") == ["m-name-dut-[tvmicro]", "m-model-[kws01]"]


def test_an_assertion_outlives_nxps_hal():
    checked = te.CFunction("#include <assert.h>\nvoid checked(int32_t x) { assert(x == 12345); }", [int])
    assert b"x == 12345\0" in tvmicro.build({"checked": checked}, "mimxrt1050_evk").path.read_bytes()


def test_a_board_whose_mpu_is_off_gets_a_stack_guard():
    board = find_board("nucleo_l4r5zi").changed(zephyr_board="mps2/an386", uart="uart0", board_overlay="")
    assert "CONFIG_MPU_STACK_GUARD=y" in (tvmicro.build({}, board).path.parent / ".config").read_text()


@pytest.mark.parametrize("name", ["zephyr_qemu_m33"])
def test_a_standalone_project_reads_the_seven(name, folder):
    model = tvmicro.load(EXAMPLE / "digits.tflite")
    firmware = built(model, name, folder, "standalone", [np.load(EXAMPLE / "seven.npy")])
    with launch(firmware) as link:
        assert "largest: 7" in console.greet(link, firmware, "standalone")


def tune_convolution(name):
    builder = Builder("conv")
    weights = np.random.default_rng(0).normal(size=(8, 5, 5, 3))
    model = builder.build(builder.conv(builder.input((1, 16, 16, 3)), weights, padding=2))
    return tvmicro.tune(model, name, tuner="ga", trials=10)


def test_a_float_convolution_tunes():
    assert tune_convolution("zephyr_qemu_m33").search.outcomes == {"ok": 10}


@pytest.mark.parametrize("name", ["stm32f746g_disco", "mimxrt1050_evk"])
def test_its_tuning_image_has_stack_enough(name, monkeypatch):
    class Built(BaseException):
        pass

    def stop_before_flashing(self, firmware, route):
        raise Built(firmware)

    monkeypatch.setattr(West, "launch", stop_before_flashing)
    with pytest.raises(Built) as raised:
        tune_convolution(name)
    (firmware,) = raised.value.args
    bound = stack_bounds(firmware.path)
    # Pointers lead from the server's loop to its handler, and from there to a trial. Drivers need less.
    trial = WRAPPER + max(map(bound, ["trial_prepare", "trial_run", "trial_judge"]))
    handler = bound("handle", trial)
    assert handler > bound("tvmicro_call", trial) > trial
    needed = THREAD_ENTRY + bound("main", handler) + EXCEPTION_FRAME + GUARD
    available = int(re.search(r"CONFIG_MAIN_STACK_SIZE=(\d+)", (firmware.path.parent / ".config").read_text())[1])
    print(f"{name}: {needed} of {available} bytes")
    assert needed <= available


APPLICATION = """
#include <string.h>
#include <zephyr/kernel.h>
#include "digits.h"
static uint8_t arena[DIGITS_ARENA_SIZE] DIGITS_ARENA_ATTRIBUTES;
static const int8_t seven[] = {%s};
int main(void)
{
    digits_init(arena);
    memcpy(digits_input0(arena), seven, sizeof seven);
    digits_run(arena);
    printk("score %%d\\n", digits_output0(arena)[7]);
    return 0;
}
"""


@pytest.mark.parametrize("name", ["existing"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("list(APPEND EXTRA_ZEPHYR_MODULES ${CMAKE_CURRENT_SOURCE_DIR}/model)", ""),
        ("", "include(model/digits.cmake)\ntarget_link_libraries(app PRIVATE digits)"),
    ],
    ids=["module", "fragment"],
)
def test_an_existing_application_takes_a_model_in(name, folder, before, after):
    model, seven = tvmicro.load(EXAMPLE / "digits.tflite"), np.load(EXAMPLE / "seven.npy")
    board, workspace, source = find_board("zephyr_qemu_m3"), find_workspace(), plain_path(folder)
    program_for(model, board, "digits").write(folder / "model")
    find = "find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})"
    script = f"cmake_minimum_required(VERSION 3.20)\n{before}\n{find}\nproject(app C)\n{after}\n"
    main = APPLICATION % ", ".join(map(str, seven.ravel()))
    write_files(
        folder, {"CMakeLists.txt": script + "target_sources(app PRIVATE main.c)\n", "prj.conf": "", "main.c": main}
    )
    command = [sys.executable, "-m", "west", "build", "-b", workspace.board_name(board), "-d", source / "build", source]
    subprocess.run(command, env=os.environ | workspace.environment(), check=True)
    (expected,) = Interpreter(model).run(seven.reshape(model.inputs[0].shape))
    firmware = Firmware(board, folder, folder / "build/zephyr/zephyr.elf")
    with launch(firmware) as link:
        assert f"score {expected[0, 7]}" in console.greet(link, firmware, "standalone")
