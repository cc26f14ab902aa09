"""The example's Makefile firmware, by its UART and through its memory."""

import subprocess

import pytest

import tvmicro
from tests.conftest import DIGITS
from tests.external.helpers import FUNCTIONS, checks_and_tunes, works
from tests.projects.helpers import cli
from tvmicro import rpc
from tvmicro.boards import BuildError, find_board
from tvmicro.errors import UsageError

LINKS = ["mine", "mine_by_probe"]


@pytest.mark.long
@pytest.mark.parametrize("name", LINKS)
def test_it_passes_check_and_tunes(project, name, tmp_path):
    before = {path.name for path in project.iterdir()}
    checks_and_tunes(name, tmp_path / "records.jsonl")
    assert {path.name for path in project.iterdir()} - before == {"tvmicro", "firmware.elf"}


@pytest.mark.parametrize("name", LINKS)
def test_hooks_place_a_fault_and_a_hang(project, name):
    board = find_board(name).changed(build_command="make HOOKS=1")
    with tvmicro.connect(tvmicro.build(FUNCTIONS, board)) as session:
        session.device.link.transport.restart = None  # the firmware resets itself
        with pytest.raises(rpc.HardFaultError, match=r"undefined instruction\) in te_trap at .*:\d+"):
            session.function("trap")()
        with pytest.raises(rpc.HangError, match=r"no return within 0.01 s.* in te_stall at"):
            session.function("stall", timeout=0.01)()
        assert 500 <= session.function("deep")().stack < 700
        assert works(session)


def test_without_hooks_a_crash_is_explained_and_recovered_from(mine):
    with tvmicro.connect(tvmicro.build(FUNCTIONS, mine)) as session:
        with pytest.raises(rpc.OverrunError):
            session.function("put")(session.zeros(4, "int8"), 4)
        assert works(session)
        session.device.link.transport.patience = 3
        with pytest.raises(rpc.FaultError, match=r"'trap'.*crashed or hangs.*tvmicro_crashed.*was restarted"):
            session.function("trap", timeout=0.001)()
        assert works(session)


def test_an_edit_of_the_users_is_built_and_their_files_are_safe(project, mine):
    tvmicro.build(FUNCTIONS, mine)
    (project / "tvmicro" / "notes.h").write_text("mine")
    (project / "main.c").write_text("#error my edit")
    with pytest.raises(BuildError, match="my edit"):
        tvmicro.build(FUNCTIONS, mine)
    with pytest.raises(BuildError, match=r"left .* as it was"):
        tvmicro.build({}, mine.changed(build_command="true"))
    assert (project / "tvmicro" / "notes.h").read_text() == "mine"
    assert not list((project / "tvmicro").glob("*trap*"))
    (project / "tvmicro" / "model.c").write_text("mine")
    with pytest.raises(UsageError, match=r"model\.c is not on tvmicro's list"):
        tvmicro.build(tvmicro.load(DIGITS), mine)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"project": "/no/such"}, "is no folder"),
        ({"build_command": "true", "image": "other.elf"}, r"made no .*other\.elf"),
        ({"build_command": "nonesuch"}, "needs nonesuch"),
        ({"cflags": "-Os"}, "give the flags there"),
    ],
)
def test_a_mistake_in_the_entry_is_named(mine, keys, message):
    with pytest.raises((BuildError, UsageError), match=message):
        tvmicro.build({}, mine.changed(**keys))


def steps(status):
    checks = cli("doctor", "--board", "mine", status=status)["checks"]
    return {check["name"].removeprefix("mine: "): check for check in checks if check["name"].startswith("mine: ")}


@pytest.mark.long
def test_doctor_tries_a_port_and_finds_a_wrong_clock(project):
    assert list(steps(0)) == ["build", "flash", "echo", "clock", "memory"]
    main = project / "main.c"
    main.write_text(main.read_text().replace("second = CLOCK_HZ", "second = 20000000"))
    found = steps(1)
    assert [check["ok"] for check in found.values()] == [True, True, True, False]
    assert "2.50 instructions" in found["clock"]["detail"]


def test_port_writes_a_skeleton_that_compiles_and_keeps_what_is_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = "# my boards\nboards:\n    small:\n        extends: qemu_m4\n"
    (tmp_path / "boards.yaml").write_text(own)
    cli("port", "a: b", "--name", "Node", "--ram", "8K", "--cpu", "generic")
    assert (tmp_path / "boards.yaml").read_text().startswith(own)
    assert find_board("node").project == str(tmp_path / "a: b") and find_board("small")
    sources = list((tmp_path / "a: b").rglob("*.c"))
    for compiler in ["cc"], ["avr-gcc", "-mmcu=atmega2560"]:
        flags = ["-std=gnu99", "-Wall", "-Wextra", "-Werror", "-Ia: b/tvmicro", "-fsyntax-only"]
        subprocess.run([*compiler, *flags, *sources], check=True)
    (tmp_path / "a: b" / "tvmicro_callbacks.c").write_text("mine")
    assert len(cli("port", "a: b", "--name", "node")["kept"]) == 2
    assert (tmp_path / "a: b" / "tvmicro_callbacks.c").read_text() == "mine"
    cli("port", "pico", "--name", "pico", "--chip", "rp2040")
    assert find_board("pico").target.chip.name == "rp2040"
    assert "unknown CPU" in cli("port", "new", "--cpu", "z80", status=2)["error"]
    assert not (tmp_path / "new").exists()
