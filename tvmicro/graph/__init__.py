"""The immutable, typed graph that frontends produce and the compiler consumes."""

from tvmicro.graph import ops
from tvmicro.graph.builder import Builder
from tvmicro.graph.ir import Array, Graph, Layer, Node, Origin, Quantization, State, Tensor, constant
from tvmicro.graph.layout import Layout

__all__ = [
    "Array",
    "Builder",
    "Graph",
    "Layer",
    "Layout",
    "Node",
    "Origin",
    "Quantization",
    "State",
    "Tensor",
    "constant",
    "ops",
]
