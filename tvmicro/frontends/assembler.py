"""Collects the nodes that a frontend makes, folds constants as they appear, and gathers every refusal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tvmicro import reference
from tvmicro.errors import ModelError, UnsupportedError
from tvmicro.graph import Array, Graph, Layer, Node, Quantization, State, Tensor, limits, ops, signatures
from tvmicro.graph.make import make_node
from tvmicro.graph.rewrite import prune
from tvmicro.graph.shapes import axis_of, fill_in
from tvmicro.graph.verify import check_node, check_quantization, verify

__all__ = ["Assembler", "axis_of", "refuse"]

_SMALL = 1 << 16  # elements; costly operators on more than this are left to run time


def refuse(reason: str) -> UnsupportedError:
    """To be raised within `Assembler.converting`. The reason ends with what to do."""
    return UnsupportedError([reason])


class Assembler:
    def __init__(self) -> None:
        self.layer = Layer(0, "", "")
        self.producers: dict[Tensor, Node] = {}
        self.problems: list[str] = []
        self._places: dict[str, int] = {}  # the layer of each problem, by which they are sorted
        self._nodes: list[Node] = []
        self._made = 0
        self._folded_bytes = 0

    @contextmanager
    def converting(self, layer: Layer) -> Iterator[None]:
        """Nodes made within belong to `layer`. A refusal ends the block and is kept for `finish`."""
        self.layer = layer
        try:
            yield
        except UnsupportedError as error:
            found = [f"{layer}: {problem}" for problem in error.problems]
            self.problems += found
            self._places |= dict.fromkeys(found, layer.index)
        except ModelError as error:
            if not self.problems:  # otherwise it may only follow from a guess at a refused layer's output
                raise ModelError(f"{layer}: {error}") from None
            self.charge(0)

    def charge(self, nbytes: int) -> None:
        """Accounts for memory that is about to be spent on a constant."""
        self._folded_bytes += nbytes
        limits.require_within(self._folded_bytes, limits.FOLDED_BYTES, "the number of bytes computed from constants")
        limits.require_within(self._made, 4 * limits.NODES, "the number of operators, once expanded,")

    def add(
        self,
        op: ops.Op,
        inputs: Sequence[Tensor],
        shape: Sequence[int] | None = None,
        *,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The first output of `make_node`. It is a constant if the inputs are."""
        return self.append(make_node(op, inputs, self.layer, shape, dtype, quantization, name))[0]

    def append(self, node: Node) -> tuple[Tensor, ...]:
        """Adds a node as it is, and returns all its outputs."""
        self._made += 1
        cost = None if node.activations else _folding_cost(node)
        self.charge(cost or 0)
        if cost is not None:
            return _fold(node)
        self._nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        limits.require_within(len(self._nodes), limits.NODES, "the number of operators, once expanded,")
        return node.outputs

    def reshape(self, tensor: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
        """One length may be -1."""
        shape = fill_in(shape, tensor.size)
        return tensor if shape == tensor.shape else self.add(ops.Reshape(), [tensor], shape, name=name)

    def relabel(self, tensor: Tensor, quantization: Quantization | None) -> Tensor:
        """The same stored values under another quantisation."""
        if tensor.quantization == quantization:
            return tensor
        return self.add(ops.Reshape(), [tensor], tensor.shape, dtype=tensor.dtype, quantization=quantization)

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        node = make_node(ops.Transpose(tuple(order)), [tensor], self.layer)
        moved = [axis for axis in order if tensor.shape[axis] != 1]
        return self.reshape(tensor, node.output.shape) if moved == sorted(moved) else self.append(node)[0]

    def slice(self, tensor: Tensor, ranges: Sequence[range], name: str | None = None) -> Tensor:
        """One range of indices for each axis."""
        if list(ranges) == [range(length) for length in tensor.shape]:
            return tensor
        op = ops.Slice(tuple(r.start for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges))
        return self.add(op, [tensor], [len(r) for r in ranges], name=name)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        node = make_node(ops.Concat(axis), tensors, self.layer)
        parts = tuple(tensor for tensor in tensors if tensor.size) or node.inputs
        return parts[0] if len(parts) == 1 else self.append(replace(node, inputs=parts))[0]

    def finish(
        self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], states: Sequence[State] = ()
    ) -> Graph:
        """The verified graph. Every output and next state in it is a tensor of its own that a node writes."""
        taken: set[Tensor] = set()

        def written(tensor: Tensor) -> Tensor:
            if tensor in taken or tensor not in self.producers:
                copy = replace(tensor, data=None)
                layers = self.producers[tensor].layers if tensor in taken else (self.layer,)
                self._nodes.append(Node(ops.Reshape(), (tensor,), (copy,), layers))
                return copy
            taken.add(tensor)
            return tensor

        if self.problems:
            for node in self._nodes:
                with self.converting(node.layers[0]):
                    check_node(node)
            raise UnsupportedError(sorted(dict.fromkeys(self.problems), key=lambda text: self._places.get(text, -1)))
        results = tuple(map(written, outputs))
        carried = tuple(replace(state, following=written(state.following)) for state in states)
        graph = prune(Graph(name, tuple(inputs), results, tuple(self._nodes), carried))
        verify(graph)
        return graph


def _folding_cost(node: Node) -> int | None:
    """In bytes, or None for a node that is better left to run time."""
    op, tensors = node.op, node.inputs + node.outputs
    nbytes = sum(tensor.nbytes for tensor in tensors)
    if isinstance(op, ops.Reshape):
        return 0
    if isinstance(op, ops.Gather):
        return node.output.nbytes + 24 * node.inputs[1].size
    if isinstance(op, signatures.MOVING):
        return node.output.nbytes
    if isinstance(op, ops.Convert) and node.output.dtype.kind == "f":
        return nbytes
    if hasattr(op, "window") or isinstance(op, ops.Custom | ops.Lstm | ops.Gru | ops.Svdf):
        return None
    elements = sum(tensor.size for tensor in tensors)
    if isinstance(op, ops.Convert | ops.Cast):
        return 8 * elements
    if any(tensor.quantization for tensor in tensors):
        return 64 * elements if elements <= _SMALL and _is_supported(node) else None
    if isinstance(op, ops.Binary | ops.Compare | ops.Reduce):
        return 2 * nbytes
    return 32 * elements if elements <= _SMALL else None


def _is_supported(node: Node) -> bool:
    try:
        check_node(node)
    except UnsupportedError:
        return False
    return True


def _fold(node: Node) -> tuple[Tensor, ...]:
    """Constants may be of any type, or empty, since no kernel sees them."""
    if isinstance(node.op, ops.Convert):
        for tensor in (*node.inputs, *node.outputs):
            check_quantization(tensor)
    try:
        values: list[Array] = reference.evaluate(node, [tensor.value for tensor in node.inputs])
    except (TypeError, ValueError, OverflowError) as error:  # NumPy's word on types that do not go together
        raise ModelError(f"{node.op.name} cannot be computed from its constant inputs: {error}") from None
    return tuple(replace(tensor, data=np.asarray(value)) for tensor, value in zip(node.outputs, values, strict=True))
