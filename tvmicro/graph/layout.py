"""How one row of an NHWC tensor lies in memory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """The default is the model's own: dense pixels of dense channels.

    The others exist only between two int8 row kernels. In them each innermost run starts on a multiple of four
    bytes, and the gap after it holds anything.
    """

    planar: bool = False  # each channel's pixels lie together
    wide: bool = False  # int16 elements, with the zero point already subtracted

    @property
    def is_plain(self) -> bool:
        return not (self.planar or self.wide)

    def strides(self, width: int, channels: int, item_size: int) -> tuple[int, int, int]:
        """Bytes from one pixel to the next, from one channel to the next, and in the whole row."""
        item = 2 if self.wide else item_size
        inner, outer = (width, channels) if self.planar else (channels, width)
        run = inner * item if self.is_plain else -(-inner * item // 4) * 4
        return (item, run, run * outer) if self.planar else (run, item, run * outer)
