"""Reads ONNX files."""

from collections.abc import Mapping
from pathlib import Path

from tvmicro.frontends.onnx import file
from tvmicro.frontends.onnx.fusion import fuse
from tvmicro.frontends.onnx.importer import Importer
from tvmicro.frontends.onnx.integers import lower_to_integers, with_quantized_inputs
from tvmicro.frontends.onnx.operators import CONVERTERS
from tvmicro.frontends.onnx.transposes import push_transposes
from tvmicro.graph import Graph
from tvmicro.graph.nesting import everywhere
from tvmicro.graph.verify import verify

__all__ = ["OPERATORS", "read"]

# Each supported operator, with its limits.
OPERATORS: Mapping[str, str] = {name: CONVERTERS[name].remark for name in sorted(CONVERTERS)}


def read(path: Path, content: bytes, input_shapes: Mapping[str, tuple[int, ...]]) -> Graph:
    importer = Importer(file.parse(content), path.parent)
    scales = importer.assembler.constant_scales
    graph = everywhere(lambda part: fuse(push_transposes(part), scales), importer.graph(path.stem, input_shapes))
    # Again, for clamps that conversions kept apart.
    graph = everywhere(lambda part: fuse(lower_to_integers(part, scales), scales), with_quantized_inputs(graph))
    verify(graph)
    return graph
