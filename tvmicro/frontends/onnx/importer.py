"""Walks a model's nodes, and hands each to its converter."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from tvmicro.errors import ModelError, UnsupportedError
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.onnx import unsupported
from tvmicro.frontends.onnx.assembler import OnnxAssembler, check_attributes
from tvmicro.frontends.onnx.inputs import fix_shapes
from tvmicro.frontends.onnx.operators import CONVERTERS
from tvmicro.frontends.onnx.tensors import element_type, read_array
from tvmicro.graph import Array, Graph, Layer, Node, Tensor, constant, custom, limits, ops
from tvmicro.graph.rewrite import substitute
from tvmicro.graph.shapes import Shape, require

# None stands for what a refused node would have given.
Scope = MutableMapping[str, Tensor | None]
Attributes = Mapping[str, onnx.AttributeProto]

_STANDARD = ("", "ai.onnx")


class Importer:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.functions = {(function.domain, function.name, function.overload): function for function in model.functions}
        self.assembler = OnnxAssembler(_opset(model.opset_import))
        self.visited = self.depth = 0

    def graph(self, name: str, input_shapes: Mapping[str, Shape]) -> Graph:
        graph = self.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        declared = [info for info in graph.input if info.name not in stored]
        for role, infos in (("input", declared), ("output", graph.output)):
            for info in infos:
                self.assembler.problems |= {f"{role} {info.name!r}: {why}": -1 for why in _type_problems(info)}
        shapes = fix_shapes([info for info in declared if not _type_problems(info)], input_shapes)
        inputs = {info.name: _input(info, shapes[info.name]) if info.name in shapes else None for info in declared}
        require(len(inputs) == len(declared), "the model lists one input twice")
        outputs = [*self.run_graph(graph, dict(inputs), {}), *self.assembler.counts]
        result = self.assembler.finish(name, list(filter(None, inputs.values())), list(filter(None, outputs)))
        names = [str(info.name) for info in graph.output] + [count.name for count in self.assembler.counts]
        return substitute(result, {t: replace(t, name=name) for t, name in zip(result.outputs, names, strict=True)})

    def run_graph(self, graph: onnx.GraphProto, scope: Scope, arguments: Attributes) -> list[Tensor | None]:
        if graph.sparse_initializer:
            raise Refusal("sparse weights are not implemented", "Save the model with dense ones.")
        for tensor in graph.initializer:
            scope[tensor.name] = constant(str(tensor.name), self.array(tensor))
        return self.run(graph.node, [info.name for info in graph.output], scope, arguments)

    def run(
        self, nodes: Sequence[onnx.NodeProto], results: Sequence[str], scope: Scope, arguments: Attributes
    ) -> list[Tensor | None]:
        """`arguments` are the attributes of the function that the nodes belong to."""
        self.visited += len(nodes) + 1
        limits.require_within(self.visited, limits.NODES, "the number of operators")
        needed, outer = _needed(nodes, results), self.assembler.layer
        for index, node in enumerate(nodes):
            if needed.isdisjoint(node.output):
                continue
            layer = Layer(outer.index if self.depth else index, _operator(node), str(node.name or node.output[0]))
            outputs: Sequence[Tensor | None] | None = None
            with self.assembler.converting(layer):
                outputs = self.convert(node, scope, arguments)
                if lacking := [name for name in node.output[len(outputs) :] if name in needed]:
                    raise Refusal(f"its output {lacking[0]!r} is not implemented")
            if outputs is None:
                outputs = unsupported.guess_outputs(node, scope, self.assembler.opset)
            scope.update(dict.fromkeys(node.output) | dict(zip(node.output, outputs, strict=False)))
        return [_find(name, scope) for name in results]

    def convert(self, node: onnx.NodeProto, scope: Scope, arguments: Attributes) -> Sequence[Tensor | None]:
        operator, attributes = _operator(node), _attributes(node, arguments)
        inputs = [_find(name, scope) if name else None for name in node.input]
        is_blocked = any(name and not tensor for name, tensor in zip(node.input, inputs, strict=True))
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self.call(function, node, scope, attributes)
        if operator not in CONVERTERS or custom.replacement(operator):
            definition = custom.find(operator) or custom.find(str(node.op_type))
            if not definition:
                raise unsupported.refusal(operator)
            return [None] * len(node.output) if is_blocked else self.apply_custom(definition, inputs, attributes)
        convert = CONVERTERS[operator].convert
        check_attributes(convert, attributes)
        if is_blocked:
            return [None] * len(node.output)
        if node.domain in _STANDARD:
            _check_schema(node, attributes, self.assembler.opset)
        self.assembler.output_count = len(node.output)
        try:
            values = {
                name: partial(self.subgraph, a.g, scope, arguments) if a.type == a.GRAPH else self.value(a)
                for name, a in attributes.items()
            }
            results = convert(self.assembler, *inputs, **values)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            shapes = ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in inputs[:8] if tensor)
            raise ModelError(f"its attributes and inputs ({shapes}) do not go together: {error}") from error
        return [results] if isinstance(results, Tensor) else results

    def apply_custom(
        self, definition: custom.CustomOperator, inputs: Sequence[Tensor | None], attributes: Attributes
    ) -> Sequence[Tensor]:
        op = ops.Custom(definition.name, {name: self.value(attribute) for name, attribute in attributes.items()})
        given, layer = tuple(filter(None, inputs)), self.assembler.layer
        outputs = tuple(
            Tensor(layer.name, sample.shape, sample.dtype) for sample in definition.probe(Node(op, tuple(given), ()))
        )
        return self.assembler.append(Node(op, given, outputs, (layer,)))

    def call(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, scope: Scope, attributes: Attributes
    ) -> list[Tensor | None]:
        given = {formal: actual for formal, actual in zip(function.input, node.input, strict=False) if actual}
        body = onnx.FunctionProto(node=function.node).node
        for inner in body:
            inner.input[:] = ["" if name in function.input and name not in given else name for name in inner.input]
        arguments = {attribute.name: attribute for attribute in function.attribute_proto} | dict(attributes)
        with self.nested():
            return self.run(body, function.output, {formal: scope[name] for formal, name in given.items()}, arguments)

    def subgraph(self, graph: onnx.GraphProto, scope: Scope, arguments: Attributes, *inputs: Tensor) -> list[Tensor]:
        own: Scope = {info.name: tensor for info, tensor in zip(graph.input, inputs, strict=True)}
        with self.nested():
            outputs = self.run_graph(graph, ChainMap(own, scope), arguments)
        if not all(outputs):
            raise UnsupportedError([])  # the cause is on the list already
        return list(filter(None, outputs))

    @contextmanager
    def nested(self) -> Iterator[None]:
        layer, self.depth = self.assembler.layer, self.depth + 1
        try:
            limits.require_within(self.depth, limits.NESTING, "the depth of functions and subgraphs")
            yield
        finally:
            self.assembler.layer, self.depth = layer, self.depth - 1

    def array(self, tensor: onnx.TensorProto) -> Array:
        array = read_array(tensor, self.folder)
        if tensor.external_data:  # many tensors may name the same bytes
            self.assembler.charge(array.nbytes)
        return array

    def value(self, attribute: onnx.AttributeProto) -> Any:
        match attribute.type:
            case attribute.TENSOR:
                return self.array(attribute.t)
            case attribute.STRING:
                return attribute.s.decode()
            case attribute.STRINGS:
                return [text.decode() for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)


def _opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int:
    version = next((entry.version for entry in imports if entry.domain in _STANDARD), 0)
    require(version > 0, "the file is cut short or damaged: it names no opset. Export or download it again.")
    if version > onnx.defs.onnx_opset_version():
        raise Refusal(f"opset {version} is newer than the installed onnx package", "Run `pip install -U onnx`.")
    return int(version)


def _type_problems(info: onnx.ValueInfoProto) -> Sequence[str]:
    if info.type.WhichOneof("value") not in (None, "tensor_type"):
        return ["it is not a tensor. Export the model with a tensor for each input and output."]
    try:
        element_type(info.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)  # an output's may be left out
    except UnsupportedError as error:
        return error.problems
    return []


def _input(info: onnx.ValueInfoProto, shape: Shape) -> Tensor:
    dtype = element_type(info.type.tensor_type.elem_type)
    limits.check_tensor(info.name, shape, dtype)
    return Tensor(str(info.name), shape, dtype)


def _operator(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def _find(name: str, scope: Scope) -> Tensor | None:
    require(name in scope, f"{name!r} is read before anything has written it")
    return scope[name]


def _attributes(node: onnx.NodeProto, arguments: Attributes) -> Attributes:
    resolved = {a.name: arguments.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
    return {name: attribute for name, attribute in resolved.items() if attribute}


def _needed(nodes: Sequence[onnx.NodeProto], results: Iterable[str]) -> set[str]:
    """Nothing else is converted, so nothing else is refused."""
    needed = set(results) - {""}
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, _reads(node)))
    return needed


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (info.name for info in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _check_schema(node: onnx.NodeProto, attributes: Attributes, opset: int) -> None:
    require(onnx.defs.has(node.op_type, opset), f"opset {opset} has no such operator")
    schema = onnx.defs.get_schema(node.op_type, opset)
    require(schema.min_input <= len(node.input) <= schema.max_input, f"it has {len(node.input)} inputs")
    for position, given in enumerate(node.input):
        wanted = schema.inputs[min(position, len(schema.inputs) - 1)]  # the last may repeat
        is_optional = wanted.option == onnx.defs.OpSchema.FormalParameterOption.Optional
        is_optional |= node.op_type == "Resize" and position > 0  # exporters did so before opset 13 allowed it
        require(given or is_optional, f"its input {wanted.name!r} is left out")
    formal: Mapping[str, Any] = schema.attributes
    for name, attribute in attributes.items():
        fits = name in formal and formal[name].type.value == attribute.type
        require(fits, f"in opset {opset} it has no attribute {name!r} of that type")
