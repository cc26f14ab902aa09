import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.projects.helpers import DIGITS, EXAMPLE, cli, dense_model, program_for
from tvmicro.boards import BuildError, all_boards, find_board
from tvmicro.boards.connection import launch
from tvmicro.errors import ModelError, UsageError
from tvmicro.graph.builder import Builder
from tvmicro.projects import console, open_project, write_project
from tvmicro.projects.generate import render_project
from tvmicro.reference import Interpreter
from tvmicro.rpc.errors import DeviceError

SEVEN = EXAMPLE / "seven.npy"


def output_of(folder):
    firmware = open_project(folder).build()
    assert "warning" not in (folder / "build" / "build.log").read_text()
    with launch(firmware) as link:
        return console.greet(link, firmware, "standalone")


@pytest.mark.parametrize("board", ["host", pytest.param("qemu_m0", marks=pytest.mark.long)])
def test_a_standalone_project_reads_the_seven(board, digits, tmp_path):
    model, folder = tmp_path / 'ré"seau ${x}*; 1.tflite', tmp_path / "mon projét $1 (copy)"
    shutil.copy(DIGITS, model)
    written = cli("project", model, "--board", board, "--kind", "standalone", "--input", SEVEN, "-o", folder)
    assert written["name"] == "r_seau_x_1"
    output = cli("flash", folder)["output"]
    (expected,) = Interpreter(digits).run(np.load(SEVEN).reshape(digits.inputs[0].shape))
    assert output[:2] == [f"output0: {' '.join(map(str, expected.ravel()))}", "largest: 7"]
    assert output[2].endswith(" us" if board == "host" else " instructions (emulated)")


def test_a_program_that_has_ended_is_still_heard(digits, tmp_path):
    write_project(program_for(digits, "host"), find_board("host"), tmp_path, "standalone")
    built = open_project(tmp_path).build()
    for firmware in built, replace(built, board=built.board.changed(remote="sh -c")):
        with launch(firmware) as link:
            while link.process.running:
                time.sleep(0.01)
            link.write(bytes(1 << 20))
            lines = console.greet(link, firmware, "standalone")
            assert [line.partition(":")[0] for line in lines] == ["output0", "largest", "time"]
            with pytest.raises(DeviceError, match="its program has ended with status 0"):
                link.read()
            console.serve(link, print)  # which has nothing left to offer, and returns


def test_a_failed_link_keeps_the_image_and_endless_output_is_cut_short(tmp_path):
    write_project(program_for(dense_model(8, 2), "host"), find_board("host"), tmp_path, "standalone")
    main = tmp_path / "src/main.c"
    main.write_text('#include <stdio.h>\nvoid tvmicro_main(void) { for (;;) puts("again"); }\n')
    assert output_of(tmp_path)[:1000] == ["again"] * 1000
    image = (tmp_path / "build/firmware.elf").read_bytes()
    main.write_text("")
    with pytest.raises(BuildError, match="undefined reference"):
        open_project(tmp_path).build()
    assert (tmp_path / "build/firmware.elf").read_bytes() == image


def test_a_moved_project_builds_with_make_alone(digits, tmp_path):
    write_project(program_for(digits, "host"), find_board("host"), tmp_path / "here", "standalone")
    folder = (tmp_path / "here").rename(tmp_path / "over there")
    subprocess.run(["make"], cwd=folder, check=True)
    result = subprocess.run([folder / "build/firmware.elf"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert result.stdout.startswith(b"output0: ")


def test_several_inputs_and_outputs_and_awkward_floats(tmp_path):
    builder = Builder()
    left, right = builder.input((1, 70)), builder.input((1, 70))
    model = builder.build(builder.add(left, right), builder.mul(left, right))
    values = np.resize(np.float32([0.9999999, -2.5, 3e12, np.inf, 0, -1e-3]), (1, 70))
    write_project(
        program_for(model, "host"), find_board("host"), tmp_path, "standalone", [values, np.ones_like(values)]
    )
    lines = output_of(tmp_path)
    for line, expected in zip(lines[0:4:2], Interpreter(model).run(values, np.ones_like(values)), strict=True):
        assert line.endswith(" ...")
        np.testing.assert_allclose(list(map(float, line.split()[1:-1])), expected[0, :64], rtol=1e-6, atol=1e-6)


@pytest.mark.long
def test_a_served_host_driven_project_can_be_attached(digits, tmp_path):
    cli("project", DIGITS, "--board", "qemu_m3", "-o", tmp_path)
    built = cli("build", tmp_path)
    assert built["image"] == str(tmp_path / "build" / "firmware.elf")
    assert 4096 < built["flash"] < 65536
    command = [sys.executable, "-m", "tvmicro", "flash", tmp_path, "--serve", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            port = json.loads(server.stdout.readline())["port"]
            with tvmicro.attach(port, tvmicro.build(digits, "qemu_m3")) as session:
                assert session.run(np.load(SEVEN))[0].argmax() == 7
        finally:
            server.terminate()
    assert server.returncode == -signal.SIGTERM


def test_a_mistake_in_main_is_shown_by_the_build_or_the_run(digits, tmp_path):
    write_project(program_for(digits, "qemu_m3"), find_board("qemu_m3"), tmp_path, "standalone")
    (tmp_path / "src/main.c").write_text("void tvmicro_main(void) { oops; }\n")
    message = cli("build", tmp_path, status=1)["error"]
    assert "main.c:1:27: error:" in message
    assert str(tmp_path / "build" / "build.log") in message
    (tmp_path / "src/main.c").write_text("void tvmicro_main(void) { __builtin_trap(); }\n")
    with pytest.raises(DeviceError, match=r"fault: crash at 0x0000[0-9a-f]{4}"):
        output_of(tmp_path)


def test_what_does_not_fit_is_refused_before_anything_is_written(tmp_path):
    small = find_board("nucleo_l4r5zi").changed(ram="64 KiB")
    with pytest.raises(ModelError, match=r"needs 1\d\d,\d\d\d bytes of RAM, and nucleo_l4r5zi has 65,536"):
        write_project(program_for(dense_model(27648, 2), "qemu_m4"), small, tmp_path / "new", "mlperf-tiny")
    with pytest.raises(UsageError, match="stack of 256 bytes is too small"):
        write_project(program_for(dense_model(8, 2), small), small.changed(stack=256), tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_zephyr_options_are_refused_elsewhere(tmp_path):
    arguments = ["project", DIGITS, "--board", "host", "--kconfig", "CONFIG_LOG=y", "-o", tmp_path]
    assert "are for Zephyr" in cli(*arguments, status=2)["error"]


@pytest.mark.parametrize(
    "board", [board for board in all_boards() if board.platform != "gpu"], ids=lambda board: board.name
)
def test_every_kind_renders_for_every_board(board):
    program = program_for(dense_model(490, 12), board)
    for kind, expected in [
        ("host-driven", "runtime/tvmicro_server.c"),
        ("standalone", "src/sample.h"),
        ("mlperf-tiny", "runtime/mlperf_runner.c"),
    ]:
        files, manifest = render_project(program, board, kind)
        assert {expected, "src/net.c", "runtime/tvmicro_port.h"} <= files.keys() == manifest.files.keys()
        assert ("CMakeLists.txt" in files) == (board.platform == "zephyr") != ("Makefile" in files)
        described = type(board).parse(json.loads(manifest.text())["board"], "manifest")
        assert described.model_dump(exclude={"console"}) == board.model_dump(exclude={"console"})


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_a_cmake_project_takes_a_model_in_with_two_lines(tmp_path):
    builder = Builder()
    tvmicro.compile(builder.build(builder.softmax(builder.input((1, 4)))), name="net").write(tmp_path / "mon modèle")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_executable(app main.c)\n"
        'include("mon modèle/net.cmake")\ntarget_link_libraries(app PRIVATE net)\n'
    )
    (tmp_path / "main.c").write_text(
        '#include "net.h"\nstatic char arena[NET_ARENA_SIZE] NET_ARENA_ATTRIBUTES;\n'
        "int main(void) { net_init(arena); net_run(arena); return (int)(100 * net_output0(arena)[0] + 0.5f); }\n"
    )
    for command in ["cmake", "-B", "build"], ["cmake", "--build", "build"]:
        subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.call([tmp_path / "build" / "app"]) == 25
