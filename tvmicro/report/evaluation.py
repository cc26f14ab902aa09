"""One self-contained HTML page on a model's accuracy."""

import base64
import struct

import numpy as np

from tvmicro.deploy.accuracy import Evaluation
from tvmicro.deploy.data.images import geometries
from tvmicro.graph import Array, Graph, Tensor
from tvmicro.resources import render

_MOST_PIXELS, _MOST_POINTS, _MOST_CURVES = 128, 400, 6


def _shades(values: Array) -> Array:
    """From 0 at the least value to 1 at the largest."""
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


def _bitmap(pixels: Array) -> str:
    """A BMP file as a URL, since the library for other formats is optional. Its rows go up, and blue comes first."""
    step = -(-max(pixels.shape[:2]) // _MOST_PIXELS)
    rows = np.broadcast_to(pixels[::step, ::step], (*pixels[::step, ::step].shape[:2], 3))[::-1, :, ::-1]
    content = np.pad(np.uint8(rows * 255), ((0, 0), (0, 0), (0, 1)), constant_values=255).tobytes()
    header = struct.pack("<2sI4xI3I2H24x", b"BM", 54 + len(content), 54, 40, rows.shape[1], rows.shape[0], 1, 32)
    return f"data:image/bmp;base64,{base64.b64encode(header + content).decode()}"


def _curves(series: Array) -> list[str]:
    """The points of a line for each row. A long one keeps the least and the largest of each stretch."""
    stretches = np.array_split(series, min(series.shape[1], _MOST_POINTS // 2), axis=1)
    if len(stretches) < series.shape[1]:
        series = np.stack([extreme(part, axis=1) for part in stretches for extreme in (np.min, np.max)], axis=1)
    across = np.linspace(0, 100, series.shape[1])
    return [" ".join(f"{x:.1f},{98 - 96 * y:.1f}" for x, y in zip(across, row, strict=True)) for row in series]


def _picture(values: Array, tensor: Tensor) -> dict[str, object]:
    shades, axes = _shades(values), [length for length in tensor.shape if length != 1]
    if len(axes) == 2 and min(axes) > _MOST_CURVES:
        return {"image": _bitmap(shades.reshape(*axes, 1)), "curves": []}
    if len(axes) == 3 and (found := geometries(tensor)):
        pixels = shades.reshape(axes)
        return {
            "image": _bitmap(pixels if found[0].channel_axis == "last" else pixels.transpose(1, 2, 0)),
            "curves": [],
        }
    series = shades.reshape(axes if len(axes) == 2 else (1, -1))
    return {"image": None, "curves": _curves(series if len(series) <= series.shape[1] else series.T)}


def evaluation_report(model: Graph, result: Evaluation, against: Graph | None) -> str:
    pictures = [_picture(mistake.input, model.inputs[0]) for mistake in result.mistakes]
    return render("report/evaluation.html.j2", model=model, result=result, against=against, pictures=pictures)
