"""Loops and branches through the passes and the planner. Every compile also runs the plan's verifier."""

from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, RELU, Network
from tests.frontends.host import run_compiled
from tests.kernels.cases import pick
from tvmicro.codegen import verify
from tvmicro.codegen.control import End
from tvmicro.codegen.passes.loops import project_ahead
from tvmicro.codegen.passes.recurrent import split_recurrent
from tvmicro.codegen.summary import summarize
from tvmicro.codegen.verify import PlanError
from tvmicro.deploy.arena import Arena
from tvmicro.deploy.samples import random_samples
from tvmicro.frontends import control
from tvmicro.frontends.assembler import Assembler
from tvmicro.graph import Tensor, constant, ops
from tvmicro.graph.nesting import all_nodes
from tvmicro.reference import Interpreter

SHAPE = (4, 2)


class Programs:
    """Random programs on int32 tensors of one shape, full of views, swaps and updates."""

    def __init__(self, seed):
        self.rng, self.g = np.random.default_rng(seed), Assembler()

    def scalar(self, tensor):
        return self.g.reshape(self.g.slice(tensor, {0: range(1), 1: range(1)}), ())

    def number(self, value):
        return constant("number", np.array(value, np.int32))

    def layer(self, known, depth):
        g, rng = self.g, self.rng
        a, b = pick(rng, known[-4:]), pick(rng, known)
        index = g.emit(ops.Binary("floor_mod"), [self.scalar(b), self.number(4)])
        match pick(rng, ["add", "add", "neg", "shift", "update", "fixed", *(["loop", "branch"] if depth else [])]):
            case "add":
                return [g.emit(ops.Binary("add"), [a, b])]
            case "neg":
                return [g.emit(ops.Unary("neg"), [a])]
            case "shift":
                return [g.slice(g.concat([a, b], 0), {0: range(at := rng.integers(5), at + 4)})]
            case "update":
                return [g.emit(ops.Update(0), [a, g.slice(pick(rng, known), {0: range(1, 3)}), index])]
            case "fixed":
                return [constant("fixed", rng.integers(pick(rng, [1, 9]), size=SHAPE).astype(np.int32))]
            case "branch":
                sides = [lambda: self.block(known, depth - 1, 2)] * 2
                return control.branch(g, g.emit(ops.Compare("less"), [index, self.number(2)]), *sides)
        return self.loop(known, depth, pick(rng, [index, self.number(1), self.number(3)]))

    def loop(self, known, depth, bound):
        g, zero = self.g, self.number(0)

        def trip(_, carried):
            count = g.emit(ops.Binary("add"), [carried[1], self.number(1)])
            return [g.emit(ops.Compare("less"), [count, bound]), count, *self.block(known + carried[2:], depth - 1, 3)]

        firsts = [g.emit(ops.Compare("less"), [zero, bound]), zero, *(pick(self.rng, known) for _ in range(3))]
        draft = control.draft_loop(g, firsts, trip)
        lasts = control.finish_loop(g, draft, control.foresee(g, draft)[0])
        return [lasts[carried.last] for carried in draft.carried[2:]]

    def block(self, known, depth, count):
        known = list(known)
        for _ in range(self.rng.integers(1, 4)):
            known += self.layer(known, depth)
        return [pick(self.rng, known[-4:]) for _ in range(count)]

    def graph(self):
        inputs = [Tensor(name, SHAPE, np.dtype(np.int32)) for name in "ab"]
        return self.g.finish("program", inputs, self.loop(inputs, 2, self.number(3)))


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 36), marks=pytest.mark.long)], ids=str)
def test_random_programs(seeds, pytestconfig):
    rng, first = np.random.default_rng(0), 1000 * pytestconfig.getoption("--seed")
    jobs = [(Programs(first + seed).graph(), list(rng.integers(-9, 9, (3, 2, *SHAPE), np.int32))) for seed in seeds]
    for seed, (graph, runs), found in zip(seeds, jobs, run_compiled(jobs, "address"), strict=True):
        np.testing.assert_array_equal(found, [Interpreter(graph).run(*inputs) for inputs in runs], f"seed {seed}")


def refinement(trips):
    """A residual block, again and again."""
    body, net = Network(), Network()
    image, guide = body.image(1, 12, 12, 8), body.image(1, 12, 12, 8)
    change = body.convolve(body.filter(body.add(image, guide, **RELU)), 8, (1, 1), LINEAR)
    block = body.build(body.add(image, change, scale=image.scale, zero_point=image.zero_point))
    start = net.image(*image.shape)
    return net.build(net.classify(net.apply(ops.Loop((block,), trips), start, start)))


def test_code_does_not_grow_with_the_trips_and_layers_get_the_fast_kernels():
    few, many = (tvmicro.compile(refinement(trips), cpu="cortex-m4") for trips in (4, 400))
    assert abs(many.flash - few.flash) < few.flash / 3 and many.plan.cycles > 50 * few.plan.cycles
    assert not [layer for layer in summarize(many) if layer.macs and layer.kernel == "generic"]


def test_check_and_profile_see_inside(monkeypatch):
    with tvmicro.connect(tvmicro.build(refinement(3), "qemu_m4", optimize="ram")) as session:
        assert session.check().passed
        profile = session.profile()
        assert sum(profile.times) == pytest.approx(profile.total, rel=0.1)

        steps, make, made = session.program.plan.steps, Arena.make, []
        depthwise = next(index for index, step in enumerate(steps) if isinstance(step.node.op, ops.Depthwise))

        def skip_once(arena, call):
            made.append(call)
            if (call.step, made.count(call)) != (depthwise, 3):
                make(arena, call)

        monkeypatch.setattr(Arena, "make", skip_once)
        assert "DEPTHWISE" in (where := session.check().difference.where) and "in trip 2" in where


@pytest.mark.parametrize(("in_blocks", "rows"), [(False, 12), (True, 4)])
@pytest.mark.parametrize("reverse", [False, True])
def test_input_projections_are_done_for_many_steps_at_once(in_blocks, rows, reverse):
    rng, net = np.random.default_rng(0), Network()
    data, hidden, cell = net.input((1, 12, 5)), net.input((1, 3)), net.input((1, 3))
    weights = [constant("weights", np.float32(rng.normal(size=shape))) for shape in [(12, 5), (12, 3), (12,)]]
    whole = net.build(net.apply(ops.Lstm(reverse=reverse), data, *weights, hidden, cell))
    ahead = project_ahead(split_recurrent(whole), in_blocks)
    assert [(n.output.shape[0], runs) for n, runs in all_nodes(ahead) if n.op == ops.Dense()] == [
        (rows, 12 // rows),
        (1, 12),
    ]
    (inputs,) = random_samples(whole, 1)
    np.testing.assert_allclose(run_compiled([(ahead, [inputs])])[0][0], Interpreter(whole).run(*inputs), atol=1e-5)


def test_an_inner_loop_works_where_the_outer_one_keeps_its_tensor():
    def around(op):
        net = Network()
        return net.build(net.apply(op, net.input((1, 1024))))

    graph = around(ops.Loop((around(ops.Loop((around(ops.Unary("neg")),), 3)),), 5))
    assert tvmicro.compile(graph).arena == 2 * graph.inputs[0].nbytes
    (inputs,) = random_samples(graph, 1)
    np.testing.assert_array_equal(run_compiled([(graph, [inputs])])[0][0][0], -inputs[0])


def test_the_verifier_finds_what_only_a_second_trip_would_miss():
    plan = tvmicro.compile(refinement(3)).plan
    (end,) = (step.node for step in plan.steps if isinstance(step.node.op, End))
    following, guide = end.inputs
    dying_last = plan.graph.producers[following].inputs[1]
    rows = plan.memory.rows | {dying_last: plan.memory.rows[guide]}
    with pytest.raises(PlanError, match="overwritten while it is needed"):
        verify(plan.graph, plan.steps, plan.schedule.calls, replace(plan.memory, rows=rows))
