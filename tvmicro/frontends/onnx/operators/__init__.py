"""Every ONNX operator that is supported, as a function that builds it from the graph's own."""

from tvmicro.frontends.onnx.operators import (  # noqa: F401 (importing registers them)
    constants,
    control,
    detections,
    dynamic,
    elementwise,
    indexing,
    linear,
    normalization,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
    signal,
    windows,
)
from tvmicro.frontends.onnx.operators.registry import CONVERTERS

__all__ = ["CONVERTERS"]
