"""Cases for TFLM's Signal library, Fourier transforms, complex tensors and detections."""

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType
from flatbuffers import flexbuffers

from tests.frontends.tflite_cases import case

FFT_LENGTHS = [4, 6, 8, 12, 20, 30, 64, 120, 256, 400, 512]


def custom(m, inputs, outputs, **attributes):
    m.runs = 9
    return m.emit(inputs, outputs, customOptions=np.frombuffer(flexbuffers.Dumps(attributes), np.uint8))


def of_any_size(m, shape, dtype=None):
    """An input without a scale. Its integers are of every size, or all small, or at the type's ends."""
    dtype = np.dtype(dtype or m.dtype)

    def sample():
        if dtype.kind == "f":
            return m.values(shape)
        limits, bits = np.iinfo(dtype), 8 * dtype.itemsize
        anywhere = m.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        ends = m.random.choice(np.array([limits.min, limits.max, limits.min + 9], dtype), shape)
        varied = anywhere >> m.random.integers(0, bits, shape, dtype)
        return m.pick(
            anywhere, varied, anywhere >> m.between(1, bits), np.where(m.random.random(shape) < 0.2, ends, varied), ends
        )

    return m.source(shape, dtype=dtype, sampler=sample)


def where_valid(m, values, valid):
    """TFLM leaves the rest as it happens to lie in its arena."""
    return [m.op("SELECT_V2", [valid, values, m.constant(np.int16(0))], m.like(values)), valid]


@case("SignalWindow", "int16")
def window(m):
    data = of_any_size(m, m.shape(1, 3))
    return custom(m, [data, m.constant(m.values(data.shape[-1:]))], m.like(data), shift=m.between(0, 16))


@case("SignalFftAutoScale", "int16")
def auto_scale(m):
    data = of_any_size(m, [m.pick(1, 3, 8, 8, 40)])
    return custom(m, [data], [m.like(data), m.tensor([], "int32")])


@case("SignalRfft", "int16 int32 float32")
def rfft(m):
    length, rows = m.pick(*FFT_LENGTHS), m.shape(0, 2)
    data = of_any_size(m, [*rows, m.pick(length, m.between(1, length))])
    kind = getattr(TensorType, m.dtype.name.upper())
    return custom(m, [data], m.like(data, [*rows, length + 2]), T=kind, fft_length=length)


@case("SignalIrfft", "int16 int32 float32")
def irfft(m):
    length, rows = m.pick(*FFT_LENGTHS), m.shape(0, 2)
    data, kind = of_any_size(m, [*rows, length + 2]), getattr(TensorType, m.dtype.name.upper())
    return custom(m, [data], m.like(data, [*rows, length]), T=kind, fft_length=length)


@case("SignalEnergy", "int16")
def energy(m):
    start, stop = m.between(0, 5), m.between(20, 33)
    energies = custom(m, [of_any_size(m, [66])], m.tensor([33], "uint32"), start_index=start, end_index=stop)
    signed = m.op("CAST", [energies], m.tensor([33], "int32"))
    return m.op("SLICE", [signed, m.constant([start]), m.constant([stop - start])], m.tensor([stop - start], "int32"))


@case("SignalFilterBank", "uint32")
def filter_bank(m):
    widths = np.array(m.between(0, 9, m.between(2, 12)))
    offsets, count = np.cumsum(widths) - widths, len(widths) - 1
    weights = m.random.integers(m.pick(0, 0, -32768), 32768, (2, widths.sum() + 1))
    tables = [m.constant(np.int16(table)) for table in (*weights, offsets + m.between(0, 3), offsets, widths)]
    return custom(m, [of_any_size(m, [widths.sum() + 3]), *tables], m.tensor([count], "uint64"), num_channels=count)


@case("SignalFilterBankSquareRoot", "uint64")
def square_root(m):
    def near_a_tie():
        roots = m.random.integers(0, 2**32, 200, np.uint64) >> m.random.integers(0, 32, 200, np.uint64)
        roots[:4] = 65535, 65535, 2**32 - 1, 2**32 - 1
        return roots * roots + roots + np.arange(200, dtype=np.uint64) % 2

    data = m.pick(lambda: of_any_size(m, [200]), lambda: m.source([200], dtype="uint64", sampler=near_a_tie))()
    shift = m.source([], dtype="int32", sampler=lambda: np.array(m.pick(0, 0, 3, 14), np.int32))
    return custom(m, [data, shift], m.tensor([200], "uint32"))


@case("SignalFilterBankSpectralSubtraction", "uint32")
def spectral_subtraction(m):
    data, bits = of_any_size(m, [m.between(1, 41)]), m.between(8, 16)
    even, odd, floor = m.between(0, 1 << bits, 3)
    gains = {"smoothing": even, "one_minus_smoothing": (1 << bits) - even}
    gains |= {"alternate_smoothing": odd, "alternate_one_minus_smoothing": (1 << bits) - odd}
    sizes = {"num_channels": data.shape[0], "smoothing_bits": m.between(0, 12), "spectral_subtraction_bits": bits}
    return custom(
        m, [data], [m.like(data), m.like(data)], clamping=m.flip(), min_signal_remaining=floor, **gains, **sizes
    )


@case("SignalPCAN", "uint32")
def pcan(m):
    inputs = [of_any_size(m, [99]), of_any_size(m, [99]), m.constant(m.values([125], "int16") >> m.pick(1, 6))]
    return custom(m, inputs, m.like(inputs[0]), snr_shift=m.between(0, 20))


@case("SignalFilterBankLog", "uint32")
def log(m):
    settings = {"input_correction_bits": m.between(0, 5), "output_scale": m.pick(1, 64, 1600, 65536)}
    return custom(m, [of_any_size(m, [500])], m.tensor([500], "int16"), **settings)


@case("SignalDelay", "int16")
def delay(m):
    data = of_any_size(m, m.shape(1, 3))
    return custom(m, [data], m.like(data), delay_length=m.between(0, 12))


@case("SignalFramer", "int16")
def framer(m):
    rows, step, count = m.shape(0, 2), m.between(1, 5), m.pick(1, 1, 3)
    size, data = step + m.between(0, 12), of_any_size(m, [*rows, count * step])
    results = [m.like(data, [*rows, count, size]), m.tensor([], "bool")]
    return where_valid(m, *custom(m, [data], results, frame_size=size, frame_step=step, prefill=m.flip()))


@case("SignalStacker", "int16")
def stacker(m):
    data, (left, right) = of_any_size(m, m.shape(1, 1)), m.between(0, 3, 2)
    results = [m.like(data, [data.shape[0] * (left + 1 + right)]), m.tensor([], "bool")]
    sizes = {
        "stacker_left_context": left,
        "stacker_right_context": right,
        "stacker_step": m.between(1, left + 1 + right),
    }
    return where_valid(m, *custom(m, [data], results, num_channels=data.shape[0], **sizes))


@case("SignalOverlapAdd", "int16 float32")
def overlap_add(m):
    rows, (count, step) = m.shape(0, 2), m.between(1, 4, 2)
    data, kind = of_any_size(m, [*rows, count, step + m.between(0, 9)]), getattr(TensorType, m.dtype.name.upper())
    return custom(m, [data], m.like(data, [*rows, count * step]), T=kind, frame_step=step)


@case("RFFT2D REAL IMAG COMPLEX_ABS", litert="float32")
def spectrum(m):
    rows, height, width = m.shape(0, 2), m.pick(1, 1, 2, 8), m.pick(2, 4, 32, 128)
    data = m.source([*rows, m.pick(height, m.between(1, 9)), m.pick(width, m.between(1, 140))])
    shape = [*rows, height, width // 2 + 1]
    bins = m.op("RFFT2D", [data, m.constant([height, width])], m.tensor(shape, "complex64"))
    magnitudes = m.op("COMPLEX_ABS", [bins], m.tensor(shape))
    if m.operator == "COMPLEX_ABS":
        return magnitudes
    return [
        m.op("ADD", [m.op(part, [bins], m.tensor(shape)), magnitudes], m.tensor(shape)) for part in ("REAL", "IMAG")
    ]


@case("MUL", litert="float32")
def complex_arithmetic(m):
    bins = m.op("RFFT2D", [m.source([3, 1, 16]), m.constant([1, 16])], m.tensor([3, 1, 9], "complex64"))
    turned = m.op(
        "MUL", [bins, m.constant((m.values([9]) + 1j * m.values([9])).astype("complex64"))], m.like(bins), "Mul"
    )
    cast = m.op("CAST", [m.source([3, 1, 9])], m.like(bins))
    flat = m.op("RESHAPE", [m.op("MUL", [turned, cast], m.like(bins), "Mul"), m.constant([3, 9])], m.like(bins, [3, 9]))
    moved = m.op("TRANSPOSE", [flat, m.constant([1, 0])], m.like(bins, [9, 3]))
    return [m.op(part, [moved], m.tensor([9, 3])) for part in ("REAL", "IMAG")]


@case("TOPK_V2", litert="float32 int8 uint8 int16 int32 int64")
def top(m):
    data = m.source([*m.shape(0, 2), m.between(1, 60)])
    shape = [*data.shape[:-1], m.between(1, data.shape[-1])]
    return m.emit([data, m.constant(shape[-1])], [m.like(data, shape), m.tensor(shape, "int32")])


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", litert="float32")
def suppression(m):
    """With few steps, many scores are equal."""
    length, count, steps = m.between(1, 60), m.between(1, 30), m.pick(2, 1024)
    inputs = [
        m.source([length, 4]),
        m.source([length], sampler=lambda: np.ceil(m.values([length], positive=True) * steps) / steps),
        m.constant(count),
    ]
    limits = [m.pick(0.1, 0.3, 0.6), m.pick(0, 2, 3.5), m.pick(0, 0.2)]
    results = [m.tensor([count], "int32"), m.tensor([count]), m.tensor([], "int32")]
    if m.operator.endswith("V4"):
        limits, results = limits[:2], results[::2]
    return m.emit([*inputs, *(m.constant(np.float32(limit)) for limit in limits)], results)


@case("TFLite_Detection_PostProcess", litert="float32 uint8")
def detections(m):
    """LiteRT leaves rows that it does not fill as they are, so there are always enough boxes unless it is regular."""
    classes, count, is_regular = m.between(2, 5), m.between(1, 8), m.flip()
    each = 1 if is_regular else m.pick(1, 2)
    anchors = m.random.uniform([0, 0, 0.1, 0.1], [1, 1, 0.5, 0.5], (80, 4))
    anchors = m.constant(np.uint8(anchors * 255), 1 / 255) if m.is_quantized else m.constant(np.float32(anchors))
    width, step = classes + m.flip(), (1 / 256, 0) if m.is_quantized else None

    def distinct():
        """LiteRT's order of equal scores depends on its standard library."""
        scores = np.zeros((80, width), m.dtype)
        scores.ravel()[m.random.permutation(scores.size)[:150]] = (m.random.permutation(255)[:150] + 1) / (
            1 if step else 256
        )
        return scores[None]

    inputs = [m.source([1, 80, 4], m.quantization(2)), m.source([1, 80, width], step, sampler=distinct), anchors]
    rows = count * each
    settings = {"max_detections": count, "max_classes_per_detection": each, "num_classes": classes}
    settings |= {
        "use_regular_nms": is_regular,
        "detections_per_class": m.pick(1, 3, 100),
        "nms_iou_threshold": m.pick(0.1, 0.5),
    }
    settings |= {"nms_score_threshold": m.pick(0.25, 0.96875) if is_regular else 0.25}
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    results = [m.tensor(shape) for shape in ([1, rows, 4], [1, rows], [1, rows], [1])]
    return custom(m, inputs, results, **settings, **scales)
