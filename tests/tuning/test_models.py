import math
import time

import numpy as np
import pytest

import tvmicro
from benchmarks import depthwise
from tests.tuning.helpers import chosen, float_conv, separable, trials
from tvmicro import boards, kernels
from tvmicro.boards.access import Route
from tvmicro.boards.firmware import room
from tvmicro.errors import UsageError
from tvmicro.graph import Builder
from tvmicro.tuning.stations import Station, stations


def modelled(program):
    return sum(step.kernel.cost(step.node, program.target).cycles for step in program.plan.steps if step.kernel)


def test_ten_trials_take_one_flash_and_replay_gives_the_same_files(tmp_path):
    graph, path = float_conv(), tmp_path / "records.jsonl"
    result = tvmicro.tune(graph, "qemu_m7", records=path, tuner="ga", trials=10)
    assert (result.search.flashes, result.search.outcomes) == (1, {"ok": 10})
    assert result.rejected is None
    assert result.estimated == pytest.approx(result.measured, rel=0.03)
    assert tvmicro.compile(graph, board="qemu_m7", name="model", records=path).files == result.program.files
    # Portable C runs fewer instructions here, and takes more cycles.
    assert modelled(result.program) <= 1.01 * trials(path)[0]["cycles"]


def test_equal_layers_are_one_task_and_trials_follow_the_time():
    net, rng = Builder("uneven"), np.random.default_rng(0)
    x = net.input((1, 8, 8, 16), "int8", scale=0.05)
    for _ in range(3):
        x = net.conv(x, rng.normal(0, 0.08, (16, 3, 3, 16)))
    result = tvmicro.tune(net.build(net.conv(x, rng.normal(0, 0.2, (4, 1, 1, 16)))), "qemu_m4", trials=12)
    large, small = result.search.tasks
    assert large.share > 0.9 and large.trials > 3 * small.trials > 0
    assert len(result.layers) == 4
    for layer in result.layers:
        assert layer.estimated == pytest.approx(layer.measured, rel=0.03)


@pytest.mark.long
def test_the_way_back_from_a_bad_start(monkeypatch, tmp_path):
    """By the board's times alone, as on silicon; and by modelled cycles, which on an emulator outweigh its counts."""
    graph, path = separable(), tmp_path / "records.jsonl"
    good = tvmicro.tune(graph, "qemu_m4", trials=0)
    monkeypatch.setattr(kernels, "shortlist", lambda node, target: [kernels.families()["generic"]()])
    with monkeypatch.context() as patch:
        for module in ("scores", "replay"):
            patch.setattr(f"tvmicro.tuning.{module}.EMULATOR_MARGIN", math.inf)
        result = tvmicro.tune(graph, "qemu_m4", records=path, trials=128)
    assert result.untuned > 3 * good.measured
    assert result.measured <= 1.02 * good.measured
    assert modelled(tvmicro.compile(graph, board="qemu_m4", records=path)) <= 1.02 * modelled(good.program)


def test_a_small_board_gets_several_images_and_a_model_that_fits():
    board = boards.find_board("qemu_m4").changed(flash="28K", ram="24K")
    result = tvmicro.tune(separable(1), board, trials=12)
    assert result.search.flashes > 1 and result.search.outcomes["ok"] > 6
    assert result.program.flash <= room(board).flash


def test_layers_too_large_to_run_alone_keep_their_estimates(caplog):
    net, rng = Builder("tall"), np.random.default_rng(0)
    x = net.conv(net.input((1, 48, 16, 1), "int8", scale=0.05), rng.normal(0, 0.3, (32, 3, 3, 1)))
    graph = net.build(net.conv(x, rng.normal(0, 0.1, (1, 1, 1, 32))))
    result = tvmicro.tune(graph, boards.find_board("qemu_m4").changed(ram="20K"))
    assert result.search.trials == 0 and result.measured == result.untuned
    assert "do not fit the RAM" in caplog.text


@pytest.fixture
def small_images(monkeypatch):
    monkeypatch.setattr("tvmicro.tuning.search._LEAST_BATCH", 3)


def test_a_search_stops_early_when_nothing_is_gained(small_images):
    result = tvmicro.tune(float_conv(), "qemu_m7", patience=2, trials=30, tuner="grid")
    assert result.search.trials < 15
    assert [task.state for task in result.search.tasks] == ["settled"]


def test_the_time_limit_ends_the_trials_and_not_the_proof(small_images):
    result = tvmicro.tune(float_conv(), "host", trials=1000, time_limit=0.5, progress=lambda status: time.sleep(0.6))
    assert result.search.trials <= 3 and result.measured > 0


def test_boards_share_the_trials(tmp_path):
    """Two computers, each a shell that notes when it is reached."""
    host = boards.find_board("host")
    pair = [host.changed(name=n, remote=["sh", "-c", f'echo >>"{tmp_path / n}"; exec sh -c "$0"']) for n in "ab"]
    result = tvmicro.tune(float_conv(), pair, records=tmp_path / "records.jsonl", trials=6)
    assert (result.search.flashes, result.search.outcomes) == (2, {"ok": 6})
    assert (tmp_path / "a").exists() and (tmp_path / "b").exists()
    assert chosen(tvmicro.compile(float_conv(), board=pair[0], records=tmp_path / "records.jsonl")) == chosen(
        result.program
    )


def test_ports_and_probes_pair_up():
    board = boards.find_board("nrf5340dk")
    assert stations(["nrf5340dk"], ["x", "y"], ["1", "2"]) == [
        Station(board, Route("x", "1")),
        Station(board, Route("y", "2")),
    ]
    for names, ports, probes, cause in [
        (["qemu_m4", "qemu_m7"], [], [], "not of one kind"),
        (["nrf5340dk"], ["x"], ["1", "2"], "do not pair up"),
        (["nrf5340dk"], [], ["1", "1"], "given twice"),
        (["nrf5340dk"] * 2, [], [], "telling apart"),
        (["qemu_m4"], ["x"], [], "no port or probe"),
    ]:
        with pytest.raises(UsageError, match=cause):
            stations(names, ports, probes)


@pytest.mark.parametrize("dtype", depthwise.DTYPES)
@pytest.mark.parametrize("board", depthwise.BOARDS)
def test_a_sample_of_depthwise_candidates_matches_the_reference(board, dtype, pytestconfig):
    records = depthwise.verify(board, dtype, 12 if pytestconfig.option.long else 4, pytestconfig.option.seed)
    assert {(record.outcome, record.cause) for record in records} == {("ok", None)}


@pytest.mark.long
def test_keyword_spotting(models, tmp_path):
    graph, path = tvmicro.load(models / "mlperf_kws_int8.tflite"), tmp_path / "records.jsonl"
    result = tvmicro.tune(graph, "qemu_m4", records=path, trials=200)
    assert result.search.outcomes == {"ok": 200}
    assert result.search.flashes + result.check_flashes <= 10
    assert result.estimated == pytest.approx(result.measured, rel=0.03)
    assert result.rejected is None
