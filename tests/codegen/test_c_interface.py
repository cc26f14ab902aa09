import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import tvmicro
from tests.codegen.networks import LINEAR, Network, assert_runs_like_the_reference, residual_network
from tests.conftest import DIGITS, ROOT
from tests.kernels.harness import STRICT
from tvmicro import ctext
from tvmicro.graph import Builder

CORES = {
    "cortex-m0plus": [],
    "cortex-m3": [],
    "cortex-m4": ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"],
    "cortex-m7": ["-mfloat-abi=soft"],
    "cortex-m33": ["-mfloat-abi=softfp", "-mfpu=fpv5-sp-d16"],
    "cortex-m55": ["-mfloat-abi=hard"],
    "rv32imc": ["-march=rv32imc", "-mabi=ilp32"],
    "rv32imc-zve32x": ["-march=rv32imc_zve32x", "-mabi=ilp32"],
}


def gcc(cpu):
    return ("riscv64-unknown-elf-gcc", "--specs=picolibc.specs") if cpu.startswith("rv32") else ("arm-none-eabi-gcc",)


def cross_compile(folder, cpu, *flags, compiler=None):
    command = [
        *(compiler or gcc(cpu)),
        *([] if cpu.startswith("rv32") else [f"-mcpu={cpu}", "-mthumb"]),
        *CORES[cpu],
        "-std=c99",
        *STRICT,
        *flags,
        "-c",
        *folder.glob("*.c"),
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def clang(cpu="cortex-m4"):
    """With the C library's headers that GCC uses."""
    search = subprocess.run([*gcc(cpu), "-xc", "-M", "-"], input=b"#include <math.h>", capture_output=True)
    header = next(word for word in search.stdout.decode().split() if word.endswith("/math.h"))
    triple = "riscv32-unknown-elf" if cpu.startswith("rv32") else "arm-none-eabi"
    return "clang", f"--target={triple}", "-isystem", header.removesuffix("math.h")


@pytest.mark.parametrize("cpu", CORES)
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_gcc_and_clang_build_it_without_warnings(cpu, dtype, tmp_path):
    net = Builder()
    data = net.depthwise(net.conv(net.input((1, 8, 8, 4)), np.ones((8, 3, 3, 4))), np.ones((1, 3, 3, 8)))
    model = residual_network() if dtype == np.int8 else net.build(net.softmax(net.dense(data, np.ones((4, 512)))))
    tvmicro.compile(model, cpu, optimize="ram").write(tmp_path)
    for done in (cross_compile(tmp_path, cpu, "-O2"), cross_compile(tmp_path, cpu, "-Os", compiler=clang(cpu))):
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("flags", ["-O0 -fno-builtin", "-Os -fno-omit-frame-pointer", "-O3"])
@pytest.mark.parametrize(
    "board", ["qemu_m4", *(pytest.param(f"qemu_{core}", marks=pytest.mark.long) for core in ("m0", "rv32", "rv32v"))]
)
def test_it_is_right_and_within_its_stack_bound_at_every_level(board, flags):
    board = tvmicro.boards.find_board(board).changed(cflags=flags)
    with tvmicro.connect(tvmicro.build(residual_network(), board, optimize="ram")) as session:
        assert session.check().difference is None
        assert 0 < session.profile().stack <= session.program.plan.stack


def test_clang_builds_portable_c_that_is_right(tmp_path):
    assert_runs_like_the_reference(tvmicro.compile(residual_network(), name="model"), tmp_path, ["-O3"], "clang")


def test_building_for_the_wrong_core_says_so(tmp_path):
    tvmicro.compile(residual_network(), "cortex-m4").write(tmp_path)
    assert "was compiled for cortex-m4" in cross_compile(tmp_path, "cortex-m3").stderr


def test_two_models_link_into_one_cpp_program_and_share_an_arena(tmp_path):
    tvmicro.compile(tvmicro.load(DIGITS), name="digits").write(tmp_path)
    tvmicro.compile(residual_network(), name="other").write(tmp_path)
    (tmp_path / "main.cpp").write_text(f"""
        #include <algorithm>
        #include "digits.h"
        #include "other.h"
        static_assert(DIGITS_STATE_SIZE + OTHER_STATE_SIZE == 0 && DIGITS_INPUT0_ZERO_POINT == -128, "");
        static uint8_t arena[std::max(DIGITS_ARENA_SIZE, OTHER_ARENA_SIZE)] DIGITS_ARENA_ATTRIBUTES;
        static const int8_t seven[DIGITS_INPUT0_COUNT] = {ctext.initializer(np.load(DIGITS.with_name("seven.npy")))};
        int main() {{
            digits_init(arena);
            other_init(arena);
            other_run(arena);
            std::copy_n(seven, DIGITS_INPUT0_COUNT, digits_input0(arena));
            digits_run(arena);
            const int8_t *scores = digits_output0(arena);
            return std::max_element(scores, scores + DIGITS_OUTPUT0_COUNT) - scores;
        }}""")
    subprocess.run(["cc", "-c", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    subprocess.run(["g++", *STRICT, "main.cpp", *tmp_path.glob("*.o")], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 7


def test_weights_arena_and_kernels_go_in_their_sections_and_nothing_is_writable(tmp_path):
    sections = {"weights_section": ".qspi", "arena_section": ".dtcm", "code_section": ".itcm"}
    program = tvmicro.compile(residual_network(), "cortex-m4", name="m", **sections)
    program.write(tmp_path)
    (tmp_path / "user.c").write_text('#include "m.h"\nuint8_t arena[M_ARENA_SIZE] M_ARENA_ATTRIBUTES;\n')
    assert cross_compile(tmp_path, "cortex-m4", "-O2").returncode == 0
    sizes = {}
    for path in tmp_path.glob("*.o"):
        with path.open("rb") as stream:
            for section in ELFFile(stream).iter_sections():
                sizes[section.name] = sizes.get(section.name, 0) + section["sh_size"]
    assert sizes[".qspi"] >= program.constant_bytes
    assert sizes[".dtcm"] == program.arena
    assert sizes[".itcm"] > sizes[".text"]
    assert sizes[".data"] == sizes[".bss"] == 0


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_only_the_driver_stays_out_of_the_code_section(level, tmp_path):
    program = tvmicro.compile(residual_network(), name="m", code_section=".itcm")
    assert "lanes_max" in program.files["m.c"]
    program.write(tmp_path)
    assert cross_compile(tmp_path, "cortex-m4", level).returncode == 0
    with (tmp_path / "m.o").open("rb") as stream:
        elf = ELFFile(stream)
        functions = [s for s in elf.get_section_by_name(".symtab").iter_symbols() if s["st_info"]["type"] == "STT_FUNC"]
        cold = [function.name for function in functions if elf.get_section(function["st_shndx"]).name != ".itcm"]
    assert all(name.startswith(("m_init", "m_run", "m_input", "m_output", "m_step")) for name in cold), cold


def test_equal_layers_share_their_code_and_weights():
    def program(layers):
        net = Network()
        data, weights = net.input((1, 6, 6, 8), np.int8, **LINEAR), net.parameters((8, 3, 3, 8), 0)
        for _ in range(layers):
            data = net.conv(data, *weights, **LINEAR)
        return tvmicro.compile(net.build(data), name="model")

    one, four = program(1), program(4)
    assert four.constant_bytes == one.constant_bytes
    assert four.files["model.c"].count("NOINLINE static") == 1


def test_weights_too_many_for_an_initialiser_arrive_whole(tmp_path):
    net = Network()
    program = tvmicro.compile(net.build(net.classify(net.image(1, 3000), 100)), name="model")
    assert "const char" in program.files["model_constants.c"]
    assert_runs_like_the_reference(program, tmp_path)


def test_names_stay_text(tmp_path):
    hostile = '*/ #error "x" /* ??/\n\\ é\x1b'
    net = Network(name=hostile)
    data = net.input((1, 4), np.int8, name=hostile, **LINEAR)
    model = net.build(net.relu(data, name=hostile + "\\"))
    assert_runs_like_the_reference(tvmicro.compile(model, name="model"), tmp_path, ["-std=c11"])
    assert tvmicro.compile(replace(model, name="9 lives-é")).name == "model_9_lives"
    with pytest.raises(tvmicro.Error, match="cannot start a name in C"):
        tvmicro.compile(model, name="../up")
    for taken in ("math", "Strings", "app", "kws_constants"):
        assert tvmicro.compile(replace(model, name=taken)).name == f"{taken}_model"
    with pytest.raises(tvmicro.Error, match="no linker section"):
        tvmicro.compile(model, weights_section='a")))')


def test_only_generated_files_are_replaced(tmp_path):
    model = residual_network()
    for _ in range(2):
        tvmicro.compile(model, name="other").write(tmp_path)
    (tmp_path / "main.c").write_text("int main(void) {}")
    with pytest.raises(tvmicro.Error, match=r"main\.c is not tvmicro's"):
        tvmicro.compile(model, name="main").write(tmp_path)
    assert [path.read_text() for path in tmp_path.glob("main*")] == ["int main(void) {}"]


def test_the_same_model_gives_the_same_bytes_in_every_process():
    script = (
        "import tvmicro; from tests.codegen.networks import random_network as network;"
        "print([tvmicro.compile(network(seed), 'cortex-m4', optimize='ram').files for seed in (1, 2)])"
    )
    runs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env, cwd=ROOT) for env in runs)
    assert first == second


@pytest.mark.parametrize(
    ("value", "text"),
    [(-(2**31), "(-2147483647 - 1)"), (0.1, "0.1f"), (1e-40, "1e-40f"), (3.0, "3.0f"), (-np.inf, "-INFINITY")],
)
def test_literals(value, text):
    assert ctext.literal(value) == text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("optimize", ["speed", "flash"])
def test_weights_that_are_not_finite_compile_without_a_warning(optimize):
    net, weights = Builder(), np.resize(np.float32([np.inf, -np.inf, 3e38, 3e38]), (8, 3, 3, 8))
    model = net.build(net.conv(net.input((1, 12, 12, 8)), weights))
    assert "INFINITY" in "".join(tvmicro.compile(model, "cortex-m4", optimize=optimize).files.values())
