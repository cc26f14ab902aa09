"""Inputs with the outputs that another runtime gave for them."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pydantic

from tvmicro.deploy.samples import Sample, as_samples, inputs_among, read_arrays
from tvmicro.deploy.tolerance import Tolerance
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph

log = logging.getLogger(__name__)


def _outputs_among(arrays: Mapping[str, Array], model: Graph, runs: int, source: Path) -> dict[int, Array]:
    """By the names output0, output1... or by the model's own names."""
    indices = {tensor.name: index for index, tensor in enumerate(model.outputs) if tensor not in model.inputs}
    indices |= {f"output{index}": index for index in range(len(model.outputs))}
    outputs = {}
    for name, values in arrays.items():
        if (index := indices.get(name)) is None and not re.fullmatch(r"output\d+", name):
            continue
        if index is None or values.size != runs * model.outputs[index].size:
            raise UsageError(
                f"{source}: {name} has the shape {values.shape}, which is not that of {runs} runs of "
                f"the outputs {[t.shape for t in model.outputs]}. Check that the vectors are this model's."
            )
        tensor = model.outputs[index]
        if values.dtype.kind not in "biuf" or (tensor.dtype.kind != "f" and np.any(values % 1)):
            raise UsageError(
                f"{source}: {name} holds {values.dtype}. Give the {tensor.dtype} values that the model stores."
            )
        outputs[index] = values.reshape(runs, *tensor.shape)
    if not outputs and len(arrays) > len(model.inputs):
        log.warning("%s holds %s, but no output0, so only its inputs are used.", source, list(arrays))
    return outputs


@dataclass(frozen=True)
class Vectors:
    """The runs follow each other after one reset. Each expected output, by its index, has the run as its first axis."""

    samples: list[Sample]
    outputs: dict[int, Array]
    tolerance: Tolerance | None = None

    @classmethod
    def read(cls, path: Path, model: Graph) -> Self:
        arrays = read_arrays(path)
        samples = as_samples(model, inputs_among(arrays, model, path))
        outputs = _outputs_among(arrays, model, len(samples), path)
        try:
            tolerance = Tolerance.model_validate_json(str(arrays["tolerance"])) if "tolerance" in arrays else None
        except pydantic.ValidationError:
            raise UsageError(
                f'{path}: cannot read the tolerance. Write it as {{"atol": 0, "rtol_of_peak": 0}}.'
            ) from None
        return cls(samples, outputs, tolerance)
