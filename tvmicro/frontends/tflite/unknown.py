"""Operators without a converter: the user's own, and refusals that say what to do."""

from dataclasses import replace

from tvmicro.frontends.assembler import unknown_operator
from tvmicro.frontends.tflite import tensors
from tvmicro.frontends.tflite.attributes import attributes
from tvmicro.frontends.tflite.call import OperatorCall
from tvmicro.graph import Node, Tensor, custom, ops
from tvmicro.graph.shapes import require

# The first prefix that matches an operator's name decides.
_ADVICE = {
    "ethos-u": "It is a command stream for the Ethos-U accelerator. Give the model as it was before Vela.",
    "Neutron": "It is a program for NXP's Neutron accelerator. Give the model as it was before neutron-converter.",
    "edgetpu": "It is a program for the Edge TPU. Give the model as it was before edgetpu_compiler.",
    "Xc_": "It is one of XMOS's. Give the model as it was before xcore-opt.",
    "CIRCULAR_BUFFER": "It stops TFLM in the middle of a run. Give the model of whole windows, with --stream.",
    "Flex": "It is one of TensorFlow's. Convert with only TFLITE_BUILTINS, without SELECT_TF_OPS.",
}


def convert_unknown(call: OperatorCall) -> tuple[Tensor, ...]:
    name = call.operator.name
    if not (operator := custom.find(name)):
        raise unknown_operator(
            next((advice for prefix, advice in _ADVICE.items() if name.lower().startswith(prefix.lower())), None)
        )

    # The user's code sees the file's own types, uint8 included.
    graph, scope, op = call.graph, call.scope, ops.Custom(name, attributes(call))
    present = [index for index in call.operator.inputs if index != -1]
    inputs = tuple(tensors.convert(graph, scope.value(index), scope.declared(index)) for index in present)
    outputs = [scope.declared(index) for index in call.operator.outputs]
    require(outputs, "it has no outputs")
    if not all(map(scope.knows_shape, call.operator.outputs)):
        samples = operator.probe(Node(op, tuple(inputs), ()))
        require(len(samples) == len(outputs), f"it has {len(outputs)} outputs, and its reference gives {len(samples)}")
        outputs = [replace(output, shape=sample.shape) for output, sample in zip(outputs, samples, strict=True)]
    results = graph.append(Node(op, inputs, tuple(outputs), (graph.layer,)))
    return tuple(tensors.convert(graph, result, tensors.signed(result)) for result in results)
