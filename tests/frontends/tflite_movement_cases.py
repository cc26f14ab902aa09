"""Cases for operators that move elements or compute shapes. NumPy works out the shapes that the files declare."""

import numpy as np

from tests.frontends.tflite_cases import NUMBERS, case

BOTH = "float32 int8"


def some_axis(m, rank):
    return m.between(-rank, rank - 1)


def shaped(m, data, function):
    return m.like(data, function(np.zeros(data.shape)).shape)


@case("RESHAPE", f"{NUMBERS} int32 bool")
def reshape(m):
    data = m.source(m.shape())
    shape = m.random.permutation(data.shape).tolist()
    wanted = [-1, *shape[1:]]
    if m.flip():
        return m.emit([data, m.constant(wanted)], m.like(data, shape))
    return m.emit([data], m.like(data, shape), "Reshape", newShape=wanted)


@case("EXPAND_DIMS", BOTH)
def expand_dims(m):
    data = m.source(m.shape(1, 3))
    axis = some_axis(m, len(data.shape) + 1)
    return m.emit([data, m.constant([axis])], shaped(m, data, lambda x: np.expand_dims(x, axis)))


@case("SQUEEZE", BOTH)
def squeeze(m):
    data, axes = m.source([1, m.between(2, 5), 1, m.between(1, 2)]), m.pick([], [0], [-2], [0, 2])
    return m.emit([data], shaped(m, data, lambda x: x.squeeze(tuple(axes) or None)), "Squeeze", squeezeDims=axes)


@case("TRANSPOSE", NUMBERS)
def transpose(m):
    data = m.source(m.shape(1, 5))
    order = m.random.permutation(len(data.shape)).tolist()
    return m.emit([data, m.constant(order)], shaped(m, data, lambda x: x.transpose(order)))


@case("CONCATENATION", f"{NUMBERS} int32 bool")
@case("PACK", f"{NUMBERS} int32")
def join(m):
    shape, quantization, stacks = m.shape(), m.quantization(), m.operator == "PACK"
    axis, parts = some_axis(m, len(shape) + stacks), []
    for add in [m.source] + [m.operand] * m.between(0, 3):
        if not stacks:
            shape[axis] = m.between(1, 4)
        parts.append(add(tuple(shape), quantization))
    result = m.like(parts[0], (np.stack if stacks else np.concatenate)([np.zeros(p.shape) for p in parts], axis).shape)
    return m.emit(parts, result, m.operator.title(), axis=axis, **{"valuesCount": len(parts)} if stacks else {})


@case("CONCATENATION", near="uint8")
def join_scales(m):
    return m.emit([m.source([4, 9]), m.source([4, 5])], m.result([4, 14]), "Concatenation", axis=1)


@case("SPLIT SPLIT_V UNPACK", f"{NUMBERS} int32")
def split(m):
    shape, count = m.shape(2, 4), m.between(1, 4)
    axis = some_axis(m, len(shape))
    sizes = {"SPLIT": [m.between(1, 3)] * count, "SPLIT_V": m.between(1, 3, count), "UNPACK": [1] * count}[m.operator]
    shape[axis] = sum(sizes)
    data, pieces = m.source(shape), np.split(np.zeros(shape), np.cumsum(sizes)[:-1], axis)
    results = [m.like(data, (piece.squeeze(axis) if m.operator == "UNPACK" else piece).shape) for piece in pieces]
    if m.operator == "UNPACK":
        return m.emit([data], results, "Unpack", num=count, axis=axis)
    if m.operator == "SPLIT":
        return m.emit([m.constant(axis), data], results, "Split", numSplits=count)
    return m.emit([data, m.constant([-1, *sizes[1:]]), m.constant(axis)], results, "SplitV", numSplits=count)


@case("SLICE", f"{NUMBERS} int32")
def plain_slice(m):
    data = m.source(m.shape())
    starts = [m.between(0, length - 1) for length in data.shape]
    sizes = [m.pick(-1, m.between(1, length - start)) for start, length in zip(starts, data.shape, strict=True)]
    index = tuple(slice(start, None if size < 0 else start + size) for start, size in zip(starts, sizes, strict=True))
    return m.emit([data, m.constant(starts), m.constant(sizes)], shaped(m, data, lambda x: x[index]))


def _some_slice(m, length):
    if m.pick(0, 0, 0, 1):
        return some_axis(m, length)
    while True:
        index = slice(*(m.pick(None, m.between(-8, 8)) for _ in range(2)), m.pick(1, 1, 2, 3, -1, -2))
        if range(length)[index]:
            return index


def _strided(m, data, index):
    def mask(test):
        return sum(1 << position for position, item in enumerate(index) if test(item))

    spans = [slice(i, i + 1, 1) if isinstance(i, int) else i if isinstance(i, slice) else slice(0, 0, 1) for i in index]
    bounds = [m.constant([getattr(span, part) or 0 for span in spans]) for part in ("start", "stop", "step")]
    return m.emit(
        [data, *bounds],
        shaped(m, data, lambda x: x[tuple(index)]),
        "StridedSlice",
        beginMask=mask(lambda item: getattr(item, "start", 0) is None),
        endMask=mask(lambda item: getattr(item, "stop", 0) is None),
        shrinkAxisMask=mask(lambda item: isinstance(item, int)),
        newAxisMask=mask(lambda item: item is None),
        ellipsisMask=mask(lambda item: item is Ellipsis),
    )


@case("STRIDED_SLICE", f"{NUMBERS} int32")
def strided(m):
    data = m.source(m.shape())
    return _strided(m, data, [_some_slice(m, length) for length in data.shape])


@case("STRIDED_SLICE", litert="float32")
def ellipsis_and_new_axis(m):
    """LiteRT mistakes an ellipsis that stands for no axis, so here it has some."""
    data = m.source(m.shape(3, 4))
    index = [_some_slice(m, data.shape[0]), Ellipsis, _some_slice(m, data.shape[-1])][m.between(0, 1) :]
    index.insert(m.between(0, len(index)), None)
    return _strided(m, data, index)


@case("REVERSE_V2", NUMBERS)
def reverse(m):
    data = m.source(m.shape())
    return m.emit([data, m.constant([m.between(0, len(data.shape) - 1)])], m.like(data))


@case("PAD PADV2", NUMBERS)
@case("MIRROR_PAD", BOTH)
def pad(m):
    data, symmetric = m.source(m.shape()), m.flip()
    widths = [m.between(0, length - 1 + symmetric, 2) for length in data.shape]
    inputs, result = [data, m.constant(widths)], shaped(m, data, lambda x: np.pad(x, widths))
    if m.operator == "PADV2":
        inputs.append(m.constant(m.values([1]), data.scale, data.zero_point))
    if m.operator == "MIRROR_PAD":
        return m.emit(inputs, result, "MirrorPad", mode=int(symmetric))
    return m.emit(inputs, result)


def indices(m, shape, limit):
    def sample():
        return m.random.integers(0, limit, shape, np.int32)

    return m.source(shape, dtype="int32", sampler=sample) if m.flip() else m.constant(sample())


@case("GATHER", BOTH)
def gather(m):
    data, shape = m.source(m.shape(1, 3)), m.shape(1, 2)
    axis = some_axis(m, len(data.shape))
    result = shaped(m, data, lambda x: x.take(np.zeros(shape, int), axis))
    return m.emit([data, indices(m, shape, data.shape[axis])], result, "Gather", axis=axis)


@case("GATHER_ND", BOTH)
def gather_nd(m):
    data, outer = m.source(m.shape(1, 3)), m.shape(1, 2)
    depth = m.between(1, len(data.shape))
    return m.emit([data, indices(m, [*outer, depth], data.shape[:depth])], m.like(data, [*outer, *data.shape[depth:]]))


@case("EMBEDDING_LOOKUP", BOTH)
def embedding(m):
    table = m.constant(m.values([9, 5]), m.quantization()[0])
    rows = m.source([4], dtype="int32", sampler=lambda: m.random.integers(0, 9, 4, np.int32))
    return m.emit([rows, table], m.pick(m.tensor([4, 5]), m.like(table, [4, 5])))


@case("DYNAMIC_UPDATE_SLICE", litert=BOTH)
def update_slice(m):
    data = m.source(m.shape(1, 3))
    update = m.source([m.between(1, length) for length in data.shape], (data.scale, data.zero_point))
    return m.emit([data, update, m.constant(m.between(-1, 5, len(data.shape)))], m.like(data))


@case("TILE", litert=BOTH)
def tile(m):
    data = m.source(m.shape(1, 3))
    counts = m.between(1, 3, len(data.shape))
    return m.emit([data, m.constant(counts)], shaped(m, data, lambda x: np.tile(x, counts)))


@case("BROADCAST_TO BROADCAST_ARGS", litert=BOTH)
def broadcast(m):
    shape = m.shape()
    data = m.source([m.pick(1, length) for length in shape[m.between(0, len(shape) - 1) :]])
    wanted = m.op("BROADCAST_ARGS", [m.constant(data.shape), m.constant(shape)], m.tensor([len(shape)], "int32"))
    return m.op("BROADCAST_TO", [data, wanted], m.like(data, shape))


@case("FILL", "float32 int32")
def fill(m):
    shape = m.shape()
    return m.emit([m.constant(shape), m.source([])], m.result(shape))


@case("ZEROS_LIKE", "float32 int8 int32")
def zeros_like(m):
    data = m.source(m.shape())
    return m.emit([data], m.like(data))


@case("SHAPE RANK RANGE", litert="float32")
def shape_arithmetic(m):
    data = m.source(m.shape())
    shape = m.op("SHAPE", [data], m.tensor([len(data.shape)], "int32"), "Shape", outType=2)
    rank, start, step = m.op("RANK", [data], m.tensor([], "int32")), m.between(-9, -1), m.between(1, 3)
    result = m.tensor([len(range(start, len(data.shape), step))], "int32")
    return [shape, m.op("RANGE", [m.constant(start), rank, m.constant(step)], result)]


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE", BOTH)
def depth_blocks(m):
    (batch, height, width, depth), block = m.between(1, 3, 4), m.between(1, 3)
    shapes = [[batch, height * block, width * block, depth], [batch, height, width, depth * block * block]]
    source, result = shapes[:: 1 if m.operator == "SPACE_TO_DEPTH" else -1]
    data = m.source(source)
    return m.emit([data], m.like(data, result), m.operator.title().replace("_", ""), blockSize=block)


@case("SPACE_TO_BATCH_ND", litert=BOTH)  # TFLM pads with a value that it never sets
@case("BATCH_TO_SPACE_ND", BOTH)
def batch_blocks(m):
    rank, (batch, depth) = m.pick(1, 2), m.between(1, 3, 2)
    block, counts, margins = (
        np.int32(m.between(1, 3, rank)),
        m.between(3, 5, rank),
        np.int32(m.between(0, 1, (rank, 2))),
    )
    shapes = [[batch, *(block * counts - margins.sum(1)), depth], [batch * block.prod(), *counts, depth]]
    source, result = shapes[:: 1 if m.operator == "SPACE_TO_BATCH_ND" else -1]
    data = m.source(source)
    return m.emit([data, m.constant(block), m.constant(margins)], m.like(data, result))
