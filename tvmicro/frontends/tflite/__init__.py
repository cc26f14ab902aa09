"""TFLite flatbuffers. Each module of converters adds them to `OPERATORS`."""

from collections.abc import Mapping
from pathlib import Path

from tvmicro.frontends.assembler import Assembler
from tvmicro.frontends.tflite import (  # noqa: F401
    blocks,
    complex,
    control,
    detections,
    elementwise,
    file,
    indexing,
    layers,
    movement,
    reader,
    signal,
    state,
)
from tvmicro.frontends.tflite.call import OPERATORS
from tvmicro.frontends.tflite.firmware import match_firmware
from tvmicro.frontends.tflite.scope import Scope
from tvmicro.graph import Graph

__all__ = ["OPERATORS", "match_firmware", "read"]


def read(path: Path, content: bytes, input_shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    return reader.read(Scope(file.parse(content), 0, Assembler()), path.stem, input_shapes)
