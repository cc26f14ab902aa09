"""Tunes a float32 ResNet-18 with random weights on `host`, and times it beside single-threaded onnxruntime.

    python benchmarks/resnet18.py RECORDS [TRIALS]

The three take turns, so that they meet the same load. Run it on an idle computer all the same.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import tvmicro
from tvmicro.deploy import ModelSession
from tvmicro.graph import Array, Builder, Graph, Tensor, ops

SHAPE, TURNS = (1, 224, 224, 3), 40


def resnet18(rng: np.random.Generator) -> Graph:
    net = Builder("resnet18")

    def conv(x: Tensor, channels: int, size: int, stride: int = 1, relu: bool = True) -> Tensor:
        weights = rng.normal(0, (size * size * x.shape[3]) ** -0.5, (channels, size, size, x.shape[3]))
        bias, activation = rng.normal(0, 0.1, channels), "relu" if relu else None
        return net.conv(x, weights, bias, stride=stride, padding=size // 2, activation=activation)

    x = net.max_pool(conv(net.input(SHAPE), 64, 7, 2), 3, stride=2, padding=1)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if channels == x.shape[3] else 2
        branch = conv(conv(x, channels, 3, stride), channels, 3, relu=False)
        x = net.add(branch, x if stride == 1 else conv(x, channels, 1, 2, relu=False), activation="relu")
    return net.build(net.dense(net.mean(x), rng.normal(0, 512**-0.5, (1000, 512)), np.zeros(1000)))


def as_onnx(graph: Graph) -> bytes:
    """In NCHW, which onnxruntime's fastest kernels start from."""
    nodes, constants, names = [], [], {graph.inputs[0]: "image"}
    for index, node in enumerate(graph.nodes):
        for tensor in (tensor for tensor in node.inputs if tensor.is_constant):
            names[tensor] = f"constant{len(constants)}"
            values = tensor.value.transpose(0, 3, 1, 2) if tensor.value.ndim == 4 else tensor.value
            constants.append(numpy_helper.from_array(values, names[tensor]))
        kind, attributes = {
            ops.Conv: ("Conv", {}),
            ops.Pool: ("MaxPool", {}),
            ops.Binary: ("Add", {}),
            ops.Reduce: ("GlobalAveragePool", {}),
            ops.Reshape: ("Flatten", {}),
            ops.Dense: ("Gemm", {"transB": 1}),
        }[type(node.op)]
        if kind == "Flatten":  # in the order of NHWC
            nodes.append(helper.make_node("Transpose", [names[node.inputs[0]]], [f"turned{index}"], perm=(0, 2, 3, 1)))
            names[node.inputs[0]] = f"turned{index}"
        if window := getattr(node.op, "window", None):
            attributes = {"kernel_shape": window.size, "strides": window.stride, "pads": window.before + window.after}
        nodes.append(helper.make_node(kind, [names[tensor] for tensor in node.inputs], [f"t{index}"], **attributes))
        if getattr(node.op, "clamp", ops.Clamp()).low == 0:
            nodes.append(helper.make_node("Relu", [f"t{index}"], [f"relu{index}"]))
        names[node.output] = nodes[-1].output[0]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, *SHAPE[1:3]))
    scores = helper.make_tensor_value_info(names[graph.outputs[0]], TensorProto.FLOAT, None)
    body = helper.make_graph(nodes, graph.name, [image], [scores], constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 13)], ir_version=8).SerializeToString()


def main(records: Path, trials: int) -> None:
    rng = np.random.default_rng(0)
    graph, image = resnet18(rng), rng.normal(size=SHAPE).astype(np.float32)
    started = time.monotonic()
    result = tvmicro.tune(graph, "host", records=records, trials=trials)
    search = result.search
    print(
        f"{search.outcomes} over {len(search.tasks)} tasks, {search.flashes} images, {time.monotonic() - started:.0f} s"
    )

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    peer, feed = onnxruntime.InferenceSession(as_onnx(graph), options), {"image": image.transpose(0, 3, 1, 2).copy()}

    def time_peer() -> float:
        start = time.perf_counter()
        peer.run(None, feed)
        return time.perf_counter() - start

    def timer(session: ModelSession) -> tuple[Array, Callable[[], float]]:
        arena = session.zeros(session.program.arena, np.uint8)
        return session.run(image)[0], lambda: session.function("run")(arena).time

    with (
        tvmicro.connect(tvmicro.build(graph, "host")) as untuned,
        tvmicro.connect(tvmicro.build(graph, "host", records=records)) as tuned,
    ):
        (before, time_untuned), (after, time_tuned) = timer(untuned), timer(tuned)
        np.testing.assert_allclose(after, before, rtol=1e-4, atol=2e-4)
        np.testing.assert_allclose(after, peer.run(None, feed)[0], rtol=1e-4, atol=2e-4)
        print(f"The tuned output is within {np.abs(after - before).max():.1e} of the untuned.\n")
        timers = {f"onnxruntime {onnxruntime.__version__}": time_peer, "untuned": time_untuned, "tuned": time_tuned}
        turns = [[measure() for measure in timers.values()] for _ in range(TURNS)]
    print("| | fastest | median | fastest, to onnxruntime's |\n|---|--:|--:|--:|")
    for name, times in zip(timers, np.transpose(turns) * 1e3, strict=True):
        ratio = min(times) / 1e3 / min(turn[0] for turn in turns)
        print(f"| {name} | {min(times):.1f} ms | {statistics.median(times):.1f} ms | {ratio:.2f}× |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 200)
