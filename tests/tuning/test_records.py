"""Records as files, and their replay. The times are made up, so no board runs."""

import json

import pytest

import tvmicro
from tests.codegen.networks import LINEAR, Network
from tests.tuning.helpers import chosen, float_conv, lines, separable, write
from tvmicro import boards, kernels
from tvmicro.errors import UsageError
from tvmicro.graph import Layout
from tvmicro.job import Job
from tvmicro.tuning.records import Record, RecordFile, compiler_of
from tvmicro.tuning.workloads import config_of, task_name

GRAPH, BOARD = float_conv(), boards.find_board("qemu_m7")
(STEP,) = tvmicro.compile(GRAPH, "cortex-m7").plan.steps
RANKED = sorted(kernels.candidates(STEP.node, BOARD.target), key=lambda k: k.cost(STEP.node, BOARD.target).cycles)
USUAL, SLOW = STEP.kernel, next(k for k in RANKED[len(RANKED) // 2 :] if k.family == "conv_f32_c")


def record(kernel, time, step=STEP, **changes):
    cost = kernel.cost(step.node, BOARD.target)
    return {
        "version": 1,
        "board": BOARD.name,
        "cpu": BOARD.cpu,
        "compiler": compiler_of(BOARD),
        "task": task_name(step.node),
        "config": config_of(kernel, Layout()),
        "kernel_version": kernel.version,
        "outcome": "ok",
        "time": time,
        "unit": "seconds",
        "cycles": cost.cycles,
        "flash": cost.flash,
        "scratch": cost.scratch,
    } | changes


RECORDS = [record(USUAL, 2e-3), record(SLOW, 1e-3)]
TEXT = "".join(json.dumps(line) + "\n" for line in RECORDS)


def replay(path, cpu="cortex-m7", board=None, graph=GRAPH):
    job = Job.of(graph, None if board else cpu, board, path)
    return chosen(job.compile())[0], job.records_used


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.jsonl"


def test_a_measured_time_outweighs_the_estimate(path, caplog):
    assert replay(write(path, RECORDS)) == replay(path, board=BOARD) == (SLOW, 2)
    assert not caplog.text


def test_an_emulator_cannot_choose_what_is_clearly_slower_in_cycles(path):
    counts = [record(USUAL, 400_000, unit="instructions"), record(SLOW, 300_000, unit="instructions")]
    assert replay(write(path, counts))[0] != SLOW


def test_silicon_comes_before_an_emulator(path):
    counts = [record(USUAL, 400_000, unit="instructions"), record(SLOW, 900_000, unit="instructions")]
    assert replay(write(path, [*(line | {"board": "real"} for line in RECORDS), *counts]))[0] == SLOW


def test_a_failure_on_any_board_rules_a_kernel_out(path):
    failure = record(SLOW, None, board="other", outcome="wrong_output", cause="it differs")
    assert replay(write(path, [*RECORDS, failure]))[0] != SLOW


def test_layers_part_again_where_every_kernel_that_fuses_them_failed(path):
    net = Network()
    data = net.image(1, 8, 8, 16)
    graph = net.build(net.add(data, net.convolve(data, 16, (1, 1), LINEAR), **LINEAR))
    (fused,) = tvmicro.compile(graph, "cortex-m7").plan.steps
    offered = kernels.candidates(fused.node, BOARD.target)
    write(path, [record(kernel, None, fused, outcome="wrong_output", cause="it differs") for kernel in offered])
    steps = tvmicro.compile(graph, "cortex-m7", records=path).plan.steps
    assert [step.node.op.name for step in steps] == ["conv", "add"]


def test_measured_and_unmeasured_layers_are_in_one_unit(path):
    graph = separable(1)
    plan = tvmicro.compile(graph, "cortex-m7").plan
    step = plan.steps[0]
    config = config_of(step.kernel, step.node.output.layout)
    write(path, [record(step.kernel, 1e-5, step, config=config)])
    assert tvmicro.compile(graph, "cortex-m7", records=path).plan.cycles == pytest.approx(plan.cycles, rel=0.01)


def test_task_names_last():
    """Users' records are found by these."""
    assert task_name(STEP.node) == "conv5x5_float32_16x16x3_to_16x16x8_b135ea8a"
    first, other = (tvmicro.compile(separable(1, seed), "cortex-m4").plan.steps[0].node for seed in (0, 1))
    assert task_name(first) == task_name(other)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"cpu": "cortex-m4"}, "for cortex-m4, not cortex-m7"),
        ({"board": "stm32f746g_disco"}, "from stm32f746g_disco, not qemu_m7"),
        ({"compiler": "gcc 4"}, "made with gcc 4"),
        ({"kernel_version": 0}, "kernels that have changed"),
        ({"config": {"family": "gone"}}, "kernels that have changed"),
        ({"config": {**RECORDS[1]["config"], "pixels": 1000}}, "kernels that have changed"),
        ({"task": "another"}, "layers that this model does not have"),
        ({"version": 2}, "line 2 (its version is 2"),
        ({"time": -1}, "line 2 (time"),
        ({"time": None}, "line 2"),
        ({"outcome": "fine"}, "line 2 (outcome"),
    ],
)
def test_a_stale_foreign_or_damaged_record_is_skipped_with_a_warning(change, warning, path, caplog):
    kernel, used = replay(write(path, [RECORDS[0], RECORDS[1] | change]), board=BOARD)
    assert kernel != SLOW and used == 1
    assert warning in caplog.text


SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "bom": "\ufeff" + TEXT,
    "blank lines": "\n" + TEXT.replace("\n", "  \n\n"),
    "no last newline": TEXT.rstrip(),
    "upper case": TEXT.upper().replace("TRUE", "true").replace("FALSE", "false"),
    "numbers respelled": TEXT.replace('"lanes": 1', '"lanes": "1"').replace('"block": 1', '"block": 1.0'),
    "no-break spaces": TEXT.replace(compiler_of(BOARD), compiler_of(BOARD).replace(" ", "\xa0")),
    "more keys": TEXT.replace('{"version"', '{"note": "mine", "version"'),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_editors_save_them(text, path, caplog):
    path.write_bytes(text.encode())
    assert replay(path, board=BOARD) == (SLOW, 2)
    file = RecordFile(path)
    file.prepare_to_append()
    file.append(Record(**RECORDS[0]))
    assert path.read_bytes().startswith(text.encode())
    assert len(RecordFile(path).lines) == 3 and not caplog.text


def test_a_line_torn_anywhere_gives_way_to_the_next_record(path):
    first, last = TEXT.splitlines(keepends=True)
    for length in range(1, len(last) - 1):
        path.write_text(first + last[:length])
        file = RecordFile(path)
        file.prepare_to_append()
        file.append(Record(**RECORDS[1]))
        assert lines(path) == RECORDS, last[:length]


def test_a_mistyped_last_line_is_kept(path, caplog):
    path.write_text(text := TEXT + '{"version": 1,, "task": "mine"}')
    RecordFile(path).prepare_to_append()
    assert path.read_text() == text + "\n" and "line 3 (not JSON)" in caplog.text


@pytest.mark.parametrize("content", [b"my notes\n", TEXT.encode("utf-16"), json.dumps(RECORDS, indent=1).encode()])
def test_another_kind_of_file_is_refused_and_left_alone(content, path):
    path.write_bytes(content)
    with pytest.raises(UsageError, match=r"records\.jsonl"):
        tvmicro.tune(GRAPH, "host", records=path)
    assert path.read_bytes() == content


def test_a_missing_file_is_an_error_and_an_empty_one_a_warning(path, caplog):
    with pytest.raises(UsageError, match="there is no records file"):
        tvmicro.compile(GRAPH, records=path)
    assert replay(write(path, [])) == (USUAL, 0)
    assert "holds no records" in caplog.text
