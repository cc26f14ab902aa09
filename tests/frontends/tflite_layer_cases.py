"""Cases for operators with weights, windows or state."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.schema_py_generated import TensorType

from tests.frontends.tflite_cases import NUMBERS, case

SAME, VALID = 0, 1


def weights(m, shape, depth, axis=None):
    """Scaled so that a sum of `depth` products stays about as large as the data."""
    if not m.is_quantized:
        return m.constant(m.values(shape) / np.float32(2 * math.sqrt(depth)))
    scale = 2 ** m.random.uniform(-1, 1, None if axis is None else shape[axis]) / (100 * math.sqrt(depth))
    if m.dtype == np.uint8:
        return m.constant(m.values(shape), np.mean(scale), m.between(100, 150))
    return m.constant(np.maximum(m.values(shape, "int8"), -127), scale, 0, axis or 0)


def bias(m, data, kernel, count, dtype=None):
    if not m.is_quantized:
        return m.constant(m.values([count]))
    scale = np.float32(data.scale) * np.float32(kernel.scale)
    dtype = dtype or (m.pick("int32", "int64") if m.dtype == np.int16 else "int32")
    return m.constant((m.random.uniform(-1, 1, count) / scale).astype(dtype), scale)


def window(m, dilates=True):
    """The window's size, the input's and the output's height and width, and the options."""
    size, stride, padding = np.array(m.between(1, 4, 2)), np.array(m.between(1, 3, 2)), m.pick(SAME, VALID)
    dilation = np.array(m.between(1, 3, 2) if dilates and m.flip() else [1, 1])
    extent = (size - 1) * dilation + 1
    lengths = np.array(m.between(0, 7, 2)) + (extent if padding == VALID else 1)
    counts = -(-(lengths - (extent - 1) * (padding == VALID)) // stride)
    options = {
        "padding": padding,
        "strideH": stride[0],
        "strideW": stride[1],
        "fusedActivationFunction": m.activation(),
    }
    if dilates:
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    return size, lengths, counts, options


def _convolution(m, groups):
    (size, lengths, counts, options), batch = window(m), m.pick(1, 1, 2)
    depth, channels = m.between(1, 5), groups * m.between(1, 5)
    data = m.source([batch, *lengths, depth * groups])
    kernel = weights(m, [channels, *size, depth], size.prod() * depth, m.pick(None, 0))
    offsets = [bias(m, data, kernel, channels)] if m.dtype in ("float32", "uint8") or m.pick(0, 1, 1) else []
    return m.emit([data, kernel, *offsets], m.result([batch, *counts, channels]), "Conv2D", **options)


@case("CONV_2D", NUMBERS, near="uint8")
def convolution(m):
    return _convolution(m, 1)


@case("CONV_2D", NUMBERS)
def grouped(m):
    return _convolution(m, m.between(2, 4))


@case("DEPTHWISE_CONV_2D", NUMBERS, near="uint8")
def depthwise(m):
    (size, lengths, counts, options), batch = window(m), m.pick(1, 1, 2)
    depth, multiplier = m.between(1, 9), m.pick(1, 1, 2, 3)
    data = m.source([batch, *lengths, depth])
    kernel = weights(m, [1, *size, depth * multiplier], size.prod(), m.pick(None, 3))
    inputs = [data, kernel, bias(m, data, kernel, depth * multiplier, "int64" if m.dtype == np.int16 else None)]
    result = m.result([batch, *counts, depth * multiplier])
    return m.emit(inputs, result, "DepthwiseConv2D", depthMultiplier=multiplier, **options)


@case("TRANSPOSE_CONV", NUMBERS)
def transposed(m):
    (size, lengths, counts, options), depth, channels = window(m, dilates=False), m.between(1, 5), m.between(1, 5)
    shape = [m.pick(1, 2), *lengths, channels]
    data, kernel = m.source([shape[0], *counts, depth]), weights(m, [channels, *size, depth], 2 * depth, 0)
    offsets = [bias(m, data, kernel, channels, "int64" if m.dtype == np.int16 else None)] * m.flip()
    return m.emit([m.constant(shape), kernel, data, *offsets], m.result(shape), "TransposeConv", **options)


@case("FULLY_CONNECTED", NUMBERS, near="uint8")
def dense(m):
    shape, units, keeps = [*m.shape(1, 2), m.between(1, 40)], m.between(1, 20), m.flip()
    data, kernel = m.source(shape), weights(m, [units, shape[-1]], shape[-1], m.pick(None, 0))
    inputs = [data, kernel, bias(m, data, kernel, units) if m.flip() else None]
    result = m.result([*shape[:-1], units] if keeps else [math.prod(shape[:-1]), units])
    return m.emit(inputs, result, "FullyConnected", keepNumDims=keeps, fusedActivationFunction=m.activation())


@case("FULLY_CONNECTED", "float32 int8")
def weights_at_run_time(m):
    rows, depth, units = m.between(1, 9, 3)
    inputs = [m.source([rows, depth]), m.source([units, depth], (0.01, 0) if m.is_quantized else None)]
    inputs.append(None if m.is_quantized else m.operand([units]))
    return m.emit(inputs, m.result([rows, units]), "FullyConnected", fusedActivationFunction=m.pick(0, 1))


@case("FULLY_CONNECTED", "int8")
def four_bit_weights(m):
    depth, units = m.between(1, 15, 2)
    packed = m.values([(units * depth + 1) // 2], "int8")
    kernel = m.constant(packed, 0.05, shape=[units, depth], type=TensorType.INT4)
    return m.emit([m.source([2, depth]), kernel, None], m.result([2, units]), "FullyConnected")


@case("DEQUANTIZE", litert="float32")
def stored_weights(m):
    stored = m.pick(
        lambda: m.constant(m.values([5, 7], "float16")),
        lambda: m.constant(m.values([5, 7], "int8"), m.random.uniform(0.01, 0.1, 5)),
    )()
    inputs = [m.source([2, 7]), m.emit([stored], m.tensor([5, 7])), None]
    return m.op("FULLY_CONNECTED", inputs, m.tensor([2, 5]), "FullyConnected")


@case("BATCH_MATMUL", NUMBERS)
def matmul(m):
    (rows, depth, columns), batch, flips = m.between(1, 7, 3), m.shape(0, 2), [m.flip(), m.flip()]
    batches = [batch, m.pick(batch, [], [1] * len(batch))][:: m.pick(1, -1)]
    left = m.source(batches[0] + [rows, depth][:: -1 if flips[0] else 1])
    right = m.operand(batches[1] + [depth, columns][:: -1 if flips[1] else 1])
    return m.emit([left, right], m.result([*batch, rows, columns], 30), "BatchMatMul", adjX=flips[0], adjY=flips[1])


@case("MAX_POOL_2D", NUMBERS, litert="uint8")
@case("AVERAGE_POOL_2D", NUMBERS, near="uint8")
@case("L2_POOL_2D", "float32")
def pool(m):
    (size, lengths, counts, options), batch, depth = window(m, dilates=False), m.pick(1, 2), m.between(1, 9)
    data = m.source([batch, *lengths, depth])
    result = m.like(data, [batch, *counts, depth])
    return m.emit([data], result, "Pool2D", filterHeight=size[0], filterWidth=size[1], **options)


@case("RESIZE_BILINEAR", "float32 int8", litert="int16")
@case("RESIZE_NEAREST_NEIGHBOR", NUMBERS)
def resize(m):
    data, size = m.source(m.shape(4, 4)), m.between(1, 13, 2)
    options = m.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    table = "ResizeBilinear" if m.operator == "RESIZE_BILINEAR" else "ResizeNearestNeighbor"
    return m.emit([data, m.constant(size)], m.like(data, [data.shape[0], *size, data.shape[3]]), table, **options)


@case("BATCH_TO_SPACE_ND", litert="float32 int8")
def dilated(m):
    """As TensorFlow writes a dilated Conv2D, DepthwiseConv2D or Conv1D."""
    rank, depth, is_depthwise = m.pick(1, 2), m.between(1, 4), m.flip()
    lengths, block, size = (np.array(m.between(*bounds, rank)) for bounds in ((9, 14), (2, 4), (1, 3)))
    reach = (size - 1) * block
    before, after = m.pick((reach // 2, reach - reach // 2), (reach, 0 * reach), (0 * reach, 0 * reach))
    crop = -(before + lengths + after) % block
    inner, blocks = (before + lengths + after + crop) // block, block.prod()
    data, blocking = m.source([1, *lengths, depth]), m.constant(np.int32(block))
    padding = m.constant(np.int32([before, after + crop]).T)
    x = m.op("SPACE_TO_BATCH_ND", [data, blocking, padding], m.like(data, [blocks, *inner, depth]))
    ones = [1] * (2 - rank)
    if ones:
        x = m.op("EXPAND_DIMS", [x, m.constant([1])], m.like(x, [blocks, 1, *inner, depth]))
    kernel = weights(m, [1 if is_depthwise else depth, *ones, *size, depth], 9, 3 if is_depthwise else 0)
    inputs, y = [x, kernel, bias(m, x, kernel, depth)], m.result([blocks, *ones, *(inner - size + 1), depth])
    options = {"padding": VALID, "strideH": 1, "strideW": 1}
    if is_depthwise:
        m.op("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", depthMultiplier=1, **options)
    else:
        m.op("CONV_2D", inputs, y, "Conv2D", **options)
    if ones:
        y = m.op("SQUEEZE", [y], m.like(y, y.shape[:1] + y.shape[2:]), "Squeeze", squeezeDims=[1])
    crops = m.constant(np.int32([0 * crop, crop]).T)
    return m.emit([y, blocking, crops], m.like(y, [1, *(before + lengths + after - reach), depth]))


@case("UNIDIRECTIONAL_SEQUENCE_LSTM", NUMBERS)
def lstm(m):
    (batch, time, depth, units), time_major = m.between(1, 5, 4), m.flip()
    outer = [time, batch] if time_major else [batch, time]
    data = m.source([*outer, depth])
    kernels = [weights(m, [units, count], count) for count in (depth, units) for _ in range(4)]
    biases = [bias(m, data, kernel, units, "int64" if m.dtype == np.int16 else None) for kernel in kernels[:4]]
    hidden = m.tensor([batch, units], m.dtype, *m.quantization(1), isVariable=True)
    cell_type = ("int16", 2.0 ** m.between(-15, -9)) if m.is_quantized else ()
    cell = m.tensor([batch, units], *cell_type, isVariable=True)
    inputs = [data, *kernels, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    options = {"fusedActivationFunction": 4, "timeMajor": time_major, "cellClip": m.pick(0.0, 0.7, 10.0)}
    return m.emit(inputs, m.like(hidden, [*outer, units]), "UnidirectionalSequenceLSTM", **options)


@case("SVDF", "float32 int8")
def svdf(m):
    batch, depth, units, rank, memory = m.between(1, 4, 5)
    data, feature = m.source([batch, depth]), weights(m, [units * rank, depth], depth)
    time, state_type = weights(m, [units * rank, memory], memory), ()
    if m.is_quantized:
        state_type = m.pick(("int8", 0.05, m.between(-20, 20)), ("int16", 0.001))
        time = m.constant(m.values(time.shape, "int8").astype(state_type[0]), time.scale)
    state = m.tensor([batch, units * rank * memory], *state_type, isVariable=True)
    inputs = [data, feature, time, bias(m, state, time, units), state]
    return m.emit(inputs, m.result([batch, units]), "SVDF", rank=rank, fusedActivationFunction=m.pick(0, 1))


@case("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE", "float32 int8")
def streaming(m):
    """A buffer of the last frames, as streaming wake words keep it."""
    frames, depth = m.between(1, 4, 2)
    data = m.source([1, 1, depth])

    def handle():
        return m.op(
            "VAR_HANDLE", [], m.tensor([], type=TensorType.RESOURCE), "VarHandle", sharedName="past", container=""
        )

    m.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    variable = handle()
    past = m.op("READ_VARIABLE", [variable], m.like(data, [1, frames, depth]))
    joined = m.op("CONCATENATION", [past, data], m.like(data, [1, frames + 1, depth]), "Concatenation", axis=1)
    kept = m.op("SLICE", [joined, m.constant([0, 1, 0]), m.constant([1, frames, depth])], m.like(past))
    m.op("ASSIGN_VARIABLE", [variable, kept], [])
    m.begin_subgraph()
    m.op("ASSIGN_VARIABLE", [handle(), m.constant(m.values(past.shape), data.scale, data.zero_point)], [])
    return joined


@case("CONV_3D", litert="float32")
def convolution_3d(m):
    (size, lengths, counts, options), (taps, stride, dilation) = window(m), m.between(1, 3, 3)
    reach = (taps - 1) * dilation * (options["padding"] == VALID)
    planes, (batch, depth, channels) = m.between(1, 5) + reach, m.between(1, 3, 3)
    data = m.source([batch, planes, *lengths, depth])
    kernel = weights(m, [taps, *size, depth, channels], taps * size.prod() * depth)
    result = m.result([batch, -(-(planes - reach) // stride), *counts, channels])
    inputs = [data, kernel, bias(m, data, kernel, channels) if m.flip() else None]
    return m.emit(inputs, result, "Conv3D", strideD=stride, dilationDFactor=dilation, **options)


def sparse_weights(m, shape, block):
    """Rows of blocks, most of which are left out."""
    is_kept = m.random.random((shape[0] // block[0], shape[1] // block[1])) < 0.3
    is_kept[0, -1] = True
    values = np.maximum(m.values((is_kept.sum(), *block)), -127)
    name, dtype = m.pick(("Uint8Vector", np.uint8), ("Uint16Vector", np.uint16), ("Int32Vector", np.int32))

    def vector(numbers):
        (table := getattr(schema, f"{name}T")()).values = dtype(numbers)
        return table

    sparsity, blocked = schema.SparsityParametersT(), [axis for axis in (0, 1) if block[axis] > 1]
    sparsity.traversalOrder, sparsity.blockMap = list(range(2 + len(blocked))), blocked
    sparsity.dimMetadata = [schema.DimensionMetadataT() for _ in sparsity.traversalOrder]
    for level, length in zip(sparsity.dimMetadata, [len(is_kept), 0, *(block[axis] for axis in blocked)], strict=True):
        level.denseSize = length
    columns = sparsity.dimMetadata[1]
    columns.format = schema.DimensionType.SPARSE_CSR
    columns.arraySegmentsType = columns.arrayIndicesType = getattr(schema.SparseIndexVector, name)
    columns.arraySegments, columns.arrayIndices = vector([0, *is_kept.sum(1).cumsum()]), vector(is_kept.nonzero()[1])
    return m.constant(values, 0.002 if m.is_quantized else None, shape=shape, sparsity=sparsity)


@case("DENSIFY", litert="float32 int8")
def densified(m):
    kernel = sparse_weights(m, (12, 16), m.pick((1, 1), (1, 4), (2, 1), (4, 4)))
    dense = m.emit([kernel], m.like(kernel))
    return m.op("MAXIMUM", [m.source([12, 16], (kernel.scale, 0)), dense], m.like(kernel))


@case("FULLY_CONNECTED", litert="float32")
def sparse(m):
    inputs = [m.source([2, 16]), sparse_weights(m, (12, 16), m.pick((1, 1), (1, 4))), m.constant(m.values([12]))]
    return m.emit(inputs, m.result([2, 12]), "FullyConnected")
