"""Generated C in someone else's build: right results, or an error that names the cause."""

import re
import subprocess
from functools import cache

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import tvmicro
from tests.codegen.networks import LINEAR, Network, assert_runs_like_the_reference, residual_network
from tests.codegen.test_c_interface import clang, cross_compile
from tests.kernels.harness import STRICT
from tvmicro import reference
from tvmicro.graph import ops

INSTRUMENTING = [
    "-fstack-protector-all",
    "-finstrument-functions",
    "--coverage",
    "-fprofile-generate",
    "-fsanitize-coverage=trace-pc",
    "-fsanitize=undefined",
    "-pg",
]
HOOKS = """
#define HOOK __attribute__((used, no_instrument_function, no_stack_protector, no_profile_instrument_function))
HOOK void __cyg_profile_func_enter(void *f, void *site) { (void)f; (void)site; }
HOOK void __cyg_profile_func_exit(void *f, void *site) { (void)f; (void)site; }
HOOK void __gcov_init(void *info) { (void)info; }
HOOK void __gcov_exit(void) {}
HOOK void __gcov_merge_add(void *counters, unsigned count) { (void)counters; (void)count; }
"""


@cache
def small_program(cpu):
    net = Network()
    return tvmicro.compile(net.build(net.filter(net.convolve(net.image(1, 6, 6, 8), 8))), cpu, name="model")


@pytest.mark.parametrize(
    "flags", ["-O0 -fstack-protector-all", "-O2 -finstrument-functions", "-O2 --coverage", "-O2 -flto"]
)
def test_instrumented_assembly_is_right(flags, tmp_path):
    (tmp_path / "hooks.c").write_text(HOOKS)
    # A Cortex-A has the same Thumb instructions, and QEMU runs its programs without a board.
    flags = ["-mcpu=cortex-a7", "-mthumb", "--specs=rdimon.specs", *flags.split()]
    assert_runs_like_the_reference(small_program("cortex-m4"), tmp_path, flags, "arm-none-eabi-gcc", ["qemu-arm"])


def test_gcc_drops_no_call_of_a_kernel(tmp_path):
    """For this loop GCC 12 makes an address with a base of 0, and then takes the function to have no effect."""
    net = Network()
    model = net.build(net.apply(ops.Slice((0,) * 4, (1,) * 4), net.image(1, 10, 4, 8), shape=(1, 10, 4, 4)))
    tvmicro.compile(model, "cortex-m55", name="model").write(tmp_path)
    command = ["arm-none-eabi-gcc", "-O2", "-mcpu=cortex-m55", "-mfloat-abi=hard", "-S", "-o-", tmp_path / "model.c"]
    assert re.search(r"\bbl?\s+model_copy_rows", subprocess.check_output(command, text=True))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("cpu", ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"])
def test_no_instrumentation_gets_into_assembly(cpu, compiler, tmp_path):
    program, command = small_program(cpu), clang(cpu) if compiler == "clang" else None
    program.write(tmp_path)
    naked = re.findall(r"^NAKED static void (\w+)", program.files["model.c"], re.MULTILINE)

    def code(*flags):
        done = cross_compile(tmp_path, cpu, "-ffunction-sections", *flags, compiler=command)
        assert done.returncode == 0, done.stderr
        with (tmp_path / "model.o").open("rb") as stream:
            return [ELFFile(stream).get_section_by_name(f".text.{name}").data() for name in naked]

    assert naked
    assert code(*INSTRUMENTING) == code()


def test_models_and_their_weights_share_a_translation_unit_with_a_vendors_macros(tmp_path):
    net = Network()
    large = net.build(net.classify(net.image(1, 3000), 100))
    for name, model, section in [("a", large, ".one"), ("b", residual_network(), ".two"), ("c", large, None)]:
        tvmicro.compile(model, name=name, weights_section=section).write(tmp_path)
    files = ["a.c", "a_constants.c", "b_constants.c", "b.c", "c_constants.c", "c.c"]
    includes = "".join(f'#include "{file}"\n' for file in files)
    source = f"#define UNUSED(x) (void)x\n{includes}void callback(int x) {{ UNUSED(x); }}\n"
    subprocess.run(["cc", *STRICT, "-xc", "-c", "-", "-o", "all.o"], input=source.encode(), cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("target", "named"), [("avr", "32-bit int"), ("msp430", "32-bit int"), ("thumbebv7m-none-eabi", "-mbig-endian")]
)
def test_a_narrow_int_or_another_byte_order_is_an_error(target, named, tmp_path):
    small_program("generic").write(tmp_path)
    command = ["clang", f"--target={target}", "-ffreestanding", "-fsyntax-only", "model.c"]
    assert re.search(f"error: .*{named}", subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr)


def test_helium_without_the_fpu_names_the_setting(tmp_path):
    small_program("cortex-m55").write(tmp_path)
    assert re.search(
        "error: .*-mfloat-abi.*CONFIG_FPU=y", cross_compile(tmp_path, "cortex-m55", "-mfloat-abi=soft").stderr
    )


def test_fast_math_changes_no_result_or_is_an_error(tmp_path):
    net = Network()
    data = net.input((1, 255), np.float32)
    model = net.build(net.quantize(data, **LINEAR))
    program = tvmicro.compile(model, name="model")
    program.write(tmp_path)
    ties = ((np.arange(255) - 127.5) * np.float32(LINEAR["scale"])).astype(np.float32).reshape(data.shape)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "model.c"
        int main(void) {
            static uint8_t arena[MODEL_ARENA_SIZE] MODEL_ARENA_ATTRIBUTES;
            if (fread(model_input0(arena), MODEL_INPUT0_BYTES, 1, stdin)) model_run(arena);
            fwrite(model_output0(arena), MODEL_OUTPUT0_BYTES, 1, stdout);
        }""")
    subprocess.run(["gcc", *STRICT, "-Ofast", "main.c", "model_constants.c", "-lm"], cwd=tmp_path, check=True)
    written = subprocess.check_output([tmp_path / "a.out"], input=ties.tobytes())
    assert written == reference.Interpreter(model).run(ties)[0].tobytes()

    refused = subprocess.run(["clang", "-Ofast", "-c", "model.c"], cwd=tmp_path, capture_output=True, text=True)
    assert re.search("error: .*-Ofast.*-fno-fast-math", refused.stderr)
    subprocess.run(["clang", "-Ofast", "-fno-fast-math", "-c", "model.c"], cwd=tmp_path, check=True)
