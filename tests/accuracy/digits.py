"""The example's float digit reader, in both formats and with flaws, and its held-out samples."""

import importlib
import json

import numpy as np
import onnx
from PIL import Image
from tflite_micro.python.tflite_micro import runtime

import tvmicro
from tests.conftest import DIGITS
from tests.frontends.onnx.models import Net

FLOAT, SAMPLES = DIGITS.with_name("float.tflite"), DIGITS.with_name("samples.csv")
_ROWS = np.loadtxt(SAMPLES, delimiter=",", skiprows=1)
LABELS, IMAGES = _ROWS[:, 0].astype(int), np.float32(_ROWS[:, 1:].reshape(-1, 1, 8, 8, 1))


def command(capsys, name, *arguments, status=0):
    """In this process, which loads the libraries once."""
    run = importlib.import_module(f"tvmicro.cli.{name}").command
    assert (run.main(list(map(str, arguments)), standalone_mode=False) or 0) == status
    printed = capsys.readouterr()
    return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err


def folders(root, suffix):
    for index, (label, image) in enumerate(zip(LABELS, IMAGES.reshape(-1, 8, 8), strict=True)):
        (path := root / str(label) / f"{index}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        if suffix == "png":
            Image.fromarray(np.uint8(image * 255 + 0.5)).save(path)
        else:
            np.savetxt(path, image, "%g", ",")
    return root


def wheel_answers(path):
    interpreter, (tensor,) = runtime.Interpreter.from_file(str(path), arena_size=1 << 18), tvmicro.load(path).inputs
    answers, limits = [], np.iinfo(tensor.dtype)
    for image in np.floor(IMAGES / np.float32(tensor.scale) + 0.5) + tensor.zero_point:
        interpreter.set_input(image.clip(limits.min, limits.max).astype(tensor.dtype), 0)
        interpreter.invoke()
        answers.append(interpreter.get_output(0).argmax())
    return np.array(answers)


def constants(flaw=None):
    """Weights and biases. A flaw barely shows in float, and is too much for the range of an integer tensor."""
    values = [t.value.copy() for node in tvmicro.load(FLOAT).nodes for t in node.inputs if t.is_constant]
    first, first_bias, second, _, _, _ = values
    if flaw == "dead channel":
        first[0], first_bias[0] = first[0] * 1e-12, 0.5
    elif flaw:
        first[0], second[..., 0] = 0, 0
    if flaw == "activation":
        first_bias[0] = 2000
    if flaw == "weight":
        first_bias[0], second[..., 0] = -1, 300
    return values


def as_tflite(path, flaw=None):
    content = FLOAT.read_bytes()
    for before, after in zip(constants(), constants(flaw), strict=True):
        content = content.replace(before.tobytes(), after.tobytes())
    path.write_bytes(content)
    return path


def as_onnx(path, flaw=None):
    net, (*convolutions, weights, bias) = Net(), constants(flaw)
    x = net.input(1, 1, 8, 8)
    for filters, offsets in zip(convolutions[::2], convolutions[1::2], strict=True):
        x = net.Relu(net.Conv(x, filters.transpose(0, 3, 1, 2), offsets))
    weights = weights.reshape(10, 4, 4, 24).transpose(0, 3, 1, 2).reshape(10, -1)
    model = net.model(net.Softmax(net.Gemm(net.Flatten(x), weights, bias, transB=1)))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path
