"""Tensors that passes make remember which of the model's tensors they stand for."""

from dataclasses import replace
from typing import Any

from tvmicro.graph import Origin, Tensor


def derived(tensor: Tensor, **changes: Any) -> Tensor:
    return replace(tensor, **{"origin": tensor.origin or Origin(tensor), **changes})
