"""Which products make up some neighbouring outputs of a depthwise row. Taps beside the row are left out."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tvmicro.graph import ops


class Product(NamedTuple):
    """One tap, or two in one SMLAD, for a pixel of the tile. Columns count from the start of the tile's window."""

    pixel: int
    taps: tuple[int, ...]
    columns: tuple[int, ...]  # what the register of inputs holds
    half: int  # where in it a lone tap's input is


class Tile(NamedTuple):
    """For one channel and one row of the window."""

    taps: tuple[tuple[int, ...], ...]  # of each pixel
    products: tuple[Product, ...]

    @property
    def lead(self) -> int:
        """The column that is loaded first."""
        return self.products[0].columns[0] if self.products else 0

    @property
    def operands(self) -> int:
        """The registers that inputs and weights need if each is loaded once."""
        pairs = {product.taps for product in self.products if len(product.taps) == 2}
        weights = {tap: pair for pair in pairs for tap in pair}
        words = [p.taps if len(p.taps) == 2 else weights.get(p.taps[0], p.taps[0] // 2) for p in self.products]
        return _most_live(words) + _most_live([product.columns for product in self.products])


def _most_live(uses: Sequence[Hashable]) -> int:
    last = {value: at for at, value in enumerate(uses)}
    live, most = set(), 0
    for at, value in enumerate(uses):
        live.add(value)
        most = max(most, len(live))
        if last[value] == at:
            live.remove(value)
    return most


@lru_cache(maxsize=4096)
def tile_at(
    window: ops.Window, before: int, after: int, pixels: int, parity: int | None, packs: bool, spare: int
) -> Tile:
    """The tile's window has `before` columns of padding, and the row ends at column `after`.

    In a planar row a word starts at each column of this `parity`. Otherwise, `packs` lets two bytes share a register.
    `spare` registers are left for operands.
    """
    size, stride, gap = window.size[1], window.stride[1], window.dilation[1]
    inside = [
        {column: tap for tap in range(size) if before <= (column := pixel * stride + tap * gap) < after}
        for pixel in range(pixels)
    ]
    held: dict[int, tuple[int, ...]] = {}
    for column in sorted({column for taps in inside for column in taps}):
        if parity is not None:
            first = column - (column - parity) % 2
            held[column] = first, first + 1
        elif column not in held:
            # Packing costs an instruction, and each SMLAD on the pair saves one.
            uses = sum(column in taps and column + gap in taps for taps in inside)
            pair = (column, column + gap) if packs and uses > 1 else (column,)
            held |= dict.fromkeys(pair, pair)
    products = [
        Product(pixel, tuple(taps[c] for c in columns if c in taps), columns, int(columns[0] not in taps))
        for pixel, taps in enumerate(inside)
        for columns in dict.fromkeys(held[column] for column in taps)
    ]
    # Going by columns keeps the weights in registers, which can be loaded again if need be. By taps keeps the inputs.
    taps_inside = tuple(tuple(taps.values()) for taps in inside)
    by_columns = Tile(taps_inside, tuple(sorted(products, key=lambda product: product.columns)))
    by_taps = Tile(taps_inside, tuple(sorted(products, key=lambda product: sum(product.taps) / len(product.taps))))
    return by_taps if by_taps.operands < min(by_columns.operands, spare + (parity is not None)) else by_columns
