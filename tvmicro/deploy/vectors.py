"""Inputs with the outputs that another runtime gave for them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pydantic

from tvmicro.deploy.samples import Sample, as_samples, inputs_among, read_arrays
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph


class Tolerance(pydantic.BaseModel, extra="forbid", frozen=True):
    """An element may be off by `atol` + `rtol_of_peak` × its tensor's largest magnitude."""

    atol: float = 0
    rtol_of_peak: float = 0

    def allowed(self, expected: Array) -> float:
        magnitudes = np.abs(expected.astype(float))
        return self.atol + self.rtol_of_peak * float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


FLOAT_TOLERANCE = Tolerance(rtol_of_peak=1e-4)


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
        outputs = {}
        for name in (name for name in arrays if name.startswith("output")):
            index = next((i for i in range(len(model.outputs)) if name == f"output{i}"), None)
            if index is None or arrays[name].size != len(samples) * model.outputs[index].size:
                raise UsageError(
                    f"{path}: {name} has the shape {arrays[name].shape}, which is not that of {len(samples)} runs of "
                    f"the outputs {[t.shape for t in model.outputs]}. Check that the vectors are this model's."
                )
            outputs[index] = arrays[name].reshape(len(samples), *model.outputs[index].shape)
        try:
            tolerance = Tolerance.model_validate_json(str(arrays["tolerance"])) if "tolerance" in arrays else None
        except pydantic.ValidationError:
            raise UsageError(
                f'{path}: cannot read the tolerance. Write it as {{"atol": 0, "rtol_of_peak": 0}}.'
            ) from None
        return cls(samples, outputs, tolerance)
