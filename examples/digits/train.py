"""Trains a small CNN on handwritten digits, quantises it to int8, and writes it with held-out samples.

The data is scikit-learn's copy of the UCI Optical Recognition of Handwritten Digits set (E. Alpaydin and C. Kaynak,
CC BY 4.0). A real project would use Keras and its converter; NumPy keeps this example free of both.
"""

from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import tflite
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tvmicro

HERE = Path(__file__).parent
Array = np.ndarray


@dataclass
class Layer:
    """A convolution without padding. One whose window covers its input is a dense layer."""

    weights: Array  # OHWI
    bias: Array
    relu: bool

    def forward(self, images: Array) -> Array:
        self.patches = np.lib.stride_tricks.sliding_window_view(images, self.weights.shape[1:3], axis=(1, 2))
        sums = np.einsum("nyxihw,ohwi->nyxo", self.patches, self.weights, optimize=True) + self.bias
        self.result = np.maximum(sums, 0) if self.relu else sums
        return self.result

    def descend(self, gradient: Array, rate: float) -> Array:
        """Takes one step down, and returns the gradient of the input."""
        gradient = gradient * (self.result > 0) if self.relu else gradient
        (count, height, width, _), (_, taps_y, taps_x, channels) = gradient.shape, self.weights.shape
        below = np.zeros((count, height + taps_y - 1, width + taps_x - 1, channels))
        for y, x in np.ndindex(taps_y, taps_x):
            below[:, y : y + height, x : x + width] += gradient @ self.weights[:, y, x]
        self.weights -= rate * np.einsum("nyxihw,nyxo->ohwi", self.patches, gradient, optimize=True)
        self.bias -= rate * gradient.sum(axis=(0, 1, 2))
        return below


def logits(layers: list[Layer], images: Array) -> Array:
    for layer in layers:
        images = layer.forward(images)
    return images


def train(images: Array, labels: Array, shapes: list[tuple[int, ...]], rates: Array) -> list[Layer]:
    """`shapes` are the layers' weights, and `rates` has one for each epoch."""
    rng = np.random.default_rng(0)
    layers = [
        Layer(rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:])), np.zeros(shape[0]), shape is not shapes[-1])
        for shape in shapes
    ]
    truths = np.eye(shapes[-1][0])[labels]
    for rate in rates:
        for batch in np.array_split(rng.permutation(len(images)), len(images) // 16):
            scores = logits(layers, images[batch])
            odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
            gradient = (odds / odds.sum(axis=-1, keepdims=True) - truths[batch, None, None]) / len(batch)
            for layer in reversed(layers):
                gradient = layer.descend(gradient, rate)
    return layers


class ModelFile:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.tensors: list[int] = []
        self.codes: list[int] = []
        self.operators: list[int] = []
        self.buffers = [self.table("Buffer")]

    def table(self, kind: str, **fields: object) -> int:
        """Lists are of tables, and arrays of numbers."""
        stored = {field: self._stored(value) for field, value in fields.items()}
        getattr(tflite, f"{kind}Start")(self.builder)
        for field, value in stored.items():
            getattr(tflite, f"{kind}Add{field}")(self.builder, value)
        return self.builder.EndObject()

    def _stored(self, value: object) -> object:
        if isinstance(value, list):
            self.builder.StartVector(4, len(value), 4)
            for table in reversed(value):
                self.builder.PrependUOffsetTRelative(table)
            return self.builder.EndVector()
        if isinstance(value, str):
            return self.builder.CreateString(value)
        return self.builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

    def tensor(
        self, name: str, shape: tuple[int, ...], scale: Array, zero_point: int, data: Array | None = None
    ) -> int:
        scales = np.atleast_1d(np.float32(scale))
        quantization = self.table("QuantizationParameters", Scale=scales, ZeroPoint=np.full(len(scales), zero_point))
        if data is not None:
            self.buffers.append(self.table("Buffer", Data=data.ravel().view(np.uint8)))
        kind = getattr(tflite.TensorType, "INT8" if data is None else data.dtype.name.upper())
        buffer = 0 if data is None else len(self.buffers) - 1
        self.tensors.append(
            self.table("Tensor", Name=name, Shape=np.int32(shape), Type=kind, Buffer=buffer, Quantization=quantization)
        )
        return len(self.tensors) - 1

    def floats(self, name: str, shape: tuple[int, ...], data: Array | None = None) -> int:
        if data is not None:
            self.buffers.append(self.table("Buffer", Data=np.float32(data).ravel().view(np.uint8)))
        buffer = 0 if data is None else len(self.buffers) - 1
        self.tensors.append(self.table("Tensor", Name=name, Shape=np.int32(shape), Buffer=buffer))
        return len(self.tensors) - 1

    def layer(self, layer: Layer, inputs: list[int], output: int) -> None:
        if layer.relu:
            options = {"Padding": tflite.Padding.VALID, "FusedActivationFunction": tflite.ActivationFunctionType.RELU}
            self.operator("CONV_2D", inputs, output, "Conv2DOptions", StrideH=1, StrideW=1, **options)
        else:
            self.operator("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions")

    def operator(self, name: str, inputs: list[int], output: int, options: str, **values: object) -> None:
        code = getattr(tflite.BuiltinOperator, name)
        self.codes.append(self.table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=code))
        operands = {"OpcodeIndex": len(self.operators), "Inputs": np.int32(inputs), "Outputs": np.int32([output])}
        kind, table = getattr(tflite.BuiltinOptions, options), self.table(options, **values)
        self.operators.append(self.table("Operator", BuiltinOptionsType=kind, BuiltinOptions=table, **operands))

    def finish(self) -> bytes:
        ends = {"Inputs": np.int32([0]), "Outputs": np.int32([len(self.tensors) - 1])}
        graph = self.table("SubGraph", Tensors=self.tensors, Operators=self.operators, **ends)
        model = self.table("Model", Version=3, OperatorCodes=self.codes, Subgraphs=[graph], Buffers=self.buffers)
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())


def quantize(layers: list[Layer], images: Array, names: list[str]) -> bytes:
    """Each activation gets the range that it takes on `images`, which go from 0 to 1. Each also has a name."""
    logits(layers, images)
    file, scale = ModelFile(), np.float32(1 / 255)
    data = file.tensor(names[0], (1, *images.shape[1:]), scale, -128)
    for layer, name in zip(layers, names[1:-1], strict=True):
        scales = np.abs(layer.weights).max(axis=(1, 2, 3)) / 127
        weights = np.round(layer.weights / scales[:, None, None, None]).astype(np.int8)
        shape = layer.result.shape[1:] if layer.relu else (len(weights),)
        weights = weights if layer.relu else weights.reshape(len(weights), -1)
        bias = np.round(layer.bias / (scale * scales)).astype(np.int32)
        inputs = [data, file.tensor(f"{name}/weights", weights.shape, scales, 0, weights)]
        inputs.append(file.tensor(f"{name}/bias", bias.shape, scale * scales, 0, bias))
        scale = np.float32(np.ptp(layer.result) / 255)
        data = file.tensor(name, (1, *shape), scale, round(-128 - layer.result.min() / scale))
        file.layer(layer, inputs, data)
    scores = file.tensor(names[-1], (1, *shape), np.float32(1 / 256), -128)
    file.operator("SOFTMAX", [data], scores, "SoftmaxOptions", Beta=1)
    return file.finish()


def in_float(layers: list[Layer], images: Array, names: list[str]) -> bytes:
    logits(layers, images[:1])
    file = ModelFile()
    data = file.floats(names[0], (1, *images.shape[1:]))
    for layer, name in zip(layers, names[1:-1], strict=True):
        weights = layer.weights if layer.relu else layer.weights.reshape(len(layer.weights), -1)
        constants = {f"{name}/weights": weights, f"{name}/bias": layer.bias}
        inputs = [data, *(file.floats(key, values.shape, values) for key, values in constants.items())]
        data = file.floats(name, shape := layer.result.shape if layer.relu else (1, len(weights)))
        file.layer(layer, inputs, data)
    file.operator("SOFTMAX", [data], file.floats(names[-1], shape), "SoftmaxOptions", Beta=1)
    return file.finish()


def main() -> None:
    digits = load_digits()
    images, held_out, labels, answers = train_test_split(digits.images[..., None] / 16, digits.target, random_state=0)
    layers = train(images, labels, [(16, 3, 3, 1), (24, 3, 3, 16), (10, 4, 4, 24)], np.linspace(0.1, 0.005, 40))
    names = ["image", "edges", "strokes", "logits", "digit"]
    (HERE / "digits.tflite").write_bytes(quantize(layers, images, names))
    (HERE / "float.tflite").write_bytes(in_float(layers, images, names))
    rows, header = np.c_[answers, held_out.reshape(-1, 64)], ",".join(["label", *(f"pixel{n}" for n in range(64))])
    np.savetxt(HERE / "samples.csv", rows, "%g", ",", header=header, comments="")
    samples = np.round(held_out[:, None] * 255 - 128).astype(np.int8)
    np.save(HERE / "seven.npy", samples[answers == 7][0])
    with tvmicro.connect(tvmicro.build(tvmicro.load(HERE / "digits.tflite"), board="host")) as session:
        guesses = [session.run(sample)[0].argmax() for sample in samples]
    print(f"int8 accuracy on {len(answers)} held-out digits: {np.mean(guesses == answers):.1%}")


if __name__ == "__main__":
    main()
