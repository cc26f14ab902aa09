"""The record of operators that users register. Their kernels are the family `custom`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tvmicro.graph import custom
from tvmicro.graph.ir import Array, Node
from tvmicro.graph.ops.base import Op
from tvmicro.graph.shapes import Shape


@dataclass(frozen=True)
class Custom(Op):
    """An operator that the user has registered under the name `kind`, with the attributes that the file gives it."""

    kind: str
    attributes: Mapping[str, object] = field(default_factory=dict, hash=False)

    input_count = None
    declares_outputs = True
    is_folded = False

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        return [inputs[0] if wanted is None else wanted]

    def problems(self, node: Node) -> Iterator[str]:
        if not custom.find(self.kind):
            yield "it is not registered. Call tvmicro.register_operator() first."

    def reference(self, node: Node, *inputs: Array) -> tuple[Array, ...]:
        return tuple(custom.registered(self.kind).reference(node, inputs))
