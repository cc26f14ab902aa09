import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.device.functions import MODULE, add_works, c_function
from tvmicro import boards, rpc
from tvmicro.boards import cache
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware, check_fit, room
from tvmicro.errors import UsageError
from tvmicro.module import Function, Module, Parameter


def module(body="", top="", stack=512):
    source = f"#include <stdint.h>\n{top}\nvoid f(int32_t *out) {{\n{body}\n}}\n"
    return Module({"f.c": source}, (c_function("f", ("int32", (1,)), stack=stack),))


def result(firmware):
    with open_session(firmware) as session:
        out = session.zeros(1, "int32")
        session.function("f")(out)
        return out.numpy()[0]


def log(firmware):
    return (firmware.folder / "build" / "build.log").read_text().splitlines()


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMICRO_CACHE", str(tmp_path / "mon cache, déjà $vu's"))


@pytest.mark.parametrize("name", ["host", "qemu_m4"])
def test_builds_are_cached_under_any_path(name, fresh_cache):
    first = build_firmware(module("*out = 1;"), name)
    built = first.path.stat().st_mtime_ns
    assert build_firmware(module("*out = 1;"), name) == first
    assert first.path.stat().st_mtime_ns == built
    second = build_firmware(module("*out = 2;", stack=900), name)
    assert len(log(second)) == 1 < len(log(first))
    assert all(line.startswith("$ ") for line in log(first)), "the runtime has warnings"
    assert (result(first), result(second)) == (1, 2)
    assert first.build_id != second.build_id
    second.path.unlink()
    with pytest.raises(UsageError, match="is gone"):
        open_session(second)
    assert build_firmware(module("*out = 2;", stack=900), name).path.exists()


def test_processes_share_the_cache(fresh_cache):
    script = "from tests.boards.test_build import *; print(result(build_firmware(module('*out = 5;'), 'host')))"
    root = Path(__file__).parents[2]
    runs = [subprocess.Popen([sys.executable, "-c", script], cwd=root, stdout=subprocess.PIPE) for _ in range(2)]
    assert [run.communicate()[0] for run in runs] == [b"5\n", b"5\n"]


def test_only_old_builds_are_pruned(fresh_cache, monkeypatch):
    monkeypatch.setattr(cache, "_KEPT_BUILDS", 1)
    for key in ("aa", "bb", "cc"):
        with cache.build_folder(key) as folder:
            if key == "aa":
                os.utime(folder, (0, 0))
    cache.prune()
    assert sorted(path.name for path in folder.parent.iterdir()) == ["bb", "cc"]


@pytest.mark.parametrize(
    ("body", "error"),
    [("int unused;\n*out = oops;", "f.c:5:8: error: .oops"), ("void g(void); g();", "reference to .g")],
)
def test_a_failed_build_shows_the_first_error_and_the_log(body, error):
    with pytest.raises(boards.BuildError, match=error) as caught:
        build_firmware(module(body), "qemu_m4")
    assert "unused" in Path(str(caught.value).partition("The whole log is ")[2]).read_text()


def test_a_missing_tool_says_how_to_get_it(fresh_cache, monkeypatch):
    firmware = build_firmware(module(), "qemu_m4")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(boards.BuildError, match="apt install gcc-arm-none-eabi"):
        build_firmware(module("*out = 3;"), "qemu_m4")
    with pytest.raises(rpc.LinkError, match="cannot start qemu-system-arm"):
        open_session(firmware)


@pytest.mark.parametrize(("memory", "qualifier"), [("flash", "const"), ("RAM", "")])
def test_too_large_gives_both_sizes(memory, qualifier):
    big = module("*out = big[*out];", f"{qualifier} uint8_t big[5 << 20]{' = {1}' if qualifier else ''};")
    with pytest.raises(boards.TooLargeError) as caught:
        build_firmware(big, "qemu_m4")
    assert (caught.value.memory, caught.value.available) == (memory, 4 << 20)
    assert 0 < caught.value.needed - (5 << 20) < 10_000


@pytest.mark.parametrize("name", ["qemu_m0", "qemu_m55"])
def test_what_the_static_check_passes_does_fit(name):
    board = boards.find_board(name).changed(ram="16K", flash="32K")
    left = room(board, stack=512)
    flash, array = left.flash - 100, left.ram - 112
    check_fit(board, flash, [array], stack=512)
    firmware = build_firmware(module("*out = big[*out];", f"const uint8_t big[{flash}] = {{1}};"), board)
    with open_session(firmware) as session:
        assert session.zeros(array, "uint8").alive
    with pytest.raises(boards.TooLargeError, match=f"16,385 bytes of RAM, and {name} has 16,384"):
        check_fit(board, flash, [array + 1], stack=512)


def test_the_stack_follows_the_declared_need():
    body = "volatile uint8_t big[50000]; for (int i = 0; i < 50000; i++) big[i] = 1; *out = big[*out];"
    assert result(build_firmware(module(body, stack=50100), "qemu_m4")) == 1
    with pytest.raises(rpc.StackOverflowError):
        result(build_firmware(module(body), "qemu_m4"))


@pytest.mark.parametrize("flags", [["-O0"], pytest.param(["-Os", "-flto"], marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["host", "qemu_m0"])
def test_other_compiler_flags(name, flags):
    with open_session(build_firmware(MODULE, boards.find_board(name).changed(cflags=flags))) as session:
        assert 1000 <= session.function("use_stack")().stack < 1200
        with pytest.raises(rpc.StackOverflowError):
            session.function("recurse")(10**8)
        assert add_works(session)


@pytest.mark.parametrize("abi", ["soft", pytest.param("softfp", marks=pytest.mark.long)])
def test_a_float_abi_in_cflags_replaces_the_boards_own(abi):
    halves = module("volatile float x = 9; *out = x / 2 * 10;", "#ifdef __ARM_PCS_VFP\n#error hard floats\n#endif")
    board = boards.find_board("qemu_m4").changed(cflags=f"-mfloat-abi={abi}")
    assert result(build_firmware(halves, board)) == 45
    with pytest.raises(boards.BuildError, match=f"both -mfloat-abi=hard and -mfloat-abi={abi}"):
        build_firmware(halves, board.changed(cflags=["-mfloat-abi=hard", *board.cflags]))


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=pytest.mark.long)])
def test_flags_reach_the_compiler_whole(compiler):
    board = boards.find_board("host").changed(compiler=compiler, cflags=[r'''-DTEXT="it's a \\ $x"''', "-Werror"])
    firmware = build_firmware(module("*out = sizeof TEXT;"), board)
    assert result(firmware) == 12


def test_address_sanitizer_sees_a_read_past_an_argument():
    firmware = build_firmware(module("*out = out[1];"), boards.find_board("host").changed(cflags="-fsanitize=address"))
    with pytest.raises(rpc.ResetError, match=r"(?s)AddressSanitizer.*READ of size 4"):
        result(firmware)


def test_names_stay_text():
    name, parameter = 'é "*/ ??/ \\', Parameter("%s\n", np.dtype("int32"), (1,))
    odd = Module(module("*out = 1;").files, (Function(name, "f", (parameter,)),))
    with open_session(build_firmware(odd, "host")) as session:
        assert session.signature(name).parameters == (parameter,)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Module({"../x.c": ""}, ()), "cannot name a file"),
        (Module({}, (Function("f", "f();", ()),)), "not the name of a C function"),
        (Module({}, (c_function("f"), c_function("f"))), "2 functions are named"),
        (Module({}, (c_function("f", *[int] * 25),)), "25 parameters"),
    ],
)
def test_bad_modules_are_refused(bad, message):
    with pytest.raises(UsageError, match=message):
        build_firmware(bad, "host")


def test_a_bare_board_needs_a_core_to_build_for():
    generic = boards.find_board("qemu_m4").changed(cpu="generic")
    for board in generic, generic.changed(cpu="native"):
        with pytest.raises(UsageError, match="names no Cortex-M"):
            build_firmware(module(), board)
    assert result(build_firmware(module("*out = __ARM_ARCH;"), generic.changed(cflags="-mcpu=cortex-m4"))) == 7
