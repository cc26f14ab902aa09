"""Fourier transforms and detections against onnxruntime."""

import numpy as np
import pytest

from tests.frontends.host import run_compiled, side_by_side
from tests.frontends.onnx.models import Net, assert_close, check, kinds, load, oracle
from tvmicro import reference
from tvmicro.codegen.streaming import stream


def assert_compiles(graphs, nets):
    graph, inputs = side_by_side(graphs), [value for net in nets for value in net.feeds.values()]
    assert_close(run_compiled([(graph, [inputs])])[0][0], reference.Interpreter(graph).run(*inputs))


def test_transforms_of_every_kind_of_length(tmp_path):
    graphs, nets = [], []
    for length, parts, settings in [
        (1, 1, {}),
        (2, 2, {"inverse": 1}),
        (64, 2, {}),
        (400, 1, {"onesided": 1}),
        (441, 1, {"onesided": 1}),
        (2 * 11 * 13, 2, {"inverse": 1}),
        (34, 1, {}),
    ]:
        nets.append(net := Net())
        signal = net.input(2, max(length - 3, 1), 3, parts)
        graphs.append(check(net, net.DFT(signal, np.int64(length), axis=1, **settings), tmp_path))
        assert ("dense" in kinds(graphs[-1])) == (length in (1, 34))
    assert_compiles(graphs, nets)


@pytest.mark.parametrize(("onesided", "windowed"), [(1, True), (0, False)])
def test_short_time_transform(onesided, windowed, tmp_path):
    net = Net()
    window = net.HannWindow(np.int64(48)) if windowed else None
    spectrum = net.STFT(net.input(2, 200, 1), np.int64(20), window, np.int64(48), onesided=onesided)
    assert_compiles([graph := check(net, spectrum, tmp_path)], [net])
    assert min(stream(graph, 20).shares.values()) == 1 / 8


@pytest.mark.parametrize("centres", [0, 1])
def test_suppression_is_padded_and_counted(centres, tmp_path):
    net = Net()
    boxes, scores = net.input(value=abs(net.normal(2, 40, 4))), net.input(2, 3, 40)
    limits = np.int64([6]), np.float32([0.2]), np.float32([0.9])
    model = net.model(net.NonMaxSuppression(boxes, scores, *limits, center_point_box=centres))
    graph, (expected,) = load(model, tmp_path), oracle(model).run(None, net.feeds)
    rows, count = reference.Interpreter(graph).run(*net.feeds.values())
    assert 6 < len(expected) < len(rows) == 36
    assert count == [len(expected)]
    np.testing.assert_array_equal(rows, np.pad(expected, [(0, 36 - len(expected)), (0, 0)], constant_values=-1))
    assert_compiles([graph], [net])
