"""Tunes ResNet-18 or VGG-16, with random weights, on a GPU board, and times it beside another runtime.

    python benchmarks/gpus.py opencl|cuda resnet18|vgg16 RECORDS [TRIALS]

Tuning is killed halfway and resumed, and the model is then built again from the records alone. OpenCL is meant to be
PoCL, which gets one thread, as onnxruntime does. CUDA stands beside PyTorch's cuDNN in float32, replayed as a graph.
Times include copying the image in and the scores out. The rivals take turns, so that they meet the same load.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from resnet18 import SHAPE, as_onnx, resnet18

import tvmicro
from tvmicro.deploy import ModelSession
from tvmicro.graph import Array, Builder, Graph, ops

TURNS = 30
Run = Callable[[], object]


def vgg16(rng: np.random.Generator) -> Graph:
    def weights(*shape: int) -> Array:
        return rng.standard_normal(shape, np.float32) * np.float32((2 / np.prod(shape[1:])) ** 0.5)

    net = Builder("vgg16")
    x = net.input(SHAPE)
    for channels, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(layers):
            x = net.conv(
                x, weights(channels, 3, 3, x.shape[3]), rng.normal(0, 0.1, channels), padding=1, activation="relu"
            )
        x = net.max_pool(x, 2)
    x = net.reshape(x, (1, x.size))
    for units, activation in ((4096, "relu"), (4096, "relu"), (1000, None)):
        x = net.dense(x, weights(units, x.size), rng.normal(0, 0.1, units), activation=activation)
    return net.build(x)


def cudnn(graph: Graph, image: Array) -> tuple[str, Run]:
    torch = importlib.import_module("torch")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    layers, picture = torch.nn.functional, torch.from_numpy(image).pin_memory()
    constants = {t: torch.tensor(t.value).cuda() for node in graph.nodes for t in node.inputs if t.is_constant}
    values = {t: v.permute(0, 3, 1, 2).contiguous() if v.ndim == 4 else v for t, v in constants.items()}
    values[graph.inputs[0]] = picture.cuda()

    def forward() -> None:
        for node in graph.nodes:
            x, *others = (values[tensor] for tensor in node.inputs)
            match node.op:
                case ops.Conv(window=window):
                    x = layers.conv2d(x, *others, window.stride, window.before)
                case ops.Pool(window=window):
                    x = layers.max_pool2d(x, window.size, window.stride, window.before)
                case ops.Dense():
                    x = layers.linear(x, *others)
                case ops.Binary():
                    x = x + others[0]
                case ops.Reduce():
                    x = x.mean((2, 3), keepdim=True)
                case _:
                    x = x.permute(0, 2, 3, 1).flatten(1)
            values[node.output] = x.relu_() if getattr(node.op, "clamp", ops.Clamp()).low == 0 else x

    forward()
    with torch.cuda.graph(replay := torch.cuda.CUDAGraph()):
        forward()

    def run() -> object:
        values[graph.inputs[0]].copy_(picture, non_blocking=True)
        replay.replay()
        return values[graph.outputs[0]].cpu()

    return f"PyTorch {torch.__version__}", run


def tune_with_a_break(graph: Graph, board: str, records: Path, trials: int) -> None:
    def recorded() -> int:
        return records.read_text().count("\n") if records.exists() else 0

    started = time.monotonic()
    if recorded() < trials // 2:
        settings = {"records": records, "trials": trials}
        tuner = multiprocessing.get_context("fork").Process(target=tvmicro.tune, args=(graph, board), kwargs=settings)
        tuner.start()
        while tuner.is_alive() and recorded() < trials // 2:
            tuner.join(0.5)
        tuner.kill()
        tuner.join()
        print(f"Killed after {recorded()} trials.", flush=True)
    search = tvmicro.tune(graph, board, records=records, trials=trials).search
    print(
        f"Resumed {search.resumed} trials, and added {search.outcomes}, in {time.monotonic() - started:.0f} s in all."
    )


def runner(session: ModelSession, image: Array) -> Callable[[], float]:
    """Gives the time by the device's events."""
    arena, plan = session.zeros(session.program.arena, np.uint8), session.program.plan
    arena.write(image.reshape(-1).view(np.uint8), plan.memory.offset(plan.graph.inputs[0]))
    return lambda: session.function("run", timeout=60)(arena).time


def main(board: str, network: str, records: Path, trials: int) -> None:
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
    rng = np.random.default_rng(0)
    graph, image = {"resnet18": resnet18, "vgg16": vgg16}[network](rng), rng.standard_normal(SHAPE, np.float32)
    if trials:
        tune_with_a_break(graph, board, records, trials)

    options, planar = onnxruntime.SessionOptions(), image.transpose(0, 3, 1, 2).copy()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    oracle = onnxruntime.InferenceSession(as_onnx(graph), options, providers=["CPUExecutionProvider"])
    peer: tuple[str, Run] = f"onnxruntime {onnxruntime.__version__}", lambda: oracle.run(None, {"image": planar})
    with tvmicro.connect(tvmicro.build(graph, board, records=records)) as tuned:
        (got,), (wanted,) = tuned.run(image), oracle.run(None, {"image": planar})
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-4)
        families = Counter(step.kernel.family for step in tuned.program.plan.steps if step.kernel)
        print(f"Replayed {dict(families)}. The output is within {np.abs(got - wanted).max():.1e} of onnxruntime's.\n")
        ours = runner(tuned, image)
        runs = dict([cudnn(graph, planar) if board == "cuda" else peer, ("tvmicro, with the call over RPC", ours)])
        times: dict[str, list[float]] = {name: [] for name in (*runs, "tvmicro, by the device's events")}
        for _ in range(TURNS):
            for name, run in runs.items():
                start, result = time.perf_counter(), run()
                times[name].append(time.perf_counter() - start)
            assert isinstance(result, float)
            times["tvmicro, by the device's events"].append(result)
    print("| | fastest | median | fastest, to the first row's |\n|---|--:|--:|--:|")
    for name, seconds in times.items():
        ratio = min(seconds) / min(next(iter(times.values())))
        print(f"| {name} | {min(seconds) * 1e3:.2f} ms | {statistics.median(seconds) * 1e3:.2f} ms | {ratio:.2f}× |")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]) if sys.argv[4:] else 100)
