"""Networks with random weights, and a way to run generated C on the host."""

import io
import subprocess
from dataclasses import replace

import numpy as np

from tests.kernels.cases import pick
from tests.kernels.harness import SANITIZED, STRICT
from tvmicro import reference
from tvmicro.deploy.samples import random_samples
from tvmicro.graph import Builder, State, ops

RELU = {"activation": "relu", "scale": 0.02, "zero_point": -128}
LINEAR = {"scale": 0.03, "zero_point": 5}


class Network(Builder):
    """Weights are scaled so that activations neither die nor saturate, but for a share of `dead` filters."""

    def __init__(self, seed=0, dead=0.0, name="network"):
        super().__init__(name)
        self.rng, self.dead = np.random.default_rng(seed), dead

    def image(self, *shape):
        return self.input(shape, np.int8, scale=0.02, zero_point=-3)

    def parameters(self, shape, axis):
        alive = self.rng.random(shape[axis]) >= self.dead
        weights = np.moveaxis(np.moveaxis(self.rng.normal(size=shape), axis, -1) * alive, -1, axis)
        return weights / np.sqrt(weights.size / shape[axis]), self.rng.normal(size=shape[axis]) * 0.4

    def convolve(self, data, channels, size=(3, 3), output=RELU, **options):
        return self.conv(data, *self.parameters((channels, *size, data.shape[3]), 0), **output, **options)

    def filter(self, data, size=(3, 3), **options):
        return self.depthwise(data, *self.parameters((1, *size, data.shape[3]), 3), **RELU, **options)

    def classify(self, data, classes=5):
        return self.dense(data, *self.parameters((classes, data.size // data.shape[0]), 0), **LINEAR)


def residual_network(size=16, channels=8, blocks=2):
    net = Network()
    data = net.convolve(net.image(1, size, size, 3), channels)
    for _ in range(blocks):
        data = net.add(data, net.convolve(net.filter(data), channels, (1, 1), LINEAR), **RELU)
    return net.build(net.classify(net.mean(data)))


def _random_layer(net, tensors):
    rng = net.rng
    data = pick(rng, tensors[-3:])
    batch, height, width, channels = data.shape
    size = tuple(min(pick(rng, [1, 2, 3, 3, 3]), 3 if side > 1 else 1) for side in (height, width))
    window = {"stride": pick(rng, [1, 1, 1, 2]), "dilation": pick(rng, [1, 1, 1, 2])}
    others = [tensor for tensor in tensors if tensor.shape == data.shape]
    match pick(
        rng,
        [
            "conv",
            "conv",
            "conv",
            "depthwise",
            "depthwise",
            "add",
            "add",
            "add",
            "pool",
            "pad",
            "concat",
            "slice",
            "flat",
            "relu",
        ],
    ):
        case "conv":
            return net.convolve(data, pick(rng, [channels, 3, 4, 8, 12]), size, pick(rng, [RELU, LINEAR]), **window)
        case "depthwise":
            return net.filter(data, size, **window)
        case "add":
            return net.add(data, pick(rng, others), **pick(rng, [RELU, LINEAR]))
        case "pool":
            return pick(rng, [net.max_pool, net.average_pool])(data, size, stride=window["stride"], padding="same")
        case "pad":
            padding = ops.Pad((0, 1, 1, 0), (0, 1, 2, 0), pick(rng, [data.zero_point, data.zero_point, 9]))
            return net.filter(net.apply(padding, data), padding="valid")
        case "concat":
            alike = [tensor for tensor in others if tensor.quantization == data.quantization]
            return net.concat([data, pick(rng, alike)], pick(rng, [1, 1, 3]) if data.size < 2000 else 0)
        case "slice":
            shape = (batch, height - height // 3, width, channels)
            return net.apply(ops.Slice((0, height // 3, 0, 0), (1, 1, 1, 1)), data, shape=shape)
        case "flat":
            return net.reshape(data, pick(rng, [(batch, -1, 1, channels), (batch, 1, -1, channels)]))
        case _:
            return net.relu(data)


def random_network(seed):
    """With branches, views, dead channels, and at times several inputs, several outputs or state."""
    net = Network(seed, dead=0.4 * (seed % 2))
    shape = (pick(net.rng, [1, 1, 1, 2]), *net.rng.integers(5, 15, 2).tolist(), pick(net.rng, [1, 3, 4, 8]))
    inputs = [net.image(*shape) for _ in range(pick(net.rng, [1, 1, 2]))]
    tensors = list(inputs)
    for _ in range(net.rng.integers(6, 16)):
        tensors.append(_random_layer(net, tensors))
    outputs = dict.fromkeys([net.classify(tensors[-1]), *(pick(net.rng, tensors[2:]) for _ in range(seed % 3))])
    if len(inputs) == 1 or seed % 4 < 2:
        return net.build(*outputs)
    following = net.add(*inputs, scale=0.02, zero_point=-3)
    graph = net.build(*outputs, following)
    state = State(inputs[1], following, np.arange(following.size).astype(np.int8).reshape(shape))
    return replace(graph, inputs=graph.inputs[:1], outputs=graph.outputs[:-1], states=(state,))


MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
int main(void) {
    static uint8_t arena[MODEL_ARENA_SIZE] MODEL_ARENA_ATTRIBUTES;
    memset(arena, 0xA5, sizeof arena);
    model_init(arena);
    while (%s) {
        model_run(arena);
        %s
    }
}
"""


def run_on_the_host(program, samples, folder, flags=SANITIZED, compiler="cc", emulator=()):
    """Through the C interface alone. Gives each run's outputs."""
    model = program.model
    reads = " && ".join(
        f"fread(model_input{i}(arena), MODEL_INPUT{i}_BYTES, 1, stdin)" for i in range(len(model.inputs))
    )
    writes = " ".join(
        f"fwrite(model_output{i}(arena), MODEL_OUTPUT{i}_BYTES, 1, stdout);" for i in range(len(model.outputs))
    )
    program.write(folder)
    (folder / "main.c").write_text(MAIN % (reads, writes))
    subprocess.run([compiler, *STRICT, *flags, *folder.glob("*.c"), "-lm", "-o", folder / "run"], check=True)
    given = b"".join(values.tobytes() for sample in samples for values in sample)
    written = io.BytesIO(subprocess.check_output([*emulator, folder / "run"], input=given, cwd=folder, timeout=60))
    return [[np.frombuffer(written.read(t.nbytes), t.dtype).reshape(t.shape) for t in model.outputs] for _ in samples]


def assert_runs_like_the_reference(program, folder, flags=SANITIZED, compiler="cc", emulator=(), runs=3):
    samples, interpreter = random_samples(program.model, runs), reference.Interpreter(program.model)
    for sample, found in zip(
        samples, run_on_the_host(program, samples, folder, flags, compiler, emulator), strict=True
    ):
        assert [values.tobytes() for values in found] == [values.tobytes() for values in interpreter.run(*sample)]
