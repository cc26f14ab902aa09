"""A spectrogram becomes one kernel, however its exporter wrote it."""

import numpy as np
import pytest

import tvmicro
from tests.frontends.onnx.models import Net, assert_close, kinds, load
from tvmicro.codegen.passes.spectra import fuse_spectra
from tvmicro.reference import Interpreter


def stft(net, rows=1):
    return net.STFT(net.input(rows, 300, 1), np.int64(20), net.normal(64))


def squared(net, x):
    return net.Pow(x, np.float32(2))


def part(net, x, index):
    return net.Gather(x, np.int64(index), axis=3)


def as_pytorch_does(net):
    bins = net.Transpose(stft(net), perm=[0, 2, 1, 3])
    return [net.Sqrt(net.ReduceSum(squared(net, bins), np.int64([-1]), keepdims=0))]


def by_parts(net):
    bins = stft(net, rows=2)
    return [net.Add(squared(net, part(net, bins, 1)), squared(net, part(net, bins, 0)))]


def one_part_twice(net):
    bins = stft(net)
    return [net.Add(squared(net, part(net, bins, 0)), squared(net, part(net, bins, 0)))]


def with_the_bins_too(net):
    return [bins := stft(net), net.ReduceL2(bins, axes=[-1])]


def after_reflection(net):
    padded = net.Pad(net.input(1, 300, 1), np.int64([0, 32, 0, 0, 32, 0]), mode="reflect")
    return [net.STFT(padded, np.int64(20), net.normal(64))]


def with_a_gain_for_each_frame(net):
    return [net.DFT(net.Mul(net.input(3, 16, 1), net.normal(3, 16, 1)), onesided=1)]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (as_pytorch_does, "magnitude transpose"),
        (by_parts, "power"),
        (one_part_twice, "complex slice mul slice mul add"),
        (with_the_bins_too, "complex mul sum sqrt"),
        (after_reflection, "pad complex"),
        (with_a_gain_for_each_frame, "mul complex"),
    ],
)
def test_what_is_fused(write, expected, tmp_path):
    net = Net()
    graph = load(net.model(*write(net)), tmp_path)
    fused = fuse_spectra(graph)
    (transform,) = (node.op for node in fused.nodes if node.op.name == "rfft")
    assert " ".join(kinds(fused)).replace("rfft", transform.result) == expected
    assert_close(*(Interpreter(form).run(*net.feeds.values()) for form in (fused, graph)))


@pytest.mark.parametrize(("name", "kernels"), [("keras_log_mel_f32", 3), ("keras_mel_layer_f32", 11)])
def test_keras_front_ends_take_little_memory(name, kernels, models):
    program = tvmicro.compile(tvmicro.load(models.parent / "wanted" / f"{name}.tflite"), cpu="cortex-m4")
    families = [step.kernel.family for step in program.plan.steps if step.kernel]
    assert {"fft", "banded"} <= set(families)
    assert len(families) <= kernels
    assert program.flash < 20_000


@pytest.mark.parametrize(
    ("board", "most"), [("qemu_m4", 30_000), pytest.param("qemu_m55", 12_000, marks=pytest.mark.long)]
)
def test_instructions_in_a_log_mel_frame(board, most, tmp_path):
    net, length = Net(), np.int64(512)
    magnitudes = net.ReduceL2(net.STFT(net.input(1, 512, 1), length, net.HannWindow(length)), axes=[-1], keepdims=0)
    bank = net.MelWeightMatrix(np.int64(40), length, np.int64(16000), np.float32(20), np.float32(8000))
    graph = load(net.model(net.Log(net.MatMul(magnitudes, bank))), tmp_path)
    with tvmicro.connect(tvmicro.build(graph, board)) as session:
        assert session.check().difference is None
        assert sum(session.profile().times) < most
