"""The analysis of a quantised layer, against every input that a small one can have."""

import itertools

import numpy as np

from tests.kernels.test_scalar import layer
from tvmicro.graph import ops
from tvmicro.kernels.layer import QuantizedLayer

WEIGHTS = np.array([[3, -7], [-128, 127], [1, 1], [0, 0]])
INPUTS = np.array(list(itertools.product(range(-128, 128), repeat=2)))


def analysed(bias):
    return QuantizedLayer.of(layer(ops.Conv(), (1, 1, 1, 2), WEIGHTS[:, None, None], [0.1, 0.01, 1e-6, 0.5], bias))


def outputs(found):
    return found.scaling.apply(INPUTS @ found.matrix.T + found.folded_bias())


def test_the_ends_of_the_accumulators_are_reached():
    found = analysed([5, -9, 10**8, 40])
    sums = INPUTS @ WEIGHTS.T + found.bias
    np.testing.assert_array_equal(found.accumulators, (sums.min(axis=0), sums.max(axis=0)))


def test_dead_channels_become_ordinary_and_give_the_same():
    found = analysed([5, -9, 10**8, 40])
    assert found.dead.tolist() == [False, False, True, True]
    assert found.tamed.accumulators.reach.max() < 2**17
    np.testing.assert_array_equal(outputs(found.tamed), outputs(found))


def test_a_channel_that_may_wrap_is_not_called_dead():
    found = analysed([0, 0, 2**31 - 100, -(2**31)])
    assert found.wraps().tolist() == [False, False, True, True]
    assert not found.dead.any()
