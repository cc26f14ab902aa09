import json

import pytest
import yaml
from click.testing import CliRunner

import tvmicro
from tests.conftest import DIGITS
from tvmicro import boards
from tvmicro.boards.catalog import find_chip
from tvmicro.cli import cli
from tvmicro.errors import UsageError
from tvmicro.machine.chips import CHIPS, Cache

MINE = """
chips:
  Mine:
    extends: stm32l4r5
    MHz: 80
    flash_wait: 0
    code_cache: 2 KiB
boards:
  custom: {extends: qemu_m7, chip: mine}
  lesser: {extends: nucleo_l4r5zi, cpu: cortex-m3}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return (tmp_path / "boards.yaml").write_text


def inspected(*options):
    return json.loads(CliRunner().invoke(cli, ["inspect", str(DIGITS), "--json", *options]).stdout)


def test_a_users_chip_changes_the_estimate(write):
    write(MINE)
    assert (find_chip("MINE").code_cache, find_chip("mine").data_cache) == (Cache(2048), Cache(256))
    mine, shipped = inspected("--chip", "mine"), inspected("--chip", "stm32l4r5")
    assert mine["cycles_by_cause"]["flash_data"] == 0 < shipped["cycles_by_cause"]["flash_data"]
    assert mine["estimated_ms"] == pytest.approx(mine["estimated_cycles"] / 80_000, abs=0.001)
    assert sum(shipped["cycles_by_cause"].values()) == pytest.approx(shipped["estimated_cycles"], abs=6)


def test_a_board_takes_its_cpu_from_its_chip_unless_it_names_one(write):
    write(MINE)
    custom, lesser = boards.find_board("custom"), boards.find_board("lesser")
    assert (custom.cpu, custom.target.chip.mhz) == ("cortex-m4", 80)
    assert (lesser.target.cpu, lesser.target.chip) == ("cortex-m3", CHIPS["stm32l4r5"])
    assert custom.changed(baud=9600).target == custom.target


def test_the_listing_reads_back_as_the_same_chips(write):
    listed = yaml.safe_load(CliRunner().invoke(cli, ["chips"]).stdout)["chips"]
    write(yaml.safe_dump({"chips": {f"my_{name}": entry for name, entry in listed.items()}}))
    for name, chip in CHIPS.items():
        assert vars(find_chip(f"my_{name}")) == vars(chip) | {"name": f"my_{name}"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chips: {mine: {cpu: cortex-m4}}", "chip mine: mhz: Field required"),
        ("chips: {mine: {extends: stm32l4r5, flash_waits: 2}}", "Did you mean 'flash_wait'"),
        ("chips: {mine: {extends: stm32l4}}", "Did you mean 'stm32l4r5'"),
        ("chips: {mine: {extends: stm32f407}}", "'stm32f407', which is unknown. It must be a known one"),
        ("chips: {min: {extends: rp2040}}", "unknown chip 'mine'. Did you mean 'min'"),
    ],
)
def test_a_bad_chip_is_explained(write, text, message):
    write(text)
    with pytest.raises(UsageError, match=message):
        find_chip("mine")


def test_a_cpu_that_the_chip_lacks_is_refused():
    with pytest.raises(UsageError, match="rp2040 has a cortex-m0plus, which cannot run code for cortex-m4"):
        tvmicro.compile(tvmicro.load(DIGITS), "cortex-m4", chip="rp2040")
