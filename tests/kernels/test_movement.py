"""Random indices lie beyond the ends, where all read the same."""

import numpy as np

from tests.kernels import cases, other_cases
from tests.kernels.harness import check_steps, step_for
from tvmicro import boards
from tvmicro.graph import ops
from tvmicro.kernels.generic.words import WordCopy


def test_words_are_gathered_from_inside_and_from_the_end():
    board, rng = boards.find_board("host"), np.random.default_rng(0)
    nodes = [
        node for node in (other_cases.movement(rng, np.int8) for _ in range(30)) if isinstance(node.op, ops.Gather)
    ]
    steps = [
        step_for(node, kernel, board.target) for node in nodes for kernel in WordCopy.candidates(node, board.target)
    ]
    inputs = [[cases.values(rng, tensor, ends=False) for tensor in step.node.activations] for step in steps]
    for given in inputs:
        given[-1] = np.array([0, 1, 2, -1, -2, -6, 5], given[-1].dtype)
    assert len(steps) > 5
    check_steps(steps, board, rng, inputs)
