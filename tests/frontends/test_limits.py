"""The limits on subgraphs, and on the settings of signal and detection operators."""

import numpy as np
import pytest

import tvmicro
from tests.frontends.mutations import time_limit
from tests.frontends.refusals import assert_refused_cheaply
from tests.frontends.tflite_cases import Draft
from tests.frontends.tflite_control_cases import add, repeat, subgraph
from tests.frontends.tflite_signal_cases import custom
from tvmicro.graph import limits


def nested(m, depth):
    def within(x, left):
        return repeat(m, m.constant(2), [x], lambda _, __, y: [within(y, left - 1)])[0] if left else add(m, x, x)

    return within(m.source([4]), depth)


def subgraphs(m, count):
    for _ in range(count - 1):
        with subgraph(m, []):
            pass
    return m.source([4])


def transform(m, length):
    m.operator = "SignalRfft"
    return custom(m, [m.source([4])], m.tensor([length + 2]), T=0, fft_length=length)


def history(m, length):
    m.operator = "SignalDelay"
    return custom(m, [m.source([4], dtype="int16")], m.tensor([4], "int16"), delay_length=length)


def picks(m, count):
    inputs = [m.source([9, 4]), m.source([9]), m.constant(count), *[m.constant(np.float32(0.5))] * 2]
    return m.op("NON_MAX_SUPPRESSION_V4", inputs, [m.tensor([1], "int32", shapeSignature=[-1]), m.tensor([], "int32")])


def branching(m, depth):
    """Both sides of each branch are the next subgraph, so each level doubles the model."""

    def branch(test, x, level):
        return m.op("IF", [test, test, x], m.like(x), "If", thenSubgraphIndex=level, elseSubgraphIndex=level)

    given = m.source([1], dtype=bool), m.source([4])
    for level in range(1, depth + 1):
        with subgraph(m, given) as ((test, x), outputs):
            outputs.append(branch(test, x, level + 1) if level < depth else add(m, x, x))
    return branch(*given, 1)


@pytest.mark.parametrize(
    ("write", "within", "past"),
    [
        (nested, limits.NESTING, limits.NESTING + 1),
        (subgraphs, limits.SUBGRAPHS, limits.SUBGRAPHS + 1),
        (transform, limits.TRANSFORM, 2 * limits.TRANSFORM),
        (history, 1 << 20, limits.TENSOR_BYTES),
        (picks, 1 << 20, limits.TENSOR_BYTES),
        (branching, 4, limits.NESTING),
    ],
)
def test_limit(write, within, past, tmp_path, monkeypatch):
    def written(amount):
        m = Draft("limit", "float32", 0)
        (path := tmp_path / "model.tflite").write_bytes(m.finish(write(m, amount)))
        return path

    monkeypatch.setattr(limits, "NODES", 300)
    with time_limit(5):
        tvmicro.load(written(within))
        assert_refused_cheaply(written(past))
