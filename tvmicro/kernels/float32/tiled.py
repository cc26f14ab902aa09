"""The choices that convolutions inherit from their matrix product."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from tvmicro.graph import Node, ops
from tvmicro.kernels.base import RowKernel
from tvmicro.kernels.float32.common import is_float_layer
from tvmicro.kernels.float32.product import Product, Shape, Tile
from tvmicro.kernels.nodes import pool_of
from tvmicro.targets import Target

Tiles = Callable[[Shape, int, Target], Iterator[Tile]]

_BAND_WORTH = 0.03  # needing half the rows at a time saves RAM, and is worth 2^this, or 2%, of the time


@dataclass(frozen=True)
class Tiled(RowKernel):
    """A subclass's own fields are its method: how it turns the convolution into a product."""

    product: ClassVar[type[Product]]

    pixels: int
    channels: int
    lanes: int
    unroll: int
    block: int  # tiles of pixels that pass each panel of weights before the next is read

    @classmethod
    @abstractmethod
    def _methods(cls, node: Node, op: ops.Conv) -> Iterator[tuple[Any, ...]]: ...

    @abstractmethod
    def _problem(self, node: Node, op: ops.Conv) -> tuple[Shape, int]:
        """The product's shape, and its pixels in one image."""

    def _blocks(self, node: Node, target: Target) -> tuple[int, ...]:
        """The values of `block` that are worth trying with the other fields."""
        return self.product.blocks

    @classmethod
    def _choices(cls, node: Node, target: Target, tiles: Tiles) -> Iterator[Self]:
        if not (isinstance(node.op, ops.Conv) and is_float_layer(node)):
            return
        for method in cls._methods(node, node.op):
            shape, pixels = cls(1, 1, 1, 1, 1, *method)._problem(node, node.op)
            for tile in tiles(shape, pixels, target):
                blocks = {
                    min(block, -(-pixels // tile.pixels)) for block in cls(*tile, 1, *method)._blocks(node, target)
                }
                yield from (cls(*tile, block, *method) for block in sorted(blocks))

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        return cls._choices(node, target, cls.product.tiles)

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        """For each method and block, the product with the least work. Of the small methods, also the shortest.

        Pooling only the rows of an image is no better than pooling only its columns.
        """
        methods: dict[tuple[Any, ...], list[Self]] = {}
        is_outdone = cls.product.is_outdone(target) or (pool_of(node)[0] > pool_of(node)[1] == 1 < node.output.shape[2])
        for kernel in () if is_outdone else cls._choices(node, target, cls.product.favourites):
            if kernel._is_promising(node) and kernel._suits_cache(node, target):
                methods.setdefault(tuple(vars(kernel).values())[4:], []).append(kernel)
        for kernels in methods.values():
            fastest = min(kernels, key=lambda kernel: kernel._work(node, target) * kernel._band(node) ** _BAND_WORTH)
            yield from dict.fromkeys([fastest, kernels[-1]] if fastest._is_small else [fastest])

    @property
    @abstractmethod
    def _is_small(self) -> bool:
        """Whether its method is one that saves flash."""

    @abstractmethod
    def _is_promising(self, node: Node) -> bool:
        """Whether an untuned compile weighs its method."""

    def _suits_cache(self, node: Node, target: Target) -> bool:
        """An application processor's cache has no price. Weights that outgrow it should serve many tiles."""
        product, pixels = self._product(node, target)
        most = min(self.product.blocks[-1], -(-pixels // self.pixels))
        return not product.outgrows_cache or self.block == most or self.block not in (1, 4)

    def _work(self, node: Node, target: Target) -> float:
        """The loads and products of one step of every tile."""
        product, pixels = self._product(node, target)
        vectors, tiles = (
            product.vectors(self.channels),
            -(-pixels // self.pixels) * -(-node.output.shape[3] // self.channels),
        )
        return tiles * (2 * self.pixels * vectors + self.pixels + vectors + 4 / self.unroll)

    @abstractmethod
    def _band(self, node: Node) -> int: ...

    @property
    def name(self) -> str:
        return f"{self.family}_{self.pixels}x{self.channels}"

    def _product(self, node: Node, target: Target) -> tuple[Product, int]:
        assert isinstance(node.op, ops.Conv)
        shape, pixels = self._problem(node, node.op)
        return self.product(shape, Tile(self.pixels, self.channels, self.lanes, self.unroll), target), pixels
