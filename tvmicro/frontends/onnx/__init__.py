"""Reads ONNX files."""

from collections.abc import Mapping
from pathlib import Path

from tvmicro.frontends.onnx import file
from tvmicro.frontends.onnx.fusion import fuse
from tvmicro.frontends.onnx.importer import Importer
from tvmicro.frontends.onnx.integers import lower_to_integers
from tvmicro.frontends.onnx.operators import CONVERTERS
from tvmicro.frontends.onnx.transposes import push_transposes
from tvmicro.graph import Graph
from tvmicro.graph.verify import verify

__all__ = ["OPERATORS", "read"]

# Each supported operator, with its limits.
OPERATORS: Mapping[str, str] = {name: CONVERTERS[name].remark for name in sorted(CONVERTERS)}


def read(path: Path, content: bytes, input_shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    importer = Importer(file.parse(content), path.parent)
    scales = importer.assembler.constant_scales
    graph = fuse(push_transposes(importer.graph(path.stem, input_shapes)), scales)
    graph = fuse(lower_to_integers(graph, scales), scales)  # again, for clamps that conversions kept apart
    verify(graph)
    return graph
