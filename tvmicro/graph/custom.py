"""Operators that users add. docs/kernels.md shows how."""

import re
import runpy
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tvmicro.errors import Error, UsageError
from tvmicro.graph.ir import Array, Node


@dataclass(frozen=True)
class CustomOperator:
    name: str
    implementation: Callable[..., Any]
    numpy_function: Callable[..., Any]

    def call(self, role: str, function: Callable[..., Any], node: Node, inputs: Sequence[Any]) -> list[Any]:
        try:
            results = function(node, *inputs)
        except Exception as error:
            raise UsageError(f"the {role} of the operator {self.name} failed: {_explain(error)}") from error
        return list(results) if isinstance(results, list | tuple) else [results]

    def probe(self, node: Node) -> list[Array]:
        """Outputs for some input, which show their shapes and types where the model file does not."""
        arrays = [t.value if t.is_constant else np.ones(t.shape, t.dtype) for t in node.inputs]
        return self._evaluate(node, arrays)

    def reference(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        results = self._evaluate(node, inputs)
        self.check_outputs("reference", node, results)
        return results

    def _evaluate(self, node: Node, inputs: Sequence[Array]) -> list[Array]:
        """On copies, since the function may write to them."""
        results = self.call("reference", self.numpy_function, node, [np.array(array) for array in inputs])
        return [array.astype(np.float32) if array.dtype.kind == "f" else array for array in map(np.asarray, results)]

    def check_outputs(self, role: str, node: Node, results: Sequence[Any]) -> None:
        given, wanted = (", ".join(f"{x.dtype}{list(x.shape)}" for x in xs) for xs in (results, node.outputs))
        if given != wanted:
            raise UsageError(
                f"the {role} of the operator {self.name} gives {given or 'nothing'}, and the model needs {wanted}. "
                "Return one result for each output, of its shape and type."
            )


_REPLACEABLE = re.compile(
    r"Signal\w+|TFLite_\w+|TOPK_V2|NON_MAX_\w+|CONV_3D|DENSIFY|TopK|NonMaxSuppression|DFT|STFT|\w+Window|MelWeightMatrix"
)
_registered: dict[str, CustomOperator] = {}


def register_operator(name: str, *, implementation: Callable[..., Any], reference: Callable[..., Any]) -> None:
    """Teaches tvmicro the operator that model files call `name`. A later call for that name replaces this one.

    `implementation(node, *inputs)` gets te tensors, and returns the outputs as te tensors, or a te.CFunction that takes
    the inputs and then the outputs. `reference(node, *inputs)` gets NumPy arrays, and returns the outputs.
    """
    if not (isinstance(name, str) and name and callable(implementation) and callable(reference)):
        raise UsageError("an operator needs its name in the model file, and two functions of (node, *inputs).")
    _registered[name] = CustomOperator(name, implementation, reference)


def find(name: str) -> CustomOperator | None:
    return _registered.get(name)


def replacement(name: str) -> CustomOperator | None:
    """For an operator that tvmicro has. Those that users once had to register stay theirs."""
    return find(name) if _REPLACEABLE.fullmatch(name) else None


def registered(name: str) -> CustomOperator:
    if name not in _registered:
        raise UsageError(f"the operator {name} is not registered. Call tvmicro.register_operator() first.")
    return _registered[name]


def load_operators(path: Path) -> None:
    """Runs a Python file that registers operators."""
    before = dict(_registered)
    try:
        runpy.run_path(str(path))
    except Exception as error:
        raise UsageError(f"cannot load operators from {path}: {_explain(error)}") from error
    if all(before.get(name) is operator for name, operator in _registered.items()):
        raise UsageError(f"{path} registers no operator. Call tvmicro.register_operator() at its top level.")


def _explain(error: Exception) -> str:
    """The message, with the last place in the user's own code."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename[0] != "<" and not Path(frame.filename).is_relative_to(package)]
    own = [frame for frame in own if frame.filename == own[0].filename]
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return f"{message} ({own[-1].filename}, line {own[-1].lineno})" if own else message
