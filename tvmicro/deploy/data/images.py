"""PNG and JPEG files as a model's real values."""

import logging
import warnings
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tvmicro.deploy.data import limits
from tvmicro.deploy.data.reading import Reading
from tvmicro.errors import UsageError
from tvmicro.extras import extra
from tvmicro.graph import Array, Tensor

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)

_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))


class Geometry(NamedTuple):
    width: int
    height: int
    channels: int
    channel_axis: str


def geometries(tensor: Tensor) -> list[Geometry]:
    """The ways in which a tensor could hold an image."""
    match tensor.shape[max(len(tensor.shape) - 3, 0) :] if tensor.size == np.prod(tensor.shape[-3:]) else ():
        case (first, middle, last):
            found = [Geometry(middle, first, last, "last"), Geometry(last, middle, first, "first")]
            return [geometry for geometry in found if geometry.channels in (1, 3)]
        case (height, width):
            return [Geometry(width, height, 1, "last")]
    return []


def _open(path: Path) -> "Image":
    """Upright, in one of the modes L, F (from 0 to 255) and RGB."""
    with extra("data", "reading an image"):
        from PIL import Image, ImageOps

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(file, formats=["PNG", "JPEG"])
            if image.width * image.height > limits.PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(image)
        except Image.DecompressionBombError:
            raise UsageError(f"it has more than {limits.PIXELS:,} pixels. Save it smaller, or remove it.") from None
        except Exception:  # Pillow's decoders raise many kinds
            raise UsageError("this is no whole PNG or JPEG image. Save it again, or remove it.") from None
    if image.mode.startswith("I"):
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise UsageError("it has transparent pixels, and nothing says what lies behind them. Save it on a background.")
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


class Images:
    """Reads those for one input."""

    def __init__(self, tensor: Tensor, reading: Reading) -> None:
        self._tensor, self._reading = tensor, reading

    @cached_property
    def _range(self) -> tuple[float, ...]:
        """An 8-bit input shows it, if its 256 steps are those of a usual range."""
        tensor = self._tensor
        if self._reading.pixel_range:
            return tuple(self._reading.pixel_range)
        if tensor.dtype.itemsize == 1 and tensor.dtype.kind in "iu" and not (self._reading.mean or self._reading.std):
            bounds = np.iinfo(tensor.dtype)
            covered = (np.array([bounds.min, bounds.max]) - tensor.zero_point) * tensor.scale
            for low, high in _USUAL_RANGES:
                if np.allclose(covered, (low, high), rtol=0, atol=(high - low) / 100):
                    log.warning("Took pixels as values from %d to %d, the range of %r.", low, high, tensor.name)
                    return low, high
        raise UsageError(
            f"the model does not say which values its input {tensor.name!r} takes for black and white. "
            "Give them as in training: --pixel-range 0,1 or -1,1 or 0,255, say."
        )

    def real(self, pixels: Array, channel_axis: int = -1) -> Array:
        """From brightnesses between 0 and 255."""
        (low, high), reading = self._range, self._reading
        values = np.moveaxis(low + pixels.astype(float) * ((high - low) / 255), channel_axis, -1)
        for option, numbers in (("--mean", reading.mean), ("--std", reading.std)):
            if numbers and len(numbers) not in (1, values.shape[-1]):
                raise UsageError(f"{option} has {len(numbers)} numbers. Give one, or one for each of the channels.")
        normalised: Array = (values - (reading.mean or 0)) / (reading.std or 1)
        return np.moveaxis(normalised, -1, channel_axis)

    def from_array(self, values: Array) -> Array:
        """Bytes in the input's shape are pixels, once there is a range for them."""
        if values.dtype != np.uint8 or not self._reading.pixel_range:
            return values
        found = geometries(self._tensor)
        axis = self._reading.channel_axis or (found[0].channel_axis if found else "last")
        return self.real(values, -3 if axis == "first" and values.ndim > 2 else -1)

    def _geometry(self, size: tuple[int, int]) -> Geometry:
        tensor, reading = self._tensor, self._reading
        if tensor.size == size[0] * size[1] == max(tensor.shape, default=1):
            return Geometry(*size, 1, "last")
        found = [g for g in geometries(tensor) if reading.channel_axis in (None, g.channel_axis) or g.channels == 1]
        if not found or tensor.size == max(tensor.shape):
            raise UsageError(
                f"the input {tensor.name!r} has the shape {tensor.shape}, which holds no image of {size[0]}x{size[1]} "
                "with one or three channels. Prepare the samples as in training, and save them as .npy files."
            )
        if not reading.resize:
            found = [geometry for geometry in found if geometry[:2] == size] or found[:1]
        if not reading.resize and found[0][:2] != size:
            raise UsageError(
                f"it has {size[0]}x{size[1]} pixels, and the model takes {found[0].width}x{found[0].height}. "
                "Give --resize stretch, crop or pad, as in training."
            )
        if len(found) > 1:
            raise UsageError(f"the channels of {tensor.shape} could be first or last. Give --channel-axis.")
        return found[0]

    def _resized(self, image: "Image", size: tuple[int, int]) -> "Image":
        from PIL import Image, ImageOps

        if image.size == size:
            return image
        if self._reading.resize == "stretch":
            return image.resize(size, Image.Resampling.BILINEAR)
        return (ImageOps.fit if self._reading.resize == "crop" else ImageOps.pad)(
            image, size, Image.Resampling.BILINEAR
        )

    def _channels(self, image: "Image", count: int) -> Array:
        pixels, order = np.atleast_3d(np.asarray(image)), self._reading.channels
        if (pixels == pixels[..., :1]).all():
            return pixels[..., :1].repeat(count, axis=-1)
        if order == "gray":
            return np.atleast_3d(np.asarray(image.convert("L"))).repeat(count, axis=-1)
        if count == 1:
            raise UsageError("it is in colour, and the model takes one channel. Give --channels gray.")
        if order not in ("rgb", "bgr"):
            raise UsageError(
                "the model does not say in which order it takes the colours. "
                "Give --channels rgb, as Keras and PyTorch have them, or --channels bgr, as OpenCV has."
            )
        return pixels if order == "rgb" else pixels[..., ::-1]

    def read(self, path: Path) -> Array:
        image = _open(path)
        geometry = self._geometry(image.size)
        values = self.real(self._channels(self._resized(image, geometry[:2]), geometry.channels))
        if self._tensor.dtype.kind in "iu" and not self._tensor.quantization:
            values = values.round()
        return (values.transpose(2, 0, 1) if geometry.channel_axis == "first" else values).reshape(self._tensor.shape)
