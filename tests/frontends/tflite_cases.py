"""Random one-layer models for every TFLite operator: the parts that they share, and the table of them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.frontends.tflite_writer import Writer, run_litert, run_tflm

NUMBERS = "float32 int8 int16"


class Draft(Writer):
    """A model in the making, of one element type. Types of 8 and 16 bits are quantised."""

    def __init__(self, operator, dtype, seed):
        super().__init__()
        self.operator, self.dtype = operator, np.dtype(dtype)
        self.random = np.random.default_rng([zlib.crc32(f"{operator} {dtype}".encode()), seed])
        self.is_quantized = self.dtype.kind in "iu" and self.dtype.itemsize <= 2
        self.samplers, self.runs = [], 3

    def between(self, low, high, count=None):
        return self.random.integers(low, high + 1, count).tolist()

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def flip(self):
        return self.pick(False, True)

    def shape(self, least=1, most=4):
        return self.between(1, 6, self.between(least, most))

    def activation(self):
        return self.pick(0, 0, 1, 2, 3)

    def quantization(self, peak=4.0):
        """A scale and a zero point for real values up to about `peak`."""
        if not self.is_quantized:
            return None, 0
        scale = float(np.float32(peak * 2 ** self.random.uniform(-1, 1) / 2 ** (8 * self.dtype.itemsize - 1)))
        if self.dtype == np.int16:
            return scale, 0
        return scale, self.pick(-128, 0, *self.between(-100, 100, 4)) + 128 * (self.dtype == np.uint8)

    def values(self, shape, dtype=None, positive=False):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return np.asarray(self.random.uniform(0.1 if positive else -4, 4, shape), dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (-20, 20)
        return np.asarray(self.random.integers(1 if positive else low, high + 1, shape), dtype)

    def source(self, shape, quantization=None, dtype=None, sampler=None, positive=False):
        """An input of the model."""
        self.samplers.append(sampler or (lambda: self.values(shape, dtype, positive)))
        return (
            self.input(shape, dtype) if dtype else self.input(shape, self.dtype, *quantization or self.quantization())
        )

    def operand(self, shape, quantization=None, positive=False):
        """An input or a constant."""
        if self.flip():
            return self.source(shape, quantization, positive=positive)
        return self.constant(self.values(shape, positive=positive), *quantization or self.quantization())

    def result(self, shape, peak=4.0):
        return self.tensor(shape, self.dtype, *self.quantization(peak))

    def emit(self, inputs, outputs, options=None, **fields):
        return self.op(self.operator, inputs, outputs, options, **fields)


@dataclass(frozen=True)
class Case:
    operator: str
    dtype: str
    write: Callable
    oracle: Callable
    steps: int  # how far an integer result may be from the oracle's

    @property
    def name(self):
        return f"{self.operator}-{self.dtype}-{self.write.__name__}"

    def draw(self, seed):
        """The file, and the inputs of each run."""
        draft = Draft(self.operator, self.dtype, seed)
        content = draft.finish(self.write(draft))
        return content, [[sampler() for sampler in draft.samplers] for _ in range(draft.runs)]


CASES = []


def case(operators, tflm="", litert="", near=""):
    """The types that each oracle judges. LiteRT judges those in `near` too, to within one step."""

    def register(write):
        for operator in operators.split():
            for dtypes, oracle, steps in ((tflm, run_tflm, 0), (litert, run_litert, 0), (near, run_litert, 1)):
                CASES.extend(Case(operator, dtype, write, oracle, steps) for dtype in dtypes.split())
        return write

    return register


def assert_runs_agree(found, expected, steps=0, where=""):
    """Integers are equal to within `steps`, and floats to within 1e-4 of the tensor's peak."""
    for found_outputs, expected_outputs in zip(found, expected, strict=True):
        for mine, theirs in zip(found_outputs, expected_outputs, strict=True):
            assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), where
            allowed = 1e-4 * np.abs(theirs).max() if theirs.dtype.kind == "f" else steps
            np.testing.assert_allclose(np.float64(mine), np.float64(theirs), rtol=0, atol=allowed, err_msg=where)
