import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, RELU, Network, assert_runs_like_the_reference
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.passes.channels import drop_dead_channels
from tvmicro.codegen.passes.convolutions import fold_padding
from tvmicro.codegen.passes.groups import split_groups
from tvmicro.codegen.passes.order import order_for_memory
from tvmicro.codegen.passes.transposed import expand_transposed
from tvmicro.deploy.samples import random_samples
from tvmicro.graph import Quantization, constant, ops
from tvmicro.graph.verify import verify
from tvmicro.reference import Interpreter
from tvmicro.targets import TARGETS


def half_dead(bias, size):
    """Channels 4 to 7 of the first layer are constant, and a second layer of this size reads them."""
    net = Network()
    weights = net.rng.normal(size=(8, 1, 1, 4))
    weights[4:] = 0
    data = net.conv(net.image(1, 5, 5, 4), weights, bias, **RELU)
    return net.build(net.convolve(data, 4, size, LINEAR))


@pytest.mark.parametrize(
    ("bias", "size", "kept"),
    [(0.7, (1, 1), 4), (-0.7, (3, 3), 4), (0.7, (3, 3), 8)],
    ids=["folds into a bias", "is zero like the padding", "differs from the padding"],
)
def test_a_constant_channel(bias, size, kept, tmp_path):
    model = half_dead(bias, size)
    assert drop_dead_channels(model).nodes[0].output.shape[3] == kept
    assert_runs_like_the_reference(tvmicro.compile(model, name="model"), tmp_path)


def test_channels_that_nothing_reads_go_from_every_layer_before():
    net = Network()
    data = net.max_pool(net.filter(net.convolve(net.image(1, 6, 6, 3), 12)), 2)
    weights = net.rng.normal(size=(4, 1, 1, 12)) * (np.arange(12) % 3 == 1)
    narrowed = drop_dead_channels(net.build(net.conv(data, weights, **LINEAR)))
    assert [node.output.origin.channels for node in narrowed.nodes[:3]] == [(1, 4, 7, 10)] * 3


@pytest.mark.parametrize(("value", "nodes"), [(-3, 1), (0, 2)])
def test_only_padding_with_real_zeros_is_folded(value, nodes):
    net = Network()
    padded = net.apply(ops.Pad((0, 1, 2, 0), (0, 0, 1, 0), value), net.image(1, 5, 5, 4))
    assert len(fold_padding(net.build(net.filter(padded, padding="valid"))).nodes) == nodes


def test_each_branch_shrinks_before_the_next_grows():
    net = Network()
    data = net.image(1, 8, 8, 4)
    wide = [net.convolve(data, 32) for _ in range(3)]
    model = net.build(net.concat([net.convolve(tensor, 4) for tensor in wide]))
    assert [node.output.shape[3] for node in order_for_memory(model).nodes] == [32, 4, 32, 4, 32, 4, 12]


def upsampler(seed, image, window, lengths):
    net = Network(seed)
    weights = net.rng.integers(-127, 128, (4, *window.size, image[3]), np.int8)
    scales = Quantization(tuple(net.rng.uniform(0.001, 0.003, 4).tolist()), (0,) * 4, 0)
    parameters = constant("weights", weights, scales), constant("bias", net.rng.integers(-9999, 9999, 4, np.int32))
    op, shape = ops.TransposedConv(window), (image[0], *lengths, 4)
    return net.build(net.apply(op, net.image(*image), *parameters, shape=shape, **LINEAR))


def test_an_expanded_transposed_convolution_gives_the_same_bits():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        stride, image = rng.integers(1, 4, 2), rng.integers(1, 5, 2)
        size = stride + rng.integers(0, 4, 2)
        whole = (image - 1) * stride + size
        before = rng.integers(0, np.minimum(size, whole))
        lengths = np.maximum(whole - before + rng.integers(-size, stride), 1).tolist()
        window = ops.Window(tuple(size.tolist()), tuple(stride.tolist()), before=tuple(before.tolist()))
        model = upsampler(seed, (1 + seed % 2, *image.tolist(), 3), window, lengths)
        expanded, (sample,) = expand_transposed(model), random_samples(model, 1)
        verify(expanded)
        assert isinstance(expanded.nodes[0].op, ops.Conv)
        np.testing.assert_array_equal(Interpreter(expanded).run(*sample), Interpreter(model).run(*sample))


@pytest.mark.parametrize(("size", "before"), [(2, 0), (4, 1)])
def test_a_transposed_convolution_runs_on_a_fast_kernel_and_is_checked(size, before):
    model = upsampler(0, (1, 6, 6, 8), ops.Window((size, size), (2, 2), before=(before, before)), (12, 12))
    with tvmicro.connect(tvmicro.build(model, "qemu_m4")) as session:
        report, steps = session.check(), session.program.plan.steps
    assert "dsp" in steps[0].kernel.name
    assert report.passed
    assert report.errors[0] is None
    assert list(report.errors.values())[-1] == 0


def pooled_to_odd_sizes():
    net = Network()
    first = net.convolve(net.image(2, 16, 12, 3), 8, padding="valid")
    gated = net.apply(ops.Unary("hard_swish"), net.max_pool(first, 2), **LINEAR)
    second = net.add(net.convolve(gated, 8, padding="valid"), net.filter(gated, padding="valid"), **RELU)
    return net.build(net.classify(net.max_pool(second, 2)))


def test_rows_and_columns_that_pooling_drops_are_not_computed_and_check_follows():
    with tvmicro.connect(tvmicro.build(pooled_to_odd_sizes(), "host", optimize="ram")) as session:
        shapes = [step.node.output.shape[1:3] for step in session.program.plan.steps if step.node.op.name == "conv"]
        assert shapes[:2] == [(12, 8), (4, 2)]
        assert session.check().passed


@pytest.mark.parametrize(("groups", "channels", "parts"), [(2, 32, 2), (2, 2, 1), (16, 32, 8)])
def test_groups_become_ordinary_convolutions_where_those_are_faster(groups, channels, parts):
    net = Network()
    data, parameters = net.image(1, 6, 6, channels), net.parameters((channels, 3, 3, channels // groups), 0)
    model = net.build(net.conv(data, *parameters, groups=groups, **RELU))
    split = split_groups(model, Estimator(TARGETS["cortex-m4"]))
    assert [node.op.groups for node in split.nodes if node.op.name == "conv"] == [1] * parts
    sample = net.rng.integers(-128, 128, data.shape, np.int8)
    assert np.array_equal(Interpreter(split).run(sample), Interpreter(model).run(sample))
