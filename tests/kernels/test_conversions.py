"""Random floats never meet a tie, where a kernel that does not divide could round the other way."""

import numpy as np
import pytest

from tests.kernels.harness import check_steps, step_for
from tvmicro import boards, kernels
from tvmicro.graph import Node, Quantization, Tensor, ops


@pytest.mark.parametrize(
    ("family", "board", "flags"),
    [
        ("convert_helium", "qemu_m55", []),
        ("convert_helium", "qemu_m55", ["-mcpu=cortex-m55+nomve.fp"]),
        ("quantize_fpu", "qemu_m4", []),
        ("convert_c", "host", []),
    ],
)
def test_quantising_rounds_as_a_division_does_beside_every_tie(family, board, flags):
    rng, board, steps, inputs = np.random.default_rng(9), boards.find_board(board), [], []
    for scale, ties, zero_point in zip(rng.uniform(0.001, 2, 4), ["away", "even"] * 2, [3, 3, -128, 127], strict=True):
        halves = np.float32(np.arange(-258.5, 259, 0.5)) * (scale := np.float32(scale))
        near = [np.nextafter(halves, -np.inf), halves, np.nextafter(halves, np.inf)]
        values = np.concatenate([*near, np.float32([np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-40, -0.0])])
        result = Tensor("result", values.shape, np.dtype(np.int8), Quantization((float(scale),), (zero_point,)))
        node = Node(ops.Convert(ties), (Tensor("data", values.shape, values.dtype),), (result,))
        steps.append(step_for(node, kernels.families()[family](), board.target))
        inputs.append([values])
    with np.errstate(all="ignore"):
        check_steps(steps, board, rng, inputs, flags)
