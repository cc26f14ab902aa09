"""Cases for elementwise operators and reductions."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from tests.frontends.tflite_cases import NUMBERS, case


def every_value(m, positive=False):
    """An input that holds all 256 values if it has 8 bits."""
    quantization = m.quantization(2 ** m.random.uniform(0, 4))
    if m.dtype != np.int8:
        return m.source([4, 64], quantization, positive=positive)
    values = np.maximum(np.arange(-128, 128), quantization[1] + 1 if positive else -128).astype(np.int8)
    return m.source([4, 64], quantization, sampler=lambda: m.random.permutation(values).reshape(4, 64))


@case("ABS RELU RELU6", NUMBERS)
@case("ELU HARD_SWISH", "float32 int8")
@case("CEIL COS FLOOR NEG ROUND SIN SQUARE", "float32")
@case("EXP", "float32", litert="int8")
@case("RELU_N1_TO_1 RELU_0_TO_1", litert="float32 int8")
@case("SIGN", litert="float32")
@case("LOGICAL_NOT", "bool")
def unary(m):
    return m.emit([every_value(m)], m.result([4, 64]))


@case("RSQRT", NUMBERS)
@case("LOG", "float32", litert="int8")
@case("SQRT", "float32", near="int8")
def of_positive(m):
    return m.emit([every_value(m, positive=True)], m.result([4, 64]))


@case("LEAKY_RELU", NUMBERS)
def leaky_relu(m):
    return m.emit([every_value(m)], m.result([4, 64]), "LeakyRelu", alpha=m.random.uniform(-0.5, 1.5))


@case("GELU", litert="float32 int8")
def gelu(m):
    return m.emit([every_value(m)], m.result([4, 64]), "Gelu", approximate=m.flip())


@case("LOGISTIC TANH", NUMBERS, near="uint8")
def squash(m):
    if m.dtype == np.int16:
        data = m.source([4, 64], (m.pick(2.0 ** m.between(-14, -9), m.quantization(8)[0]), 0))
        return m.emit([data], m.tensor([4, 64], m.dtype, 2**-15))
    scale, zero_point = (1 / 256, -128) if m.operator == "LOGISTIC" else (1 / 128, 0)
    quantization = (scale, zero_point + 128 * (m.dtype == np.uint8)) if m.is_quantized else ()
    return m.emit([every_value(m)], m.tensor([4, 64], m.dtype, *quantization))


def broadcasting(m, count=2):
    """The result's shape, and shapes that broadcast to it."""
    shape = m.shape()
    shapes = [[m.pick(1, n, n) for n in shape[m.between(0, len(shape)) :]] if m.flip() else shape for _ in range(count)]
    shapes[m.between(0, count - 1)] = shape if m.flip() else [m.pick(1, n) for n in shape]
    return np.broadcast_shapes(*map(tuple, shapes)), shapes


@case("ADD SUB MUL", f"{NUMBERS} int32", near="uint8")
@case("DIV", "float32 int32")
def arithmetic(m):
    shape, (left, right) = broadcasting(m)
    inputs = [m.source(left), m.operand(right, positive=m.operator == "DIV")]
    activation = 0 if m.dtype == np.int32 and m.operator in ("ADD", "SUB") else m.activation()
    return m.emit(inputs, m.result(shape, 8), m.operator.title(), fusedActivationFunction=activation)


@case("DIV", "int8")
def quotient(m):
    """TFLM is undefined for a divisor of zero, and for a quotient so small that it shifts by more than 31."""
    shape, (left, right) = broadcasting(m)
    steps = m.random.choice([-1, 1], right) * m.random.integers(1, 100, right)
    divisor = m.source(right, (0.004, 20), sampler=lambda: np.asarray(steps + 20, np.int8))
    return m.emit([m.source(left), divisor], m.result(shape), "Div", fusedActivationFunction=m.activation())


@case("SQUARED_DIFFERENCE", f"{NUMBERS} int32")
@case("FLOOR_DIV FLOOR_MOD", "float32", litert="int32")
@case("MAXIMUM MINIMUM", f"{NUMBERS} int32 int64")
@case("LOGICAL_AND LOGICAL_OR", "bool")
@case("POW", litert="float32")
def binary(m):
    shape, (left, right) = broadcasting(m)
    inputs = [m.source(left, positive=m.operator == "POW"), m.operand(right, positive="FLOOR" in m.operator)]
    return m.emit(inputs, m.result(shape, 30))


@case("PRELU", NUMBERS)
def prelu(m):
    shape = m.shape(2, 4)
    slopes = m.values(shape[m.between(1, len(shape) - 1) :], "int8" if m.is_quantized else None)
    quantization = (m.random.uniform(0.002, 0.01), m.between(-128, 127)) if m.is_quantized else ()
    return m.emit([m.source(shape), m.constant(slopes, *quantization)], m.result(shape))


@case("ADD_N", "float32 int8")
def add_n(m):
    shape, quantization = m.shape(), m.quantization()
    return m.emit([m.source(shape, quantization) for _ in range(m.between(2, 5))], m.result(shape, 16))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "float32 int8 int32 int64")
def compare(m):
    shape, (left, right) = broadcasting(m)
    return m.emit([m.source(left), m.operand(right)], m.tensor(shape, "bool"))


@case("SELECT_V2", NUMBERS)
def select(m):
    (shape, (condition, chosen, other)), quantization = broadcasting(m, 3), m.quantization()
    inputs = [m.source(condition, dtype="bool"), m.operand(chosen, quantization), m.operand(other, quantization)]
    return m.emit(inputs, m.like(inputs[1], shape))


@case("SELECT", litert="float32")
def select_rows(m):
    shape = m.shape(2, 4)
    return m.emit(
        [m.source(m.pick(shape, shape[:1]), dtype="bool"), m.source(shape), m.operand(shape)], m.result(shape)
    )


@case("QUANTIZE", "int8 int16", litert="uint8")
def from_float(m):
    return m.emit([m.source([5, 50], dtype="float32")], m.result([5, 50]))


@case("QUANTIZE", "int8 int16 uint8")
def requantize(m):
    targets = {"int8": ("int8", "uint8", "int16", "int32"), "int16": ("int8", "int16", "int32"), "uint8": ("int8",)}
    dtype = m.pick(*targets[m.dtype.name])
    scale = m.random.uniform(0.01, 0.1) / (1 if dtype.endswith("8") else 200)
    return m.emit([every_value(m)], m.tensor([4, 64], dtype, scale, m.between(0, 100) * dtype.endswith("8")))


@case("DEQUANTIZE", "int8 int16 uint8")
def dequantize(m):
    return m.emit([every_value(m)], m.tensor([4, 64]))


@case("CAST", litert="float32 bool int8 uint8 int16 int32 int64")
def cast(m):
    others = ["float32", "int16", "int32", "int64", "bool", "int8", *["uint8"] * (m.dtype != np.float32)]
    return m.emit([m.source([3, 20])], m.tensor([3, 20], m.pick(*others)))


@case("MEAN SUM", NUMBERS)
@case("REDUCE_MAX REDUCE_MIN", "float32 int8", litert="int16 int32")
@case("REDUCE_PROD", litert="float32")
@case("REDUCE_ALL REDUCE_ANY", litert="bool")
def reduce(m):
    data, keeps = m.source(m.between(1, 3, 3) if m.operator == "REDUCE_PROD" else m.shape()), m.flip()
    axes = m.between(-len(data.shape), len(data.shape) - 1, m.between(1, 3))
    shape = np.zeros(data.shape).sum(tuple({axis % len(data.shape) for axis in axes}), keepdims=keeps).shape
    result = m.result(shape) if m.operator in ("MEAN", "SUM") else m.like(data, shape)
    return m.emit([data, m.constant(axes)], result, "Reducer", keepDims=keeps)


@case("ARG_MAX ARG_MIN", "float32 int8", litert="uint8 int32")
def arg_extreme(m):
    data = m.source(m.shape(2, 4))
    axis = m.between(-len(data.shape), len(data.shape) - 1)
    result = m.tensor(np.zeros(data.shape).sum(axis).shape, "int32")
    return m.emit([data, m.constant([axis])], result, f"Arg{m.operator[4:].title()}", outputType=TensorType.INT32)


@case("CUMSUM", "float32 int8", litert="int32 int64")
def cumulative_sum(m):
    data = m.source(m.shape())
    axis = m.constant(m.between(-len(data.shape), len(data.shape) - 1))
    return m.emit([data, axis], m.result(data.shape, 16), "Cumsum", exclusive=m.flip(), reverse=m.flip())


def rows(m):
    return m.source([*m.shape(1, 2), m.between(1, 40)], m.quantization(2 ** m.random.uniform(0, 5)))


@case("SOFTMAX", NUMBERS, near="uint8")
def softmax(m):
    outputs = {
        "float32": ("float32",),
        "int8": m.pick(("int8", 2**-8, -128), ("int16", 2**-16, -32768)),
        "int16": ("int16", 2**-15),
        "uint8": ("uint8", 2**-8),
    }
    data = rows(m)
    return m.emit([data], m.tensor(data.shape, *outputs[m.dtype.name]), "Softmax", beta=m.pick(1.0, 1.0, 0.4, 2.5))


@case("LOG_SOFTMAX", "float32 int8")
def log_softmax(m):
    data = rows(m)
    return m.emit([data], m.tensor(data.shape, m.dtype, *(1 / 16, 127) * m.is_quantized))


@case("L2_NORMALIZATION", "float32 int8")
def normalize(m):
    data = rows(m)
    return m.emit([data], m.tensor(data.shape, m.dtype, *(1 / 128, 0) * m.is_quantized), "L2Norm")


def without_a_scale(write):
    def plain(m):
        m.is_quantized = False
        return write(m)

    plain.__name__ = f"plain_{write.__name__}"
    return plain


case("ABS", "int16")(without_a_scale(unary))
case("MAXIMUM MINIMUM", "int8 int16")(without_a_scale(binary))
case("REDUCE_MAX REDUCE_MIN", "int8")(without_a_scale(reduce))
case("ARG_MAX ARG_MIN", "int8")(without_a_scale(arg_extreme))
