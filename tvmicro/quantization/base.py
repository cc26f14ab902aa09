"""What a format's quantiser is asked."""

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, get_args

from tvmicro.deploy.samples import Sample
from tvmicro.errors import Error, ModelError
from tvmicro.graph import Graph

Precision = Literal["int4", "int8", "int16", "float32"]  # of activations; int4 is int8's or int16's with such weights
LADDER: tuple[Precision, ...] = get_args(Precision)


@dataclass(frozen=True)
class Recipe:
    """Layers and inputs are named as in the float model's graph."""

    usual: Precision
    exceptions: Mapping[str, Precision] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Precision:
        return self.exceptions.get(name, self.usual)

    def activations(self, name: str) -> Precision:
        return self.usual if self[name] == "int4" else self[name]

    def raised(self, names: Iterable[str], precision: Precision) -> Self:
        lower = [name for name in names if LADDER.index(self[name]) < LADDER.index(precision)]
        return type(self)(self.usual, {**self.exceptions, **dict.fromkeys(lower, precision)})


@dataclass(frozen=True)
class Calibration:
    """`samples` may be called again. With `resets`, each starts from the model's initial state."""

    samples: Callable[[], Iterator[Sample]]
    resets: bool


class Quantizer(ABC):
    """`prepared` is the float model as the library will see it, with a name of its own for every layer."""

    library: str
    prepared: bytes

    @abstractmethod
    def __init__(self, path: Path, model: Graph, calibration: Calibration, folder: Path) -> None:
        """`model` is tvmicro's reading of the file, and `folder` is for temporary files."""

    @abstractmethod
    def write(self, recipe: Recipe) -> bytes:
        """With integer inputs and outputs."""

    @abstractmethod
    def why_float(self, recipe: Recipe, name: str) -> str:
        """Of a layer that was to be quantised, and runs in float all the same."""


@contextmanager
def asking(library: str, path: Path) -> Iterator[None]:
    """Keeps a library's advice on its own use to itself, and makes its failures ours."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelError(
            f"{library} cannot quantise {path}: {cause}. Quantise it in the framework that trained it."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
