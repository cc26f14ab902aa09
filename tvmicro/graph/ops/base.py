"""What an operator's record states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tvmicro import te
from tvmicro.errors import ModelError
from tvmicro.graph.expressions.operands import Operands
from tvmicro.graph.ir import Array, Node, Quantization, Tensor
from tvmicro.graph.shapes import Shape, require
from tvmicro.graph.types import Signature, type_name

ResultType = tuple[np.dtype[Any], Quantization | None]


class Ratio(NamedTuple):
    """A real multiplier of a quantised node, with the range in which its shifts are defined."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Op(ABC):
    """An operator. Its fields are its settings, and tuning records name them.

    A node's outputs are the operator's results, and then the next value of each state. Besides what is abstract here,
    a record defines

        def reference(self, node, *arrays)    the outputs in NumPy, given one array for each input
        def kernel(self, operands)            the outputs as tensor expressions, unless a kernel family takes its place

    Each returns one value, or a tuple of them. The two share no arithmetic, so that the first can judge the second.
    """

    reference: ClassVar[Callable[..., Array | tuple[Array, ...]]]
    kernel: ClassVar[Callable[[Any, Operands], te.Tensor | tuple[te.Tensor, ...]]]

    types: ClassVar[Mapping[str, Sequence[Signature]]] = {}  # by `key`; with none at all, any will do
    input_count: ClassVar[int | None] = 1  # None for one or more
    parameters: ClassVar[range] = range(0)  # the inputs that must be constants
    channel_axis: ClassVar[int | None] = None  # along which the parameters may have a scale for each index
    state_count: ClassVar[int] = 0  # the last inputs, whose next values are the last outputs
    declares_outputs: ClassVar[bool] = False  # a node may have other outputs than `shapes` gives
    takes_int16_zero_point: ClassVar[bool] = False
    is_elementwise: ClassVar[bool] = False  # the kernel may write over an input of the output's size
    is_folded: ClassVar[bool] = True  # computed on loading where the inputs are constants

    @property
    def name(self) -> str:
        return str(getattr(self, "kind", type(self).__name__.lower()))

    @property
    def key(self) -> str:
        return self.name

    @abstractmethod
    def shapes(self, inputs: Sequence[Shape], wanted: Shape | None) -> list[Shape]:
        """Of the results, or none if the inputs do not fit. A node that has them stays inside its tensors.

        `wanted` is the first one's, where the inputs leave it open.
        """

    def result_types(self, inputs: Sequence[Tensor]) -> list[ResultType]:
        """Where the node's maker does not say otherwise."""
        return [(inputs[0].dtype, inputs[0].quantization)]

    def takes(self, count: int) -> bool:
        return count > 0 if self.input_count is None else count == self.input_count

    def check(self, node: Node) -> None:
        """Raises ModelError for settings that make no sense."""
        if clamp := getattr(self, "clamp", None):
            require(clamp.low <= clamp.high, f"the activation's bounds, {clamp.low} and {clamp.high}, are out of order")

    def signature(self, node: Node) -> Signature:
        types = [type_name(tensor) for tensor in node.inputs + node.results]
        # A bias's scale follows from the others.
        return tuple("int32" if t == "q32" and index in self.parameters else t for index, t in enumerate(types))

    def problems(self, node: Node) -> Iterable[str]:
        """Why no kernel can run a node whose shapes and types are sound. Each reason ends with what to do."""
        return ()

    def scale_problems(self, node: Node) -> Iterable[str]:
        """What else the integer arithmetic needs of a quantised node."""
        return ()

    def ratios(self, node: Node) -> Iterable[Ratio]:
        return ()

    def unscaled_inputs(self, node: Node) -> Sequence[Tensor]:
        """Those whose stored values reach the first output as they are."""
        return ()

    def fixed_output(self, source: Tensor, dtype: np.dtype[Any]) -> tuple[float, int] | None:
        """The scale and zero point that the arithmetic dictates, if it does."""
        return None

    def macs(self, node: Node) -> int:
        """Multiply-accumulates, with those on padding."""
        return 0

    def states(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return inputs[len(inputs) - self.state_count :]

    def updates(self, node: Node) -> Mapping[Tensor, Tensor]:
        """Outputs that are an input with a part changed, each with that input. Where the two lie together, nothing else
        is moved."""
        return {}

    def output_shapes(self, inputs: Sequence[Tensor], wanted: Shape | None = None) -> list[Shape]:
        """Or a ModelError."""
        require(self.takes(len(inputs)), f"{self.name} has {len(inputs)} inputs")
        given = [tensor.shape for tensor in inputs]
        if not (results := self.shapes(given, wanted)):
            to = "" if wanted is None else f" to {wanted}"
            raise ModelError(f"{self.name} cannot take shapes {', '.join(map(str, given[:8]))}{to}{self._settings()}")
        return results + [state.shape for state in self.states(inputs)]

    def _settings(self) -> str:
        hidden = "kind", "clamp", "alpha", "residual", "table"
        shown = [f"{name} {value}" for name, value in vars(self).items() if name not in hidden]
        return f" with {', '.join(shown)}" if shown else ""


def largest_scale(weights: Tensor) -> float:
    return max(weights.quantization.scales) if weights.quantization else 1.0


def most_gain(node: Node) -> float:
    """The bound on the multiplier of a sum of products."""
    return 2.0**14 if node.inputs[0].dtype == np.int16 else 2.0**30
