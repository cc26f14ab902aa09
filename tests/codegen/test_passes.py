import numpy as np
import pytest

import tvmicro
from tests.codegen.networks import LINEAR, RELU, Network, assert_runs_like_the_reference
from tvmicro.codegen.passes.channels import drop_dead_channels
from tvmicro.codegen.passes.convolutions import fold_padding
from tvmicro.codegen.passes.order import order_for_memory
from tvmicro.graph import ops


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
