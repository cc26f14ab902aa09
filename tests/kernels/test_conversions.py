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


@pytest.mark.parametrize("scale", [2.0**-15, 2 / 65535, 1.9999999, 3.1e-7, 0.0123])
def test_int16_converts_without_floats_as_with_them(scale):
    """Every stored value, and the floats around every tie."""
    board, kernel, scale = boards.find_board("host"), kernels.families()["convert_c"](), np.float32(scale)
    halves = (np.float32(np.arange(0.5, 32771)) * scale).view(np.int32)
    near = (halves + np.arange(-2, 3, dtype=np.int32)[:, None]).view(np.float32).ravel()
    real = np.concatenate([near, -near[::7], np.float32([np.inf, -np.inf, np.nan, 3e38, 1e-40, -0.0])])
    stored = np.arange(-32768, 32768, dtype=np.int16)

    def step(ties, given, dtype):
        quantization = Quantization((float(scale),), (0,))
        types = given.dtype, np.dtype(dtype)
        data, result = (Tensor("", given.shape, own, quantization if own == np.int16 else None) for own in types)
        return step_for(Node(ops.Convert(ties), (data,), (result,)), kernel, board.target)

    steps = [step("away", real, np.int16), step("even", real, np.int16), step("away", stored, np.float32)]
    with np.errstate(all="ignore"):
        check_steps(
            steps, board, np.random.default_rng(0), [[real], [real], [stored]], compare=np.testing.assert_array_equal
        )
