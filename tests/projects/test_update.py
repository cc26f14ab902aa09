import json

import pytest

from tests.projects.helpers import dense_model, program_for
from tvmicro.boards import find_board
from tvmicro.errors import UsageError
from tvmicro.projects import open_project, write_project

BOARD = find_board("qemu_m3")


def write(folder, seed=0, kind="standalone", name="net", board=BOARD, **options):
    return write_project(program_for(dense_model(8, 3, seed), board, name), board, folder, kind, **options)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "project")
    return tmp_path / "project"


def test_a_retrained_model_keeps_the_edits_to_main(folder):
    (folder / "src/main.c").write_text("mine")
    (folder / "src/sensor.c").write_text("mine too")
    changes = write(folder, seed=1)
    assert "src/net_constants.c" in changes.written
    assert changes.kept == ["src/main.c"]
    assert (folder / "src/main.c").read_text() == "mine"
    assert (folder / "src/sensor.c").read_text() == "mine too"
    with pytest.raises(UsageError, match=r"src/main\.c"):  # it is still known to be edited
        write(folder, kind="host-driven")


def test_an_edit_that_would_be_replaced_stops_everything_until_forced(folder):
    (folder / "src/net_constants.c").write_text("mine")
    (folder / "src/net_constants.c.orig").write_text("older")
    before = contents(folder)
    with pytest.raises(UsageError, match=r"nothing was written.*src/net_constants\.c.*--force"):
        write(folder, seed=1)
    assert contents(folder) == before
    assert write(folder, seed=1, force=True).saved == ["src/net_constants.c.orig1"]
    after = contents(folder)
    assert (after["src/net_constants.c.orig"], after["src/net_constants.c.orig1"]) == (b"older", b"mine")
    assert b"const" in after["src/net_constants.c"]


def test_an_edit_to_the_manifests_board_is_an_edit_too(folder):
    path = folder / "tvmicro.json"
    path.write_text(path.read_text().replace("arm-none-eabi-gcc", "my-gcc").replace('"version": 1', '"version": "1"'))
    for seed in (1, 2):
        assert write(folder, seed).kept == ["tvmicro.json"]
        assert open_project(folder).board.compiler == "my-gcc"
    faster, edited = BOARD.changed(baud=921600), path.read_text()
    with pytest.raises(UsageError, match=r"nothing was written.*tvmicro\.json"):
        write(folder, board=faster)
    assert write(folder, board=faster, force=True).saved == ["tvmicro.json.orig"]
    assert ((folder / "tvmicro.json.orig").read_text(), open_project(folder).board) == (edited, faster)


def test_regenerating_gives_what_a_fresh_folder_gets(folder, tmp_path):
    (folder / "Makefile").unlink()
    assert "src/main.c" in write(folder, kind="host-driven", name="other").removed
    write(tmp_path / "fresh", kind="host-driven", name="other")
    assert contents(folder) == contents(tmp_path / "fresh")


def test_windows_line_ends_are_no_edit(folder):
    for name, content in contents(folder).items():
        (folder / name).write_bytes(content.replace(b"\n", b"\r\n"))
    changes = write(folder, seed=1)
    assert "src/net_constants.c" in changes.written
    assert not changes.kept


def test_a_foreign_folder_keeps_its_files(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UsageError, match=r"README\.md"):
        write(tmp_path)
    assert contents(tmp_path) == {"README.md": b"mine"}


def test_a_failed_write_changes_nothing(tmp_path):
    (tmp_path / "src").write_text("a file where a folder belongs")
    with pytest.raises(OSError, match="src"):
        write(tmp_path)
    assert list(contents(tmp_path)) == ["src"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2.*Upgrade"),
        ({"kind": "other"}, "damaged: kind"),
        ({"files": {"../victim": "0"}}, "outside the project"),
        ({"board": {"platform": "baremetal"}}, "board: name"),
        ({"board": {"platform": "bare"}}, r"tvmicro\.json: board: unknown platform"),
    ],
)
def test_a_bad_manifest_is_named(folder, change, message):
    path = folder / "tvmicro.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UsageError, match=message):
        open_project(folder)


def test_a_torn_or_missing_manifest_is_named(folder):
    (folder / "tvmicro.json").write_text('{"version": 1, "ki')
    with pytest.raises(UsageError, match="is not JSON"):
        open_project(folder)
    with pytest.raises(UsageError, match="is no project"):
        open_project(folder / "src")


@pytest.mark.parametrize("name", ["main", "Sample", "tvmicro_port"])
def test_a_name_that_the_project_uses_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="another --name"):
        write(tmp_path, name=name)
