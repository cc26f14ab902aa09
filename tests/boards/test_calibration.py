"""benchmarks/calibration.py runs the same probes on chips that are modelled instruction by instruction."""

from dataclasses import replace

import pytest

import tvmicro
from tests.accuracy.digits import command
from tvmicro import boards
from tvmicro.boards import calibration
from tvmicro.boards.calibration.inference import Inference
from tvmicro.boards.calibration.probes import REACH, TURNS, Turns, Walk, probe_module
from tvmicro.boards.catalog import find_chip
from tvmicro.boards.chips import ChipSettings
from tvmicro.boards.firmware import build_firmware
from tvmicro.errors import UsageError
from tvmicro.machine.chips import CHIPS, Cache, Chip

OTHERS = [
    Chip("uncached", "cortex-m3", 72, 8, 2),
    Chip("uncached, prefetching", "cortex-m3", 72, 8, 2, prefetches=True),
    Chip("code only", "cortex-m4", 80, 16, 4, code_cache=Cache(2048)),
    replace(CHIPS["stm32l4r5"], name="prefetch off", prefetches=False),
    replace(CHIPS["stm32l4r5"], name="slow flash", flash_wait=15),
]


def cycles_on(chip):
    """By the compiler's own account of caches, after a cold start."""

    def measure(probe, rounds):
        if isinstance(probe, Turns):
            return 90 + rounds * TURNS * (1 + chip.bus_switch * (probe.first_in_flash != probe.second_in_flash))
        lines = probe.in_flash * probe.reads * min(probe.step / chip.flash_width, 1)
        code, data = probe.code, lines * max(probe.step, chip.flash_width)
        code_misses = chip.code_cache.misses(code if chip.data_cache else code + data)
        data_misses = chip.data_cache.misses(data) if chip.data_cache else code_misses
        instructions = code / (2 if probe.is_narrow else 4)
        reads = code / chip.flash_width
        fetch = reads * chip.flash_wait
        if chip.prefetches:
            fetch = max(fetch + reads - instructions, 0)
        elif chip.cpu in ("cortex-m3", "cortex-m4"):  # whose queue takes a word in each cycle
            fetch = max(fetch + code / 4 - instructions, 0)
        waits = fetch * code_misses + lines * chip.flash_wait * data_misses
        return 90 + fetch + rounds * (9 + instructions + 5 * probe.reads + waits)

    return measure


@pytest.mark.parametrize("chip", [*CHIPS.values(), *OTHERS], ids=lambda chip: chip.name)
def test_a_chips_figures_follow_from_its_times(chip):
    figures = Inference(cycles_on(chip), REACH).figures()
    assert len(figures) == 7 and figures.items() <= ChipSettings.of(chip).model_dump().items()


@pytest.mark.parametrize("name", ["qemu_m0", "qemu_m4", "qemu_rv32"])
def test_the_probes_do_the_work_that_they_are_asked_for(name):
    board = boards.find_board(name).changed(flash="64K")
    reach = calibration.reach_on(board)
    with tvmicro.connect(build_firmware(probe_module(reach), board)) as session:
        time = calibration.timer(session)

        def more(probe):
            return (time(probe, 4) - time(Walk(), 4)) / 4

        assert more(Walk(is_narrow=True, code=reach)) == pytest.approx(reach / 2, rel=1e-3)
        assert more(Walk(code=reach)) == pytest.approx(reach / (2 if name == "qemu_m0" else 4), rel=1e-3)
        assert 3 <= more(Walk(in_flash=True, step=8, reads=reach // 4)) / (reach // 4) <= 6
        assert TURNS <= (time(Turns(True, False), 200) - time(Turns(True, False), 100)) / 100 <= TURNS + 4
        assert Inference(time, reach).figures() == {}


def test_an_emulator_is_said_to_show_nothing(capsys):
    with pytest.raises(UsageError, match="shows no waits"):
        command(capsys, "calibrate", "--board", "qemu_m4")


def test_the_entry_that_is_written_names_a_chip(monkeypatch, tmp_path, capsys):
    """An emulator stands in for the board, and the times are those of a chip whose clock is not the timer's."""
    chip, path = replace(CHIPS["stm32l4r5"], name="mine", mhz=80, estimated=()), tmp_path / "chips.yaml"
    board = boards.find_board("qemu_m4").changed(flash="32K")
    session = tvmicro.connect(build_firmware(probe_module(calibration.reach_on(board)), board))
    monkeypatch.setattr(calibration, "open_session", lambda firmware, route: session)
    monkeypatch.setattr(calibration, "build_firmware", lambda module, board: None)
    monkeypatch.setattr(calibration, "timer", lambda session: lambda *call: cycles_on(chip)(*call) / 80e6)
    arguments = "calibrate", "--board", "nucleo_l4r5zi", "--name", "mine", "-o", path
    with pytest.raises(UsageError, match=r"12\.5 ns\. Give the core's clock as --mhz"):
        command(capsys, *arguments)
    assert "flash_wait: 5" in command(capsys, *arguments, "--mhz", 80)
    monkeypatch.setenv("TVMICRO_BOARDS", str(path))
    assert find_chip("mine") == chip
    with pytest.raises(UsageError, match="exists"):
        command(capsys, *arguments)
