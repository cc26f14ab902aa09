"""Collects the nodes that a frontend makes, folds constants as they appear, and gathers every refusal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tvmicro import reference
from tvmicro.errors import ModelError, UnsupportedError
from tvmicro.graph import Array, Graph, Layer, Node, Quantization, State, Tensor, constant, limits, ops
from tvmicro.graph.make import make_node
from tvmicro.graph.rewrite import prune
from tvmicro.graph.shapes import broadcast, fill_in
from tvmicro.graph.verify import check_node, check_quantization, verify

REGISTER = "implement it with --operators FILE.py (docs/kernels.md)"
_SMALL = 1 << 16  # elements; costly operators on more than this are left to run time


class Refusal(UnsupportedError):
    """The layer is valid, and needs something that is not implemented."""

    def __init__(self, reason: str, advice: str = "Change the layer and export the model again.") -> None:
        super().__init__([f"{reason}. {advice}"])


def unknown_operator(advice: str | None) -> Refusal:
    return Refusal(
        "this operator is not supported", advice or f"Build it from those in docs/operators.md, or {REGISTER}."
    )


class Assembler:
    def __init__(self) -> None:
        self.layer = Layer(0, "", "")
        self.producers: dict[Tensor, Node] = {}
        self.problems: dict[str, int] = {}  # each with the index of its layer
        self._nodes: list[Node] = []
        self.foresight = 50_000  # how many more nodes may be computed to count the trips of loops
        self._made = 0
        self._folded_bytes = 0

    @contextmanager
    def converting(self, layer: Layer) -> Iterator[None]:
        """Nodes made within belong to `layer`. A refusal ends the block and is kept for `finish`."""
        self.layer = layer
        try:
            yield
        except UnsupportedError as error:
            self.problems |= {f"{layer}: {problem}": layer.index for problem in error.problems}
        except ModelError as error:
            if not self.problems:  # otherwise it may only follow from a guess at a refused layer's output
                raise ModelError(f"{layer}: {error}") from None
            self.charge(0)  # but a limit that is past still ends the work

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """Nodes made within go to this list, for the body of a loop or a branch."""
        outer, inner = self._nodes, list[Node]()
        self._nodes = inner
        try:
            yield inner
        finally:
            self._nodes = outer
            for tensor in (tensor for node in inner for tensor in node.outputs):
                self.producers.pop(tensor, None)

    def charge(self, nbytes: int) -> None:
        """Accounts for memory that is about to be spent on a constant."""
        self._folded_bytes += nbytes
        limits.require_within(self._folded_bytes, limits.FOLDED_BYTES, "the number of bytes computed from constants")
        limits.require_within(self._made, 4 * limits.NODES, "the number of operators, once expanded,")

    def emit(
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

    def emit_all(self, op: ops.Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.append(make_node(op, inputs, self.layer))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        return constant(self.layer.name if name is None else name, np.asarray(values, dtype))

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
        return tensor if shape == tensor.shape else self._move(ops.Reshape(), tensor, shape, name)

    def relabel(self, tensor: Tensor, quantization: Quantization | None) -> Tensor:
        """The same stored values under another quantisation."""
        if tensor.quantization == quantization:
            return tensor
        return self.emit(ops.Reshape(), [tensor], tensor.shape, dtype=tensor.dtype, quantization=quantization)

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        op = ops.Transpose(tuple(order))
        (shape,) = op.output_shapes([tensor])
        moved = [axis for axis in order if tensor.shape[axis] != 1]
        return self.reshape(tensor, shape) if moved == sorted(moved) else self._move(op, tensor, shape)

    def broadcast(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if math.prod(shape) == tensor.size and broadcast(tensor.shape, tuple(shape)) == tuple(shape):
            return self.reshape(tensor, shape)
        return self._move(ops.Broadcast(), tensor, shape)

    def slice(self, tensor: Tensor, kept: Mapping[int, range], name: str | None = None) -> Tensor:
        """The axes that are not named stay whole."""
        whole = [range(length) for length in tensor.shape]
        ranges = [kept.get(axis, indices) for axis, indices in enumerate(whole)]
        if ranges == whole:
            return tensor
        op = ops.Slice(tuple(r.start for r in ranges), tuple(r.step if len(r) > 1 else 1 for r in ranges))
        return self._move(op, tensor, [len(r) for r in ranges], name)

    def _move(self, op: ops.Op, tensor: Tensor, shape: Sequence[int], name: str | None = None) -> Tensor:
        """A constant keeps its name, and a result without elements is a constant."""
        node = make_node(op, [tensor], self.layer, shape, name=name or (tensor.name if tensor.is_constant else None))
        result = node.output
        return self.append(node)[0] if result.size else replace(result, data=np.zeros(result.shape, result.dtype))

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
            raise UnsupportedError(sorted(self.problems, key=self.problems.__getitem__))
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
    if isinstance(op, ops.Movement):
        return node.output.nbytes
    if isinstance(op, ops.Convert) and node.output.dtype.kind == "f":
        return nbytes
    if not op.is_folded:
        return None
    elements = sum(tensor.size for tensor in tensors)
    if isinstance(op, ops.Convert | ops.Cast):
        return 8 * elements
    if any(tensor.quantization for tensor in tensors):
        return 64 * elements if elements <= _SMALL and is_supported(node) else None
    if isinstance(op, ops.Binary | ops.Compare | ops.Reduce):
        return 2 * nbytes
    return 32 * elements if elements <= _SMALL else None


def is_supported(node: Node) -> bool:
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
