"""The kernels of operators that users have registered."""

import itertools
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from tvmicro import te
from tvmicro.errors import UsageError
from tvmicro.graph import Node, custom, ops
from tvmicro.graph.expressions.operands import Operands
from tvmicro.kernels.base import Code, Cost, Kernel
from tvmicro.kernels.generic.computation import Computation, kernel_source, stored
from tvmicro.kernels.generic.projection import Projection
from tvmicro.resources import render
from tvmicro.targets import Target
from tvmicro.te.c_function import argument_type, fixed_argument
from tvmicro.te.schedule import Config

_MOST_CANDIDATES = 4096
_GUESSED_CYCLES = 20  # for each element that a C function touches


@dataclass(frozen=True)
class _Call:
    """A user's C function on a node's tensors."""

    function: te.CFunction
    symbol: str
    inputs: list[te.Tensor]
    outputs: list[te.Tensor]

    @property
    def constants(self) -> list[te.Tensor]:
        tensors = (tensor for tensor in self.function.parameters if isinstance(tensor, te.Tensor))
        return list(dict.fromkeys(tensor for tensor in tensors if tensor.data is not None))

    @property
    def cost(self) -> Cost:
        flash = len(self.function.text()) // 2 + sum(tensor.nbytes for tensor in self.constants)
        elements = sum(tensor.size for tensor in self.inputs + self.outputs)
        return Cost(_GUESSED_CYCLES * elements, flash, stack=self.function.stack + 64)

    def code(self) -> Code:
        names = {tensor: f"arg{n}" for n, tensor in enumerate(self.inputs + self.outputs + self.constants)}
        given = self.function.parameters
        types = {p: "const " * (p not in self.outputs) + argument_type(p) for p in names}
        source = self.function.checked_text(self.symbol)
        # A private name for each source: a model may hold variants, and a firmware several models.
        callee = f"{self.symbol}_{zlib.crc32(source.encode()):08x}"
        declared = [types[p] if isinstance(p, te.Tensor) else argument_type(p) for p in given]
        helper = render("kernels/generic/custom.c.j2", symbol=self.symbol, callee=callee, types=declared, source=source)
        arguments = [names[p] if isinstance(p, te.Tensor) else fixed_argument(p) for p in given]
        lines = [f"(void){name};" for name in names.values() if name not in arguments]
        lines.append(f"{callee}({', '.join(arguments)});")
        return Code(
            kernel_source([types[p] + name for p, name in names.items()], lines), stored(self.constants), (helper,)
        )


def _define(node: Node, target: Target, config: Config) -> Computation | _Call:
    operator, operands = custom.registered(node.op.name), Operands(node, Projection(target))
    inputs = [operands.view(index) for index in range(len(node.inputs))]
    results = operator.call("implementation", operator.implementation, node, inputs)
    if len(results) == 1 and isinstance(function := results[0], te.CFunction) and int not in function.parameters:
        tensors = (tensor for tensor in function.parameters if isinstance(tensor, te.Tensor))
        outputs = [tensor for tensor in tensors if tensor not in inputs and tensor.data is None]
        operator.check_outputs("implementation", node, outputs)
        return _Call(function, function.symbol or operator.name, operands.activations(), outputs)
    if not all(isinstance(result, te.Tensor) for result in results):
        raise UsageError(
            f"the implementation of the operator {operator.name} returned {results[0]!r}. "
            "Return te tensors, or a te.CFunction whose parameters are tensors and numbers."
        )
    operator.check_outputs("implementation", node, results)
    outputs = [
        tensor if (tensor.stages or tensor.scan) and tensor not in results[:n] else _copy(tensor)
        for n, tensor in enumerate(results)
    ]
    return Computation(operands.activations(), outputs, target, config)


@contextmanager
def _blamed_on(node: Node) -> Iterator[None]:
    try:
        yield
    except te.DefinitionError as error:
        raise type(error)(f"in the implementation of the operator {node.op.name}: {error}") from None


def _copy(tensor: te.Tensor) -> te.Tensor:
    return te.compute(tensor.shape, lambda *index: tensor[index])


@dataclass(frozen=True)
class Custom(Kernel):
    family = "custom"

    choices: str = "{}"  # the values of the schedules' named choices, as JSON

    @classmethod
    def candidates(cls, node: Node, target: Target) -> Iterator[Self]:
        if isinstance(node.op, ops.Custom):
            definition = _define(node, target, {})
            options = te.choices(definition.outputs) if isinstance(definition, Computation) else {}
            for values in itertools.islice(itertools.product(*options.values()), _MOST_CANDIDATES):
                yield cls(json.dumps(dict(zip(options, values, strict=True))))

    @classmethod
    def shortlist(cls, node: Node, target: Target) -> Iterator[Self]:
        return itertools.islice(cls.candidates(node, target), 1)

    def cost(self, node: Node, target: Target) -> Cost:
        with _blamed_on(node):
            definition = _define(node, target, json.loads(self.choices))
            definition.code()  # so that a mistake shows when the model is compiled, not when its files are written
            return definition.cost

    def generate(self, node: Node, target: Target) -> Code:
        with _blamed_on(node):
            return _define(node, target, json.loads(self.choices)).code()
