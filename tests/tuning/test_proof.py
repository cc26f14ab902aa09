"""Trials that mislead: by what only the whole model shows, and by a clock that drifts."""

from dataclasses import dataclass

import numpy as np
import pytest

import tvmicro
from tests.tuning.helpers import chosen, kernel_in_c, lines, trials
from tvmicro import kernels, te
from tvmicro.deploy import ModelSession
from tvmicro.graph import Builder, ops
from tvmicro.kernels import Cost, Kernel
from tvmicro.rpc import Session
from tvmicro.rpc.timing import Clock

SIZE = 256
VALUES = {"neg": "-x[i]", "abs": "x[i] < 0 ? -x[i] : x[i]"}


def plant(monkeypatch, **delays):
    """A layer for each operator. Its usual kernel takes 10 delays, and its rival as many as the C expression says."""

    @dataclass(frozen=True)
    class Delayed(Kernel):
        family = "delayed"
        is_rival: bool

        @classmethod
        def candidates(cls, node, target):
            return map(cls, (False, True) if node.op.name in delays else ())

        @classmethod
        def shortlist(cls, node, target):
            return list(cls.candidates(node, target))[:1]

        def cost(self, node, target):
            return Cost(cycles=900, flash=64, stack=64)

        def in_place(self, node):
            return True

        def build(self, node, target):
            wait = f"for (volatile int n = 2000 * ({delays[node.op.name] if self.is_rival else 10}); n > 0; n--) {{}}"
            work = f"for (int i = 0; i < {SIZE}; i++) y[i] = {VALUES[node.op.name]};"
            return kernel_in_c(f"{wait} {work}")

    monkeypatch.setattr(kernels, "_families_in", lambda *packages: {"delayed": Delayed})
    net = Builder("delays")
    x = net.input((1, SIZE))
    for kind in delays:
        x = net.apply(ops.Unary(kind), x)
    return net.build(x)


def rivals(program):
    return [kernel.is_rival for kernel in chosen(program)]


# Only in the whole model does the output take the input's place.
@pytest.mark.parametrize(("board", "loss"), [("qemu_m4", 100), ("qemu_m4", 12), ("host", 100)])
def test_the_layers_that_gain_are_kept_when_another_loses(board, loss, monkeypatch, tmp_path):
    graph, path = plant(monkeypatch, neg=f"x == y ? {loss} : 1", abs="1"), tmp_path / "records.jsonl"
    result = tvmicro.tune(graph, board, records=path)
    assert rivals(result.program) == rivals(tvmicro.compile(graph, board=board, records=path)) == [False, True]
    assert result.measured < 0.9 * result.untuned
    assert "the whole model took" in result.rejected
    assert [task.partition("_")[0] for task in lines(path)[-1]["gained"]] == ["abs"]


def test_a_choice_that_only_loses_is_rejected(monkeypatch):
    result = tvmicro.tune(plant(monkeypatch, neg="x == y ? 100 : 1"), "qemu_m4")
    assert rivals(result.program) == [False] and "the whole model took" in result.rejected


def slow_down(monkeypatch, is_busy):
    time = Clock.time
    monkeypatch.setattr(Clock, "time", lambda clock, batch: time(clock, batch) * (100 if is_busy() else 1))


def test_a_load_that_begins_during_the_proof_costs_no_gain(monkeypatch):
    started, start = [], ModelSession.__init__
    monkeypatch.setattr(ModelSession, "__init__", lambda *arguments: started.append(start(*arguments)))
    slow_down(monkeypatch, lambda: len(started) > 1)
    assert rivals(tvmicro.tune(plant(monkeypatch, neg="1"), "host").program) == [True]


def test_a_load_that_begins_during_the_trials_meets_both_rivals(monkeypatch, tmp_path):
    met, function = set(), Session.function

    def watched(session, name, timeout=None):
        def call(*arguments):
            met.update(arguments[1:2] if name == "judge" else ())
            return function(session, name, timeout)(*arguments)

        return call

    monkeypatch.setattr(Session, "function", watched)
    slow_down(monkeypatch, lambda: len(met) > 1)
    tvmicro.tune(plant(monkeypatch, neg="1"), "host", records=tmp_path / "records.jsonl")
    usual, rival = (record["time"] for record in trials(tmp_path / "records.jsonl"))
    assert rival < usual


def test_a_sum_that_cancels_is_no_wrong_output():
    net = Builder("centred")
    x = net.input((1, 1, 300, 2))
    graph = net.build(net.mean(net.apply(ops.Binary("sub"), x, net.reshape(net.mean(x), (1, 1, 1, 2)))))
    assert set(tvmicro.tune(graph, "host", trials=6).search.outcomes) == {"ok"}


def test_nor_is_it_in_a_function():
    values, terms = te.placeholder((3000,)), te.reduce_axis((0, 3000))
    total = te.compute((1,), lambda _: te.sum(values[terms] * 0.3, terms))
    centred = np.random.default_rng(0).normal(size=3000)
    inputs = {"total": [np.float32(centred - centred.mean())]}
    assert tvmicro.tune({"total": [values, total]}, "qemu_m4", inputs=inputs).search.outcomes == {"ok": 1}
