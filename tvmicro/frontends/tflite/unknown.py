"""Operators without a converter: the user's own, and refusals that say what to do."""

from tvmicro.frontends.assembler import refuse
from tvmicro.frontends.tflite.call import Call
from tvmicro.graph import Tensor

_REGISTER = "register it as a custom operator (docs/custom-operators.md)"

# The first prefix that matches an operator's name decides.
_ADVICE = {
    "ethos-u": "this is a command stream for the Ethos-U accelerator. Give the model as it was before Vela.",
    "edgetpu": "this is a program for the Edge TPU. Give the model as it was before edgetpu_compiler.",
    "Flex": "this is a TensorFlow operator. Convert with only TFLITE_BUILTINS, without SELECT_TF_OPS.",
    "TFLite_Detection": f"export the detector without this step and decode boxes in your firmware, or {_REGISTER}.",
    "Signal": f"compute the audio features in your firmware and start the model after them, or {_REGISTER}.",
    "WHILE": "loops are not supported. Export with a fixed batch size so that an LSTM is fused, or with unroll=True.",
    "IF": "branches are not supported. Compute both sides and choose with tf.where, or export each as a model.",
}


def convert_unknown(call: Call) -> list[Tensor]:
    name = call.operator.name
    general = f"this operator is not supported. Replace it with some from docs/operators.md, or {_REGISTER}."
    raise refuse(next((advice for prefix, advice in _ADVICE.items() if name.startswith(prefix)), general))
