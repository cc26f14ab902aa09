"""A tensor's values as the bytes that its layout stores, and back."""

import numpy as np

from tvmicro.graph import Array, Tensor


def _elements(stored: Array, tensor: Tensor) -> Array:
    """Of whole rows of bytes in a layout that is not plain: a view as (row, pixel, channel)."""
    pixel, channel, row = tensor.strides
    dtype = np.dtype(np.int16) if tensor.layout.wide else tensor.dtype
    return np.ndarray((stored.size // row, *tensor.shape[2:]), dtype, stored, strides=(row, pixel, channel))


def encode(values: Array, tensor: Tensor, gaps: int = 0) -> Array:
    if tensor.layout.is_plain:
        return np.frombuffer(values.astype(tensor.dtype).tobytes(), np.uint8)
    stored = np.full(tensor.nbytes, gaps, np.uint8)
    centre = tensor.zero_point * tensor.layout.wide
    _elements(stored, tensor)[:] = values.reshape(-1, *tensor.shape[2:]).astype(np.int16) - centre
    return stored


def decode(stored: Array, tensor: Tensor) -> Array:
    """The flat elements in some whole rows, or in all of the tensor."""
    stored = np.ascontiguousarray(stored).ravel()
    if tensor.layout.is_plain:
        return stored.view(tensor.dtype)
    return np.ravel(_elements(stored, tensor) + tensor.zero_point * tensor.layout.wide)
