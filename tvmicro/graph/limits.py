"""How large a model may be. Each limit is far above what a microcontroller holds, and bounds what a bad file costs."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tvmicro.errors import ModelError

FILE_BYTES = 1 << 30
TENSOR_BYTES = 128 << 20  # but weights that a file stores may fill it, as one of VGG-16's nearly does
ACTIVATION_BYTES = 1 << 30  # of all layers together, so that any offset fits 32 bits
FOLDED_BYTES = 256 << 20  # read and written while constants are computed at load time
NODES = 10_000
TENSORS = 3 * NODES  # in a TFLite file
ENTRIES = 10 * NODES  # nodes, weights and declarations at the top of an ONNX file
SUBGRAPHS = 1000  # in a TFLite file
NESTING = 16  # of loops, branches and functions
TRIPS = 100_000  # of all loops in one run of the reference, which must end even if a loop does not
RANK = 6  # of a tensor that a kernel sees
NUMPY_RANK = 32  # of any shape, since NumPy broadcasts no more
TRANSFORM = 1 << 17  # the length of an FFT
WINDOW = 32_767  # a window's extent, stride or padding along one axis


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise ModelError(f"{what} is {amount:,}, past the limit of {limit:,}. Check the file, or use a smaller model.")


def check_tensor(name: str, shape: Sequence[int], dtype: DTypeLike, stored: int = 0) -> None:
    """Call this before anything of that shape is allocated. `stored` bytes of it exist already."""
    require_within(len(shape), NUMPY_RANK, f"the rank of {name!r}")
    if any(length < 0 for length in shape):
        raise ModelError(f"{name!r} has the shape {tuple(shape)}, with a negative length")
    size = math.prod(max(length, 1) for length in shape) * np.dtype(dtype).itemsize
    require_within(size, max(TENSOR_BYTES, min(stored, FILE_BYTES)), f"the size in bytes of {name!r}, {tuple(shape)},")
