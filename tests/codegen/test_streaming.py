"""A stream gives the very bits that the original model gives on each window."""

import wave
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

import tvmicro
from tests.cli.test_commands import tvmicro as command
from tests.codegen.networks import LINEAR, RELU, Network, assert_runs_like_the_reference
from tests.conftest import ROOT
from tests.kernels.cases import pick
from tvmicro import reference
from tvmicro.codegen.streaming import stream
from tvmicro.deploy.data import Reading, open_data
from tvmicro.deploy.samples import random_samples
from tvmicro.graph import Builder, constant, ops
from tvmicro.graph.ops.delay import with_length


def along(axis, value, otherwise):
    return tuple(value if at == axis else other for at, other in enumerate(otherwise))


def _random_layer(net, data, axis):
    """Gives the result and its time axis."""
    rng, length = net.rng, data.shape[axis]
    size, stride, dilation = pick(rng, [1, 2, 3, 3, 5]), pick(rng, [1, 1, 1, 2, 3]), pick(rng, [1, 1, 2, 4])
    if (size - 1) * dilation >= length:
        size = 1
    window = {"stride": along(axis - 1, stride, (1, 1)), "padding": pick(rng, ["same", "valid"])}
    sizes, dilations = along(axis - 1, size, (1, 1)), along(axis - 1, dilation, (1, 1))
    match pick(rng, ["conv"] * 4 + ["filter", "pool", "causal", "crop", "turn", "scale", "concat", "excite", "dense"]):
        case "conv":
            return net.convolve(data, pick(rng, [3, 4, 8]), sizes, dilation=dilations, **window), axis
        case "filter":
            return net.filter(data, sizes, dilation=dilations, **window), axis
        case "pool":
            return pick(rng, [net.max_pool, net.average_pool])(data, sizes, **window), axis
        case "causal":
            pad = ops.Pad(along(axis, (size - 1) * dilation, [0] * 4), (0,) * 4, pick(rng, [data.zero_point, 7]))
            padded = pick(rng, [net.relu, lambda x: x])(net.apply(pad, data))
            return net.add(data, net.filter(padded, sizes, dilation=dilations, padding="valid"), **LINEAR), axis
        case "crop":
            result = net.filter(data, sizes, dilation=dilations, padding="valid")
            start = pick(rng, [0, length - result.shape[axis]])
            cropped = net.apply(ops.Slice(along(axis, start, [0] * 4), (1,) * 4), data, shape=result.shape)
            return net.add(cropped, result, **LINEAR), axis
        case "turn":
            return net.apply(ops.Transpose((0, 2, 1, 3)), data), 3 - axis
        case "scale":
            shape = pick(rng, [data.shape[3:], along(axis, length, [1] * 4)])
            factors = constant("factors", rng.integers(-128, 128, shape, np.int8), data.quantization)
            return net.mul(data, factors, **LINEAR), axis
        case "concat":
            return net.concat([data, net.max_pool(data, sizes, stride=1, padding="same")], 3), axis
        case "excite":
            return net.mul(data, net.mean(data), **LINEAR), axis
        case "dense":
            rows = net.classify(net.reshape(data, (data.shape[1], data.size // data.shape[1])), 4)
            return (net.reshape(rows, (1, -1, 1, 4)), 1) if axis == 1 else (data, axis)


def random_stream(seed):
    net = Network(seed)
    first = axis = pick(net.rng, [1, 1, 2])
    length = int(net.rng.integers(20, 70))
    tensors = [
        net.image(*along(axis, length, (1, pick(net.rng, [1, 3]), pick(net.rng, [1, 2]), pick(net.rng, [1, 4]))))
    ]
    for _ in range(net.rng.integers(2, 7)):
        data, axis = _random_layer(net, tensors[-1], axis)
        tensors.append(data)
    last = ops.Slice(along(axis, data.shape[axis] - 1, [0] * 4), (1,) * 4)
    ends = [[data], [net.apply(last, data, shape=with_length(data.shape, axis, 1))], [net.classify(data), tensors[1]]]
    return net.build(*ends[seed % 3]), pick(net.rng, [1, 1, 2, 2, 3, 4, 6, 8, 11, length - 1, length]), first


def assert_equals_each_window(model, hop, axis, streamed):
    (window,), hops = model.inputs, reference.Interpreter(streamed)
    length, rng = window.shape[axis], np.random.default_rng(0)
    signal = np.full(window.shape, window.zero_point, window.dtype)
    for _ in range(min(2 * length // hop + 3, 50)):
        new = rng.integers(-128, 128, with_length(window.shape, axis, hop)).astype(window.dtype)
        signal = np.concatenate([signal, new], axis)
        expected = reference.Interpreter(model).run(signal.take(range(-length, 0), axis))
        for got, want in zip(hops.run(new), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_random_networks_and_hops(pytestconfig):
    rings = 0
    for seed in range(pytestconfig.getoption("--seed") * 1000, pytestconfig.getoption("--seed") * 1000 + 30):
        model, hop, axis = random_stream(seed)
        streamed = stream(model, hop, axis)
        assert_equals_each_window(model, hop, axis, streamed)
        rings += len(streamed.states) > 2
    assert rings > 10, "most should keep more than their input"


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 5))])
def test_the_c_of_random_streams(seed, tmp_path):
    model, hop, axis = random_stream(seed)
    program = tvmicro.compile(model, name="model", stream=hop, stream_axis=axis, optimize=["speed", "ram"][seed % 2])
    assert_runs_like_the_reference(program, tmp_path, runs=40)


def macs(model):
    return sum(node.op.macs(node) for node in model.nodes)


def causal_network():
    net = Network()
    data = net.image(1, 1, 64, 8)
    for dilation in (1, 2, 4, 8):
        padded = net.apply(ops.Pad((0, 0, 2 * dilation, 0), (0,) * 4, data.zero_point), data)
        data = net.convolve(padded, 8, (1, 3), dilation=(1, dilation), padding="valid")
    return net.build(net.apply(ops.Slice((0, 0, 63, 0), (1,) * 4), data, shape=(1, 1, 1, 8)))


def strided_network():
    net = Network()
    data = net.convolve(net.image(1, 48, 4, 1), 8, (4, 4), stride=2)
    return net.build(net.classify(net.mean(net.convolve(net.filter(data), 8, (1, 1)))))


def test_a_causal_network_computes_one_step_and_copies_no_state():
    program = tvmicro.compile(causal_network(), stream=1, stream_axis=2)
    assert macs(program.model) == macs(causal_network()) // 64
    states = {state.following for state in program.plan.graph.states}
    assert all(isinstance(program.plan.graph.producers[tensor].op, ops.Delay) for tensor in states)


def test_only_the_edges_are_computed_again_and_a_better_hop_is_named():
    model = strided_network()
    even, odd = stream(model, 4), stream(model, 5)
    assert [round(share * 24) for share in even.shares.values()][:3] == [1 + 2 + 1, 2 + 2 + 2, 2 + 2 + 2]
    assert macs(even) < macs(odd) < macs(model) == macs(stream(model, 47))
    assert (even.cheaper_hop, odd.cheaper_hop) == (None, 4)


@pytest.mark.parametrize(("hop", "frames"), [(20, 1), (40, 2), (10, 1), (7, 9)])
def test_a_spectrogram_in_the_model_transforms_only_the_new_frames(hop, frames):
    net = Builder()
    places = constant("places", np.int32(3 + 20 * np.arange(9)[:, None] + np.arange(32)))
    cut = net.apply(ops.Gather(1), net.input((1, 200)), places)
    model = net.build(net.apply(ops.Rfft(32, 32), cut, shape=(1, 9, 17, 2)))
    assert_equals_each_window(model, hop, 1, stream(model, hop))
    (transform,) = (s.node.op for s in tvmicro.compile(model, stream=hop).plan.steps if isinstance(s.node.op, ops.Rfft))
    assert transform.frames == frames


def features(dtype):
    net = Builder()
    data = net.dense(net.input((1, 10)), np.random.default_rng(0).normal(size=(8, 10)))
    return net.build(data if dtype == "float32" else net.quantize(data, 0.05, 9))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_front_ends_floats_are_quantised_and_its_integers_pass_as_stored(dtype):
    model, front = strided_network(), features(dtype)
    joined, (window,) = stream(model, front=front), model.inputs
    assert (joined.hop, joined.inputs) == (2, front.inputs)
    whole, hops = reference.Interpreter(joined), reference.Interpreter(stream(model, 2))
    for sample in random_samples(front, 8):
        (values,) = reference.Interpreter(front).run(*sample)
        if dtype == "float32":
            values = np.clip(np.round(values / window.scale) + window.zero_point, -128, 127).astype(np.int8)
        np.testing.assert_array_equal(whole.run(*sample), hops.run(values.reshape(1, 2, 4, 1)))


def test_check_compares_with_the_original_on_each_window():
    firmware = tvmicro.build(strided_network(), "qemu_m4", front=features("int8"))
    with tvmicro.connect(firmware) as session:
        report = session.check()
        assert report.passed and report.runs > 24
        net = Network(seed=1)
        other = net.build(net.classify(net.convolve(net.image(1, 48, 4, 1), 2, output=RELU)))
        object.__setattr__(session.program, "model", replace(session.program.model, original=other))
        assert session.check().difference.against == "the original model on its window"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream": 0}, "Give from 1 to that many"),
        ({"stream": 49}, "axis 1 has 48 steps"),
        ({"stream": 2.5}, "is no hop"),
        ({"stream": 1, "stream_axis": 4}, "has no axis 4"),
        ({"stream_axis": 1}, "Give --stream or --front"),
        ({"front": "features.tflite"}, "tvmicro.load"),
        ({"front": features("int8"), "stream": 3}, "a hop of 2, not 3"),
        ({"front": features("int8"), "stream_axis": 2}, "gives 8 values, which is no hop"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tvmicro.Error, match=message):
        tvmicro.compile(strided_network(), **options)


def write_sound(path, values):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(values.astype("<i2").tobytes())
    return path


def test_a_recording_is_cut_into_frames_that_overlap(tmp_path):
    path = write_sound(tmp_path / "ramp.wav", np.arange(1, 24))
    model = stream(strided_network(), front=features("int8"))
    data = open_data([path], model, Reading(frame_step=4, full_scale=32768))
    frames = [data.sample(example)[0].tolist() for example in data]
    assert frames == [[[n * (n < 24) for n in range(first, first + 10)]] for first in (1, 5, 9, 13, 17)]
    assert data.seconds == [end / 8000 for end in (10, 14, 18, 22, 26)]
    with pytest.raises(tvmicro.Error, match=r"frames of 10 samples.*--frame-step"):
        open_data([path], model)
    with pytest.raises(tvmicro.Error, match="follows one recording"):
        open_data([tmp_path], model)


def test_without_a_front_end_a_recording_is_cut_into_hops(tmp_path):
    path, net, wide = write_sound(tmp_path / "ramp.wav", np.arange(1, 8)), Builder(), Builder()
    model = stream(net.build(net.relu(net.input((1, 1, 12)))), 3, axis=2)
    data = open_data([path], model, Reading(full_scale=32768))
    assert [data.sample(example)[0].tolist() for example in data] == [[[[1, 2, 3]]], [[[4, 5, 6]]], [[[7, 0, 0]]]]
    with pytest.raises(tvmicro.Error, match="Leave out --frame-step"):
        open_data([path], model, Reading(frame_step=2))
    with pytest.raises(tvmicro.Error, match=r"64 features for each step.*--front"):
        open_data([path], stream(wide.build(wide.relu(wide.input((1, 9, 64)))), 1))


@pytest.mark.long
def test_a_stream_is_tuned_and_profiled():
    tuned = tvmicro.tune(strided_network(), "qemu_m4", stream=4, trials=6)
    assert tuned.program.model.hop == 4
    with tvmicro.connect(tvmicro.build(strided_network(), "qemu_m4", stream=4)) as session:
        profile = session.profile()
    assert sum(layer.macs for layer in profile.layers) == pytest.approx(macs(session.program.model), abs=4)
    assert sum(profile.times) == pytest.approx(profile.total, rel=0.2)


def test_the_example_hears_its_words():
    model, front, sound, labels = (
        ROOT / "examples" / "words" / name
        for name in ("words.tflite", "features.onnx", "go-left-stop.wav", "words.txt")
    )
    reading = ["--input", sound, "--sample-rate", 16000, "--frame-step", 320, "--labels", labels]
    lines = command("run", model, "--front", front, "--board", "qemu_m4", "--slice", "50k", *reading).splitlines()
    assert lines[0].startswith("  0.032 s, output0: [")
    assert [word for word, _ in groupby(line.split()[-1] for line in lines) if word != "-"] == ["go", "stop"]
