"""A convolution as the tiles see it: its geometry, its numbers, and the core that it is for."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tvmicro.graph import Array, Node, Tensor, ops
from tvmicro.graph.attributes import NO_POOL
from tvmicro.kernels.layer import QuantizedLayer
from tvmicro.kernels.scalar.epilogue import Epilogue, LookedUp, Requantizer
from tvmicro.kernels.scalar.idioms import Scalar
from tvmicro.kernels.scalar.long_multiply import LongMultiply
from tvmicro.kernels.scalar.riscv import Rv32
from tvmicro.kernels.scalar.short_multiply import ShortMultiply, WordDigits
from tvmicro.kernels.scalar.thumb import Thumb1, Thumb2
from tvmicro.targets import Feature, Target

_LEAST_BITS, _MOST_BITS = 16, 29
_CORES: dict[Feature, tuple[type[Scalar], type[Requantizer]]] = {
    Feature.THUMB2: (Thumb2, LongMultiply),
    Feature.THUMB: (Thumb1, ShortMultiply),
    Feature.RISCV: (Rv32, WordDigits),
}


@dataclass(frozen=True, eq=False)
class ScalarLayer:
    data: Tensor
    result: Tensor
    window: ops.Window
    pool: tuple[int, int]
    table: ops.Table | None
    numbers: QuantizedLayer
    target: Target
    idioms: type[Scalar]
    requantizer: type[Requantizer]

    @property
    def channels(self) -> int:
        return self.numbers.channels

    @property
    def depth(self) -> int:
        return self.numbers.depth

    @property
    def pixels(self) -> int:
        """Before any pooling."""
        return self.result.shape[1] * self.result.shape[2] * self.block

    @property
    def block(self) -> int:
        """Pixels that are pooled into one."""
        return math.prod(self.pool)

    @property
    def step(self) -> int:
        """Bytes of input from one pixel's window to the next one's."""
        return self.window.stride[1] * self.data.shape[3]

    @cached_property
    def bits(self) -> int:
        """That hold any sum, with its sign. Not even the negated sum overflows."""
        return max(int(self.numbers.sums().reach.max()).bit_length() + 1, _LEAST_BITS)

    @cached_property
    def most_sums(self) -> int:
        return self.idioms.most_sums(self.target)

    def routine(self, name: str, declarations: list[str], purpose: str) -> Scalar:
        return self.idioms(self.target, f"KERNEL_{name}", declarations, purpose)

    def epilogue(self, offset: Array | int) -> Epilogue:
        epilogue = self.requantizer.of(self.numbers, offset)
        assert epilogue
        return LookedUp(epilogue, self.table) if self.table else epilogue


def scalar_layer(node: Node, target: Target) -> ScalarLayer | None:
    """None unless its sums and its requantisation are known to be exact."""
    numbers = QuantizedLayer.of(node)
    return _checked(node.op, node.inputs[0], node.output, numbers, target) if numbers else None


@lru_cache(maxsize=256)
def _checked(
    op: ops.Conv | ops.Depthwise, data: Tensor, result: Tensor, numbers: QuantizedLayer, target: Target
) -> ScalarLayer | None:
    idioms, requantizer = next(parts for needs, parts in _CORES.items() if target.has(needs))
    layer = ScalarLayer(
        data, result, op.window, getattr(op, "pool", NO_POOL), op.table, numbers, target, idioms, requantizer
    )
    if numbers.wraps().any() or numbers.scaling.low == numbers.scaling.high or layer.bits > _MOST_BITS:
        return None
    return layer if requantizer.of(numbers, 0) else None
