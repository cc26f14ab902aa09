import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, Network, assert_runs_like_the_reference, residual_network
from tvmicro.boards import find_board
from tvmicro.codegen import BudgetError, Estimator, Options, liveness, search_for
from tvmicro.codegen.verify import PlanError, verify
from tvmicro.graph import Builder, State, ops
from tvmicro.job import Job
from tvmicro.targets import TARGETS


def test_a_chain_runs_in_less_than_its_largest_tensor_and_computes_each_row_once(tmp_path):
    net = Network()
    expanded = net.convolve(net.image(1, 32, 32, 1), 16)
    model = net.build(net.convolve(net.filter(expanded, stride=2), 2, (1, 1)))
    program = tvmicro.compile(model, name="model", optimize="ram")
    assert program.arena < expanded.nbytes / 4
    plan = program.plan
    rows = [(call.step, call.first + row) for call in plan.schedule.calls for row in range(call.rows)]
    assert sorted(rows) == [(index, row) for index, step in enumerate(plan.steps) for row in range(step.height)]
    assert_runs_like_the_reference(program, tmp_path)


def test_room_to_spare_is_spent_only_where_it_buys_time():
    model = residual_network()
    whole = search_for(model, Estimator(TARGETS["generic"]), Options())._fastest
    roomy = tvmicro.compile(model, ram=1 << 20).plan
    assert len(whole.schedule.calls) == len(whole.steps)
    assert roomy.cycles < 1.002 * whole.cycles
    assert roomy.ram < 0.8 * whole.ram


def test_more_room_is_never_slower():
    model, estimator = residual_network(24, 16), Estimator(TARGETS["cortex-m4"])
    times = [search_for(model, estimator, Options(ram=kib << 10)).best().cycles for kib in (12, 14, 16, 20, 26, 999)]
    assert times == sorted(times, reverse=True)
    assert times[0] > 1.02 * times[-1]


def test_views_and_elementwise_layers_take_no_memory_of_their_own():
    net = Builder()
    first = net.input((1, 64))
    rest = net.apply(ops.Slice((0, 16), (1, 1)), net.relu(first), shape=(1, 48))
    program = tvmicro.compile(net.build(net.reshape(rest, (6, 8))))
    assert program.arena == first.nbytes
    assert [bool(step.kernel) for step in program.plan.steps] == [True, False, False]


def test_outputs_can_be_copied_back_into_any_input():
    net = Builder()
    inputs = [net.input((8,)), net.input((8,))]
    plan = tvmicro.compile(net.build(*(net.relu(tensor) for tensor in inputs), net.reshape(inputs[0], (2, 4)))).plan
    offsets = [plan.memory.offset(tensor) for tensor in (*plan.graph.inputs, *plan.graph.outputs)]
    assert np.diff(sorted(offsets)).min() >= 32


def test_states_that_swap_keep_each_other_whole(tmp_path):
    net = Network()
    data, left, right = (net.image(1, 2, 2, 4) for _ in range(3))
    graph = net.build(net.add(data, left, **LINEAR), right)
    states = tuple(
        State(a, b, np.full(a.shape, fill, np.int8)) for a, b, fill in [(left, right, 9), (right, left, -70)]
    )
    assert_runs_like_the_reference(
        tvmicro.compile(replace(graph, inputs=(data,), states=states), name="model"), tmp_path
    )


@pytest.mark.parametrize("shift", [0, 4])
def test_the_verifier_finds_an_overlap(shift):
    plan = tvmicro.compile(residual_network(), ram=1 << 20).plan
    kept, middle = plan.steps[0].node.output, plan.steps[2].node.output
    rows = {**plan.memory.rows, middle: (plan.memory.rows[kept][-1] - shift, *plan.memory.rows[middle][1:])}
    with pytest.raises(PlanError, match="overwritten"):
        verify(plan.graph, plan.steps, plan.schedule.calls, replace(plan.memory, rows=rows))


def test_the_verifier_finds_a_row_that_is_read_too_early():
    plan = tvmicro.compile(residual_network(), optimize="ram").plan
    first, second, *rest = plan.schedule.calls
    with pytest.raises(PlanError):
        verify(plan.graph, plan.steps, [second, *rest, first], plan.memory)


def test_a_refusal_names_a_size_that_fits_and_a_layer():
    model = residual_network()
    with pytest.raises(BudgetError, match=r"layer \d+") as refusal:
        tvmicro.compile(model, "cortex-m4", ram=100)
    least = int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert tvmicro.compile(model, "cortex-m4", ram=least).ram <= least
    with pytest.raises(BudgetError):
        tvmicro.compile(model, "cortex-m4", ram=least - 1)


def test_each_budget_buys_the_speed_that_the_tradeoffs_promise():
    model = residual_network(24, 16)
    plans = Job.of(model, "cortex-m4", None, None).tradeoffs()
    assert len(plans) > 2
    for plan in plans[:: len(plans) // 2]:
        program = tvmicro.compile(model, "cortex-m4", ram=plan.ram)
        assert program.ram <= plan.ram
        assert program.plan.cycles <= plan.cycles


def least_ram(model, **options):
    with pytest.raises(BudgetError) as refusal:
        tvmicro.compile(model, "cortex-m4", ram=1, **options)
    return int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))


def test_a_budget_of_ram_outranks_the_wish_for_little_flash():
    net = Network()
    model = net.build(net.convolve(net.convolve(net.image(1, 1, 128, 4), 32, (1, 5)), 4, (1, 5)))
    least = least_ram(model)
    assert least_ram(model, optimize="flash") <= least
    assert tvmicro.compile(model, "cortex-m4", optimize="flash", ram=least).ram <= least


def test_with_both_budgets_a_board_gets_the_same_code_as_its_core():
    model, budgets = residual_network(), {"ram": 4096, "flash": 16384}
    checked, shipped = (
        tvmicro.compile(model, board="qemu_m4", **budgets),
        tvmicro.compile(model, "cortex-m4", **budgets),
    )
    assert checked.files == shipped.files
    with pytest.raises(tvmicro.Error, match="number of bytes"):
        tvmicro.compile(model, ram="4K")


def test_a_board_never_changes_the_code_that_was_asked_for_by_its_core():
    model, board = residual_network(64, 16), find_board("qemu_m4")
    shipped = tvmicro.compile(model, "cortex-m4")
    assert tvmicro.compile(model, "cortex-m4", board=board).files == shipped.files
    small = board.changed(ram=shipped.ram)
    with pytest.raises(BudgetError, match=f"as compiled for cortex-m4, the model needs {shipped.ram:,} bytes of RAM"):
        tvmicro.compile(model, "cortex-m4", board=small)


def test_a_tensor_of_very_many_rows_is_planned_whole(tmp_path):
    net = Network()
    program = tvmicro.compile(net.build(net.convolve(net.image(1, 20_000, 2, 1), 1)), name="model", optimize="ram")
    assert len(program.plan.schedule.calls) == 1
    assert_runs_like_the_reference(program, tmp_path)


def test_models_without_work_and_with_repeated_outputs(tmp_path):
    net = Network()
    data = net.image(1, 2, 2, 4)
    rectified = net.relu(data)
    for outputs in ([data], [net.reshape(data, (16,))], [rectified, rectified, data]):
        assert_runs_like_the_reference(tvmicro.compile(net.build(*outputs), name="model"), tmp_path)


def test_compiling_takes_no_memory_for_each_byte_of_a_tensor():
    net = Network()
    data = net.relu(net.image(1, 5000, 5000, 4))
    model = net.build(net.mean(net.relu(net.reshape(data, (1, 100, 1000, 1000)))))
    tracemalloc.start()
    try:
        assert tvmicro.compile(model, "cortex-m4").files
        assert tracemalloc.get_traced_memory()[1] < data.nbytes / 2
    finally:
        tracemalloc.stop()


def test_many_rows_are_placed_several_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "_MOST_PIECES", 200)
    net = Network()
    data = net.convolve(net.convolve(net.image(1, 301, 2, 1), 16), 16, (1, 1), stride=2)
    program = tvmicro.compile(net.build(net.convolve(net.filter(data), 1)), name="model", optimize="ram")
    assert program.arena < 301 * 2 * 16 / 2
    assert len(program.plan.memory.regions) < 300
    assert_runs_like_the_reference(program, tmp_path)
