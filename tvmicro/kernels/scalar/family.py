"""What the scalar families share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import Built, RowKernel
from tvmicro.kernels.scalar.layer import ScalarLayer, scalar_layer
from tvmicro.targets import Target


@dataclass(frozen=True)
class ScalarKernel(RowKernel):
    """Routines in assembly, called by a few lines of C, that read one stream of words from end to end."""

    @classmethod
    def accepts(cls, op: ops.Op) -> bool:
        return isinstance(op, ops.Conv) and op.groups == 1

    @classmethod
    @abstractmethod
    def configurations(cls, layer: ScalarLayer) -> Iterator[Self]: ...

    @classmethod
    @abstractmethod
    def favourites(cls, layer: ScalarLayer) -> Iterator[Self]:
        """The few configurations that an untuned compile weighs."""

    @abstractmethod
    def program(self, layer: ScalarLayer) -> Built: ...

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if cls.accepts(node.op) and (layer := scalar_layer(node, target)):
            yield from dict.fromkeys(cls.configurations(layer))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        if cls.accepts(node.op) and (layer := scalar_layer(node, target)):
            yield from dict.fromkeys(cls.favourites(layer))

    @property
    def name(self) -> str:
        later = {choice.name for choice in fields(self) if choice.metadata}
        tile = [str(int(value)) for name, value in self.config.items() if name not in later]
        added = [f"_{name}{value}" for name, value in self.config.items() if name in later]
        return f"{self.family}_{'x'.join(tile)}{''.join(added)}"

    def build(self, node: Node, target: Target) -> Built:
        layer = scalar_layer(node, target)
        assert layer
        return _program(self, layer)


@lru_cache(maxsize=512)
def _program(kernel: ScalarKernel, layer: ScalarLayer) -> Built:
    return kernel.program(layer)
