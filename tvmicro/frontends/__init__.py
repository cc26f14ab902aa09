"""Model file to graph. Only this package knows a file format."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from tvmicro.errors import ModelError, UnsupportedError, UsageError, printable
from tvmicro.frontends.formats import identify
from tvmicro.graph import Graph, limits

__all__ = ["Match", "load"]


Match = Literal["wheel", "firmware"]


def load(
    path: str | os.PathLike[str], input_shapes: Mapping[str, Sequence[int]] | None = None, *, match: Match = "wheel"
) -> Graph:
    """Reads a .tflite or .onnx file, whatever its name. `input_shapes` gives inputs, by name, other shapes.

    `match` is the build of TFLite Micro whose integer results a TFLite model gives: see docs/models.md.
    """
    if match not in get_args(Match):
        raise UsageError(f"there is no build {match!r} to match. Give 'wheel' or 'firmware'.")
    path = Path(path)
    shapes = {name: tuple(map(int, shape)) for name, shape in (input_shapes or {}).items()}
    try:
        content = _read(path)
        file_format = identify(content, path.suffix)
        if match == "firmware" and file_format != "tflite":
            raise UsageError(
                f"TFLite Micro does not run {printable(path)}, so no firmware can be matched. Leave that option out."
            )
        frontend = import_module(f"{__name__}.{file_format}")
        with np.errstate(all="ignore"):  # constants may hold infinities and NaNs
            graph: Graph = frontend.read(path, content, shapes)
    except UnsupportedError:
        raise
    except ModelError as error:
        has_advice = str(error).endswith(".")  # a broken rule of the graph is only a clause
        advice = "" if has_advice else ". Check any input shapes that you gave, or export the model again."
        raise ModelError(f"{printable(path)}: {error}{advice}") from None
    return frontend.match_firmware(graph) if match == "firmware" else graph


def _read(path: Path) -> bytes:
    if path.is_dir():
        if (path / "saved_model.pb").exists():
            raise ModelError(
                "this is a TensorFlow SavedModel. Convert it with tf.lite.TFLiteConverter.from_saved_model."
            )
        raise ModelError("this is a folder. Give a .tflite or .onnx file.")
    try:
        limits.require_within(path.stat().st_size, limits.FILE_BYTES, "the file's size in bytes")
        with path.open("rb") as file:
            content = file.read(path.stat().st_size or limits.FILE_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise UsageError(f"cannot read {printable(path)}: {error.strerror}. Check the path.") from None
    limits.require_within(len(content), limits.FILE_BYTES, "the file's size in bytes")
    return content
