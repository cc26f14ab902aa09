"""Inputs with the outputs that another runtime gave for them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pydantic

from tvmicro.deploy.data import Dataset, Reading, open_data
from tvmicro.deploy.data.arrays import stored_arrays
from tvmicro.deploy.data.dataset import Samples
from tvmicro.deploy.samples import Sample
from tvmicro.deploy.tolerance import Tolerance
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph

log = logging.getLogger(__name__)


def _stored_outputs(data: Dataset) -> dict[int, Array]:
    (first,) = data.read([0])
    runs = [example.outputs for example in data] if first.outputs else []
    outputs = {}
    for index in first.outputs:
        tensor, values = data.model.outputs[index], np.stack([run[index] for run in runs])
        if tensor.dtype.kind != "f" and np.any(values % 1):
            raise UsageError(
                f"{data.path}: output{index} holds {values.dtype}. "
                f"Give the {tensor.dtype} values that the model stores."
            )
        outputs[index] = values.reshape(len(data), *tensor.shape)
    return outputs


@dataclass(frozen=True)
class Vectors:
    """The runs follow each other after one reset. Each expected output, by its index, has the run as its first axis."""

    samples: Sequence[Sample]
    outputs: dict[int, Array]
    tolerance: Tolerance | None = None

    @classmethod
    def read(cls, path: Path, model: Graph, reading: Reading | None = None) -> Self:
        data = open_data([path], model, reading)
        samples, outputs = Samples(data), _stored_outputs(data)
        arrays = stored_arrays(path) if path.suffix.lower() == ".npz" and not path.is_dir() else {}
        if data.labels:
            log.warning("`check` does not use the labels in %s. `tvmicro evaluate` gives the accuracy.", path)
        elif not outputs and len(arrays) > len(model.inputs):
            log.warning("%s holds %s, but no output0, so only its inputs are used.", path, list(arrays))
        try:
            text = str(arrays["tolerance"].whole()) if "tolerance" in arrays else None
            tolerance = None if text is None else Tolerance.model_validate_json(text)
        except pydantic.ValidationError:
            raise UsageError(
                f'{path}: cannot read the tolerance. Write it as {{"atol": 0, "rtol_of_peak": 0}}.'
            ) from None
        return cls(samples, outputs, tolerance)
