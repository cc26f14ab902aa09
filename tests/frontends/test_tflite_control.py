"""What is refused of loops and branches, and what becomes of one that never ends."""

from pathlib import Path

import numpy as np
import pytest

import tvmicro
from tests.frontends.tflite_cases import Draft
from tests.frontends.tflite_control_cases import add, choose, repeat, vector
from tvmicro.errors import ModelError, UnsupportedError, UsageError
from tvmicro.frontends import tflite
from tvmicro.graph import limits, ops


def read(m, outputs):
    return tflite.read(Path("model.tflite"), m.finish(outputs), {})


def doubled(m, value):
    return m.op("CONCATENATION", [value, value], m.like(value, shapeSignature=[-1]), "Concatenation")


def growing(m):
    return repeat(m, m.constant(3), [m.source([2])], lambda _, __, value: [doubled(m, value)])


def unequal_sides(m):
    return choose(m, m.source([1], dtype=bool), [m.source([2])], lambda a: add(m, a, a), lambda a: doubled(m, a))


def open_length(m):
    def trip(_, onward, value):
        head = m.op("SLICE", [value, m.constant([0]), vector(m, onward)], m.like(value, shapeSignature=[-1]))
        return [add(m, value, head)]

    return repeat(m, m.constant(3), [m.source([4])], trip)


def unknown_inside(m):
    return repeat(m, m.constant(3), [m.source([4])], lambda _, __, value: [m.op("Blur", [value], m.like(value))])


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (growing, r"layer 0 \(WHILE.*changes its shape from \(2,\) to \(4,\)"),
        (unequal_sides, r"layer 0 \(IF.*has the shape \(2,\) in one branch and \(4,\) in the other"),
        (open_length, "has a length that is known only at run time"),
        (unknown_inside, r"layer 3 \(Blur.*not supported"),
    ],
)
def test_refusals_give_the_reason(write, reason):
    m = Draft("WHILE", "float32", 0)
    with pytest.raises(UnsupportedError, match=reason) as refusal:
        read(m, write(m))
    assert len(refusal.value.problems) == 1


def test_a_body_cannot_call_itself():
    m = Draft("WHILE", "float32", 0)
    results = repeat(m, m.constant(3), [m.source([4])], lambda _, __, value: [add(m, value, value)])
    m.subgraph.operators[0].builtinOptions.bodySubgraphIndex = 0
    with pytest.raises(ModelError, match="it calls subgraph 0"):
        read(m, results)


def test_a_loop_that_does_not_end_stops_check_and_not_the_host(monkeypatch):
    monkeypatch.setattr(limits, "TRIPS", 50)
    m = Draft("WHILE", "float32", 0)
    bound = m.op("ADD", [m.source((), dtype="int32"), m.constant(2**30)], m.tensor((), "int32"), "Add")
    graph = read(m, repeat(m, bound, [m.source([4])], lambda _, __, value: [add(m, value, value)]))
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        with pytest.raises(UsageError, match=r"WHILE.*is still running after 50 trips"):
            session.check()
        with pytest.raises(UsageError, match=r"WHILE.*is still running after 50 trips"):
            session.profile()
        assert session.run(np.int32(3 - 2**30), np.ones(4, np.float32))[0].tolist() == [8] * 4


@pytest.mark.parametrize("name", ["while_loop", pytest.param("keras_two_way_while_f32", marks=pytest.mark.long)])
def test_keras_loops_are_counted_and_checked_inside(name, models):
    path = models.parent / "wanted" / f"{name}.tflite"
    graph = tvmicro.frontends.load(path)
    assert all(node.op.trips for node in graph.nodes if isinstance(node.op, ops.Loop))
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        report = session.check(path.with_suffix(".npz"))
        steps = session.program.plan.steps
    assert report.passed, report.difference
    assert any(error is not None and steps[step].runs > 1 for step, error in report.errors.items())
