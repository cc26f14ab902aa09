"""A layer of a loop whose scales differ from trip to trip."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tvmicro.graph.ir import Array, Node, Tensor
from tvmicro.graph.ops.base import Op, ResultType
from tvmicro.graph.shapes import Shape


@dataclass(frozen=True)
class Varying(Op):
    """Computes as the node of `steps` that its last input names, or the nearest. The others are its activations.

    The steps have the same operator and shapes. Their own tensors give the scales, and this node's do not count.
    """

    steps: tuple[Node, ...] = field(repr=False)

    input_count = None
    is_folded = False

    @property
    def name(self) -> str:
        return f"{self.steps[0].op.name}_varying"

    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        step = self.steps[0]
        return [step.output.shape] if list(inputs) == [*(tensor.shape for tensor in step.activations), ()] else []

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        return [(self.steps[0].output.dtype, self.steps[0].output.quantization)]

    def macs(self, node: Node) -> int:
        return self.steps[0].op.macs(self.steps[0])

    def reference(self, node: Node, *inputs: Array) -> Array | tuple[Array, ...]:
        step, given = self.steps[min(max(inputs[-1].item(), 0), len(self.steps) - 1)], iter(inputs)
        return step.op.reference(step, *(t.value if t.is_constant else next(given) for t in step.inputs))
