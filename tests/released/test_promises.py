"""What users wrote for release 0.1.0, or stored with it, still works. The files beside this one never change.

That release wrote records.jsonl and the projects from the example model, and read boards.yaml as boards.json has it.
interface.txt lists its documented names with their parameters, and its commands with their flags.
"""

import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tvmicro
from tests.conftest import DIGITS, ROOT
from tests.device.relay import Relay
from tests.projects.helpers import cli
from tests.tuning.helpers import lines, trials
from tvmicro import boards, kernels, rpc
from tvmicro.boards.connection import launch
from tvmicro.cli import cli as commands
from tvmicro.job import Job
from tvmicro.projects import open_project
from tvmicro.tuning.records import RecordFile

HERE = Path(__file__).parent
RECORDS, SEVEN = HERE / "records.jsonl", DIGITS.with_name("seven.npy")
RETIRED_FAMILIES = set()  # their records are skipped. One that is only renamed needs a migration instead.


def test_records_load_whole_and_a_further_run_keeps_them(tmp_path, caplog):
    loaded = [line.model_dump(mode="json", exclude_none=True) for line in RecordFile(RECORDS).lines]
    assert loaded == lines(RECORDS) and not caplog.text
    path = shutil.copy(RECORDS, tmp_path / "records.jsonl")
    tvmicro.tune(tvmicro.load(DIGITS), "host", records=path, trials=1)
    assert path.read_bytes().startswith(RECORDS.read_bytes()) and len(trials(path)) == len(trials(RECORDS)) + 1


@pytest.mark.parametrize("cpu", sorted({record["cpu"] for record in trials(RECORDS)}))
def test_records_apply_while_their_kernels_version_is_the_same(cpu, caplog):
    versions = dict.fromkeys(RETIRED_FAMILIES) | {name: family.version for name, family in kernels.families().items()}
    records = [record for record in trials(RECORDS) if record["cpu"] == cpu]
    current = sum(versions[record["config"]["family"]] == record["kernel_version"] for record in records)
    job = Job.of(tvmicro.load(DIGITS), cpu, None, RECORDS)
    job.compile()
    assert job.records_used == current
    assert ("kernels that have changed" in caplog.text) == (current < len(records))


@pytest.fixture
def own_boards(monkeypatch):
    monkeypatch.setenv("TVMICRO_BOARDS", str(HERE / "boards.yaml"))


def test_boards_are_read_as_before(own_boards):
    for name, before in json.loads((HERE / "boards.json").read_text()).items():
        board = boards.find_board(name)
        assert before.items() <= board.model_dump(mode="json").items()
        assert board.target.cpu == before.get("cpu", board.cpu)


@pytest.mark.parametrize("board", ["node", pytest.param("own_machine", marks=pytest.mark.long)])
def test_they_still_run_a_model(board, own_boards):
    with tvmicro.connect(tvmicro.build(tvmicro.load(DIGITS), board)) as session:
        assert session.run(np.load(SEVEN))[0].argmax() == 7


@pytest.fixture
def projects(tmp_path):
    with tarfile.open(HERE / "projects.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path


def test_a_project_runs_as_it_is_and_is_regenerated_around_its_owners_files(projects):
    folder = projects / "standalone"
    assert "largest: 7" in cli("flash", folder)["output"]
    (folder / "notes.txt").write_text("mine")
    changes = cli("project", DIGITS, "--board", "qemu_m4", "--kind", "standalone", "--input", SEVEN, "-o", folder)
    assert changes["saved"] == [] and (folder / "notes.txt").read_text() == "mine"
    assert "largest: 7" in cli("flash", folder)["output"]


def test_its_c_program_builds_with_todays_files(projects):
    folder, program = projects / "standalone", tvmicro.compile(tvmicro.load(DIGITS), board="qemu_m4", name="digits")

    def names(header):
        return set(re.findall(r"\b(?:digits|DIGITS)_\w+", header))

    assert names((folder / "src" / "digits.h").read_text()) <= names(program.files["digits.h"])
    for name in ("digits.h", "digits.c", "digits_constants.c"):
        (folder / "src" / name).write_text(program.files[name])
    assert "largest: 7" in cli("flash", folder)["output"]


def test_a_board_with_its_firmware_attaches_or_is_told_to_be_flashed(projects):
    today = tvmicro.build(tvmicro.load(DIGITS), "host")
    with launch(open_project(projects / "host-driven").build()) as link, Relay(link) as relay:
        with pytest.raises(rpc.MismatchError, match="Flash that firmware"):
            tvmicro.attach(relay.url, today)
        with tvmicro.attach(relay.url) as session:
            arena = session.zeros(session.signature("run").parameters[0].shape, np.uint8)
            session.function("init")(arena)
            assert session.function("run")(arena).time > 10_000 and arena.numpy().any()


def test_names_parameters_and_flags_remain():
    for line in (HERE / "interface.txt").read_text().splitlines():
        name, *before = re.findall(r"[\w.-]+", line)
        if "." not in name:
            assert set(before) <= {flag for p in commands.get_command(None, name).params for flag in p.opts}, line
            continue
        owner, _, last = name.rpartition(".")
        if last in getattr(pkgutil.resolve_name(owner), "__dataclass_fields__", ()):
            continue
        found = pkgutil.resolve_name(name)
        now = {key: p for key, p in inspect.signature(found).parameters.items() if key != "self"} if before else {}
        positional = [key for key, p in now.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert set(before) <= set(now) and all(map(str.__eq__, before, positional)), line
        assert all(now[key].default is not inspect.Parameter.empty for key in positional[len(before) :]), line


def test_a_program_still_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run(
        [sys.executable, HERE / "program.py"], cwd=shutil.copytree(DIGITS.parent, tmp_path / "w"), check=True
    )
