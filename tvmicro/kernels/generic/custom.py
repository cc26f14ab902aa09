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
from tvmicro.kernels.base import SYMBOL, Built, Kernel
from tvmicro.kernels.generic.computation import Computation, stored
from tvmicro.kernels.generic.projection import Projection
from tvmicro.machine.ir import Opaque
from tvmicro.machine.source import Source
from tvmicro.resources import render
from tvmicro.targets import Feature, Target
from tvmicro.te.c_function import passed
from tvmicro.te.schedule import Config

_MOST_CANDIDATES = 4096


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
    def built(self) -> Built:
        tensors = self.inputs + self.outputs + self.constants
        pointers = {tensor: passed(tensor, f"arg{n}", tensor not in self.outputs) for n, tensor in enumerate(tensors)}
        arguments = [pointers[p] if isinstance(p, te.Tensor) else passed(p, "") for p in self.function.parameters]
        source = self.function.checked_text(self.symbol)
        # A private name for each source: a model may hold variants, and a firmware several models.
        callee, types = f"{self.symbol}_{zlib.crc32(source.encode()):08x}", [given.type for given in arguments]
        helper = render("kernels/generic/custom.c.j2", symbol=self.symbol, callee=callee, types=types, source=source)
        code = Source(SYMBOL, list(pointers.values()))
        code.call(self.function.stand_in(callee, arguments), *arguments)
        code.add(Opaque("", {}, size=len(source) // 2))
        return Built(code.finish(), stored(self.constants), helpers=(helper,))


def _define(node: Node, target: Target, config: Config) -> Computation | _Call:
    operator, operands = custom.registered(node.op.name), Operands(node, Projection(target))
    inputs = [operands.view(index) for index in range(len(node.inputs))]
    results = operator.call("implementation", operator.implementation, node, inputs)
    if len(results) == 1 and isinstance(function := results[0], te.CFunction) and int not in function.parameters:
        if target.has(Feature.GPU):
            raise UsageError(f"the operator {operator.name} is written in C, which {target.cpu} cannot run. Use te.")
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

    def build(self, node: Node, target: Target) -> Built:
        with _blamed_on(node):
            return _define(node, target, json.loads(self.choices)).built
