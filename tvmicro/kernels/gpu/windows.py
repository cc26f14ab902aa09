"""Where a window's taps lie."""

from tvmicro.graph import Node
from tvmicro.kernels.gpu.common import DATA
from tvmicro.kernels.nodes import window_of
from tvmicro.machine.expr import Expr
from tvmicro.machine.gpu import Item


class Window:
    """Over one pixel of the output. Pixels count through all images."""

    def __init__(self, code: Item, node: Node, pixel: Expr) -> None:
        self._window, self._shape = window, _ = window_of(node), node.inputs[0].shape
        images, height, width, _ = node.output.shape
        x, y, self._image = code.coordinates(pixel, x=width, y=height, image=images)
        self._corner = [code.named("corner", at * window.stride[a] - window.before[a]) for a, at in enumerate((y, x))]

    def tap(self, index: Expr) -> tuple[Expr, list[Expr]]:
        """The pixel's first channel, and the conditions under which it is not padding."""
        window, (_, height, width, channels) = self._window, self._shape
        steps = index // window.size[1], index % window.size[1]
        y, x = place = [self._corner[axis] + steps[axis] * window.dilation[axis] for axis in (0, 1)]
        padded = (axis for axis in (0, 1) if window.before[axis] or window.after[axis])
        inside = [place[axis].cast("uint32_t") < self._shape[1 + axis] for axis in padded]
        return DATA + ((self._image * height + y) * width + x) * channels, inside
