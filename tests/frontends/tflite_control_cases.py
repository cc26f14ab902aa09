"""Loops and branches, and the operators that take a position at run time."""

from contextlib import contextmanager

import numpy as np
from tflite import TensorType

from tests.frontends.tflite_cases import case


@contextmanager
def subgraph(m, like):
    """Yields its inputs, and a list for its outputs."""
    outer = m.subgraph
    m.begin_subgraph()
    inputs, outputs = [m.like(value) for value in like], []
    yield inputs, outputs
    m.subgraph.inputs, m.subgraph.outputs = ([value.index for value in values] for values in (inputs, outputs))
    m.subgraph = outer


def add(m, left, right):
    return m.op("ADD", [left, right], m.like(left), "Add")


def repeat(m, bound, values, trip):
    """A WHILE that counts to `bound`. `trip` gets the count, the next count and the values."""
    given, first = [m.constant(0), bound, *values], len(m.model.subgraphs)
    with subgraph(m, given) as ((count, end, *_), outputs):
        outputs.append(m.op("LESS", [count, end], m.tensor((), bool)))
    with subgraph(m, given) as ((count, end, *carried), outputs):
        onward = add(m, count, m.constant(1))
        outputs += [onward, end, *trip(count, onward, *carried)]
    results = [m.like(value) for value in given]
    return m.op("WHILE", given, results, "While", condSubgraphIndex=first, bodySubgraphIndex=first + 1)[2:]


def vector(m, *elements):
    parts = [m.constant([element]) if isinstance(element, int) else reshaped(m, element, [1]) for element in elements]
    return m.op("CONCATENATION", parts, m.tensor([len(parts)], "int32"), "Concatenation")


def reshaped(m, value, shape):
    return m.op("RESHAPE", [value, m.constant(list(shape))], m.like(value, shape))


def run_time_bound(m, most):
    return m.source((), dtype="int32", sampler=lambda: np.array(m.between(0, most), np.int32))


@case("WHILE", tflm="float32 int8")
def recurrence(m):
    """The weights come as an input of the loop, and its bound may be known only at run time."""
    steps, depth, units = m.between(2, 6), m.between(1, 9), m.between(1, 9)
    sequence, state = m.source((steps, 1, depth)), m.operand((1, units))
    weights = m.constant(m.values((units, depth)), 0.004 if m.is_quantized else None)

    def trip(count, _, state, sequence, weights):
        step = m.op("GATHER", [sequence, count], m.like(sequence, (1, depth)), "Gather")
        return (
            add(m, state, m.op("FULLY_CONNECTED", [step, weights, None], m.like(state), "FullyConnected")),
            sequence,
            weights,
        )

    bound = run_time_bound(m, steps) if m.flip() else m.constant(steps)
    return repeat(m, bound, [state, sequence, weights], trip)[0]


@case("WHILE", litert="float32 int8")
def gathered_as_keras_does(m):
    steps, units = m.between(2, 6), m.between(1, 9)
    state = m.source((1, units))
    rows = m.constant(m.values((steps, 1, units)), state.scale, state.zero_point)

    def trip(count, onward, rows, state):
        head, tail = (m.like(rows, (1, 1, units), shapeSignature=[-1, 1, units]) for _ in range(2))
        m.op("SLICE", [rows, m.constant([0, 0, 0]), vector(m, count, -1, -1)], head)
        m.op("SLICE", [rows, vector(m, onward, 0, 0), m.constant([-1, -1, -1])], tail)
        state = add(m, state, m.constant(m.values((1, units)), state.scale, state.zero_point))
        parts = [head, reshaped(m, state, (1, 1, units)), tail]
        return m.op("CONCATENATION", parts, m.like(rows), "Concatenation"), state

    return repeat(m, m.constant(m.between(1, steps)), [rows, state], trip)


@case("WHILE", litert="float32")
def positions(m):
    steps, units = m.between(2, 6), m.between(1, 5)
    data, rows = m.source((2, steps + 1, units)), m.source((2, steps, units))

    def trip(count, onward, rows, data):
        pair = m.op("SLICE", [data, vector(m, 0, count, 0), m.constant([2, 2, -1])], m.like(data, (2, 2, units)))
        bounds = [vector(m, 0, onward), vector(m, 0, add(m, onward, m.constant(1))), m.constant([1, 1])]
        masks = {"beginMask": 1, "endMask": 1, "shrinkAxisMask": m.pick(0, 2)}
        row = m.like(data, (2, units) if masks["shrinkAxisMask"] else (2, 1, units))
        row = reshaped(m, m.op("STRIDED_SLICE", [data, *bounds], row, "StridedSlice", **masks), (2, 1, units))
        return m.op("DYNAMIC_UPDATE_SLICE", [rows, add(m, pair, row), vector(m, 0, count, 0)], m.like(rows)), data

    return repeat(m, m.constant(steps), [rows, data], trip)[0]


def choose(m, condition, values, *sides):
    indices = []
    for side in sides:
        indices.append(len(m.model.subgraphs))
        with subgraph(m, values) as (inputs, outputs):
            outputs.append(side(*inputs))
    options = dict(zip(("thenSubgraphIndex", "elseSubgraphIndex"), indices, strict=True))
    return m.op("IF", [condition, *values], m.like(values[0]), "If", **options)


@case("IF", tflm="float32 int8")
def branches(m):
    first = m.source(shape := m.shape())
    condition = m.source((1,), dtype=bool) if m.between(0, 3) else m.constant(np.array([m.flip()]))
    return choose(m, condition, [first, m.operand(shape)], lambda a, b: add(m, a, b), lambda a, _: add(m, a, a))


@case("IF", litert="float32")
def branch_in_a_loop(m):
    def trip(count, _, value):
        is_early = m.op("LESS", [count, m.constant(2)], m.tensor((), bool))
        return [choose(m, is_early, [value], lambda a: add(m, a, a), lambda a: m.op("NEG", [a], m.like(a)))]

    return repeat(m, run_time_bound(m, 5), [m.source(m.shape())], trip)


@case("WHILE", tflm="float32")
def variable_in_a_loop(m):
    """Some trips add to it, and it lasts from run to run."""
    data, start = m.source(m.shape()), len(m.model.subgraphs)

    def handle():
        resource = m.tensor([], type=TensorType.RESOURCE)
        return m.op("VAR_HANDLE", [], resource, "VarHandle", sharedName="total", container="")

    def added(value):
        total = add(m, m.op("READ_VARIABLE", [variable := handle()], m.like(value)), value)
        m.op("ASSIGN_VARIABLE", [variable, total], [])
        return add(m, total, total)

    def trip(count, _, value):
        is_early = m.op("LESS", [count, m.constant(2)], m.tensor((), bool))
        return [choose(m, is_early, [value], added, lambda a: m.op("NEG", [a], m.like(a)))]

    m.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start)
    with subgraph(m, []):
        m.op("ASSIGN_VARIABLE", [handle(), m.constant(m.values(data.shape))], [])
    (result,) = repeat(m, run_time_bound(m, 4), [data], trip)
    return result, m.op("READ_VARIABLE", [handle()], m.like(data))


@case("WHILE", tflm="float32")
def stateful_layer_in_a_loop(m):
    units, memory = m.between(1, 5), m.between(2, 5)

    def trip(_, __, value):
        feature, time, bias = (m.constant(m.values(shape)) for shape in ((units, units), (units, memory), (units,)))
        state = m.tensor([1, units * memory], isVariable=True)
        return [m.op("SVDF", [value, feature, time, bias, state], m.like(value), "SVDF", rank=1)]

    return repeat(m, m.constant(m.between(1, 3)), [m.source((1, units))], trip)
