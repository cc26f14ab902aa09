"""Seeded mutations of valid models, for both frontends: `python -m tests.frontends.fuzz 10000`.

A mutant is refused with one of our errors, or it loads, and then its C runs clean under AddressSanitizer.
"""

import functools
import math
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from tests.frontends import (  # noqa: F401
    tflite_arithmetic_cases,
    tflite_control_cases,
    tflite_layer_cases,
    tflite_movement_cases,
    tflite_signal_cases,
)
from tests.frontends.host import run_compiled
from tests.frontends.onnx import node_cases, test_control
from tests.frontends.onnx.models import Net
from tests.frontends.onnx.test_quantized import network
from tests.frontends.tflite_cases import CASES
from tvmicro import frontends
from tvmicro.errors import UsageError
from tvmicro.graph import limits
from tvmicro.graph.nesting import all_nodes
from tvmicro.reference import Interpreter

INTEGERS = [0, 1, -1, 2, 3, 4, 5, 7, 9, 17, 127, -128, 255, 1000, 32767, 65536, 2**24, 2**31 - 1, -(2**31)]
FLOATS = [0.0, -1.0, 1e-45, 1e-20, 1e-6, 0.3, 300.0, 1e20, 3e38, math.inf, math.nan]
LOAD_SECONDS = 5  # of this process's own time, so that a busy machine does not matter
MOST_TRIPS = 200
MOST_WORK = 2_000_000  # elements and multiplications of a survivor that is run


def pick(random, options):
    return options[random.integers(len(options))]


def changed(random, value):
    if isinstance(value, bool | np.bool):
        return not value
    if isinstance(value, float | np.floating):
        return pick(random, FLOATS)
    if isinstance(value, int | np.integer):
        return pick(random, [pick(random, INTEGERS), int(value) + 1, int(value) - 1])
    return pick(random, [value[:0], value * 2, value[:-1]])


def edit_list(random, items, is_scalar):
    """Changes, drops or repeats one item."""
    position, way = int(random.integers(len(items))), random.random()
    if is_scalar and way < 0.8:
        items[position] = changed(random, items[position])
    elif way < 0.9:
        del items[position]
    else:
        items.append(items[position])


def mutate_bytes(random, content):
    content, at = bytearray(content), int(random.integers(len(content)))
    way = random.integers(8)
    if way == 0:
        del content[at:]
    elif way == 1:
        content[at:at] = random.bytes(random.integers(1, 9))
    elif way < 5:
        content[at] ^= 1 << random.integers(8)
    else:
        content[at & ~3 : (at & ~3) + 4] = np.int32(pick(random, INTEGERS)).tobytes()
    return bytes(content)


def _tflite_fields(table):
    for name, value in vars(table).items():
        children = [item for item in (value if isinstance(value, list) else [value]) if hasattr(item, "Pack")]
        for child in children:
            yield from _tflite_fields(child)
        if value is not None and not hasattr(value, "Pack") and name not in ("name", "offset", "size", "version"):
            yield from [(table, name)] * (4 if isinstance(value, np.ndarray) else 1)


def mutate_tflite(random, content):
    """Changes one field, and leaves the flatbuffer itself sound."""
    model = schema.ModelT.InitFromPackedBuf(content)
    table, name = pick(random, list(_tflite_fields(model)))
    value = getattr(table, name)
    if isinstance(value, np.ndarray):
        words = value.view(np.int32) if name == "data" and value.size % 4 == 0 else value
        edit_list(random, items := words.tolist() or [1], True)
        setattr(table, name, np.array(items).astype(words.dtype).view(value.dtype))
    elif isinstance(value, list):
        edit_list(random, value, False)
    else:
        setattr(table, name, changed(random, value))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _onnx_fields(message):
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _onnx_fields(child)
        if (field.is_repeated or not field.message_type) and field.name not in ("name", "producer_name"):
            yield message, field


def mutate_onnx(random, content):
    model = onnx.ModelProto.FromString(content)
    message, field = pick(random, list(_onnx_fields(model)))
    value = getattr(message, field.name)
    if field.is_repeated:
        edit_list(random, value, not field.message_type)
    elif field.name == "raw_data":
        items = onnx.numpy_helper.to_array(message).flatten()
        items[random.integers(items.size)] = np.array(changed(random, items[0])).astype(items.dtype)
        message.raw_data = items.tobytes()
    else:
        setattr(message, field.name, changed(random, value))
    return model.SerializeToString()


@functools.cache
def onnx_originals():
    groups = [[node_cases.prepared(case)[0] for case in group] for group in node_cases.cases().values()]
    nested = [(net := Net()).model(*np.atleast_1d(build(net))) for build in test_control.NESTED]
    return groups + [[network()[1]], nested] * 20


def mutant(seed):
    """The suffix and the bytes. Even seeds give TFLite, and odd ones ONNX."""
    random = np.random.default_rng(seed)
    if seed % 2:
        suffix, mutate, content = ".onnx", mutate_onnx, pick(random, pick(random, onnx_originals())).SerializeToString()
    else:
        cases = [case for case in CASES if seed % 10 or case.operator in ("WHILE", "IF")]
        suffix, mutate, content = ".tflite", mutate_tflite, pick(random, cases).draw(seed)[0]
    if random.random() < 0.3:
        return suffix, mutate_bytes(random, content)
    for _ in range(pick(random, [1, 1, 2, 3])):
        try:
            with np.errstate(all="ignore"):
                content = mutate(random, content)
        except (TypeError, ValueError, LookupError, OverflowError):  # the format cannot hold that value there
            return suffix, mutate_bytes(random, content)
    return suffix, content


class Hang(BaseException):
    """No Exception, so that the code under test cannot turn it into a refusal."""


@contextmanager
def time_limit(seconds):
    def stop(*_):
        raise Hang(f"still running after {seconds} s")

    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def load(seed, folder):
    """The mutant's graph, or None if it is refused."""
    suffix, content = mutant(seed)
    path = folder / f"mutant{suffix}"
    path.write_bytes(content)
    try:
        with time_limit(LOAD_SECONDS), warnings.catch_warnings(action="error"):
            return frontends.load(path)
    except UsageError:
        return None


def work(graph):
    nodes = [node for node, _ in all_nodes(graph)]
    tensors = [*graph.inputs, *(tensor for node in nodes for tensor in node.inputs + node.outputs)]
    taps = [node.output.size * math.prod(node.op.window.size) for node in nodes if hasattr(node.op, "window")]
    return sum(tensor.size for tensor in tensors) + sum(node.op.macs(node) for node in graph.nodes) + sum(taps)


def any_inputs(graph, seed):
    """Every bit is random, so floats may be NaN and indices far outside."""
    random = np.random.default_rng(seed)
    arrays = [np.frombuffer(random.bytes(t.nbytes), t.dtype).reshape(t.shape) for t in graph.inputs]
    return [array.view(np.uint8) > 127 if array.dtype == bool else array for array in arrays]


def ends(graph, inputs):
    """Runs the reference. The C of a loop that goes on and on would do so too."""
    try:
        with mock.patch.object(limits, "TRIPS", MOST_TRIPS):
            Interpreter(graph).run(*inputs)
    except UsageError as error:
        if "is still running" not in str(error):
            raise
        return False
    return True


def run_survivors(survivors):
    """Of (seed, graph) pairs, yields the failures. A batch that fails is halved until the culprits stand alone."""
    try:
        jobs = [(graph, [any_inputs(graph, seed)]) for seed, graph in survivors]
        with time_limit(LOAD_SECONDS * len(jobs)):
            if ending := [(graph, runs) for graph, runs in jobs if ends(graph, *runs)]:
                run_compiled(ending, "address")
        return
    except (Exception, Hang):
        failure = traceback.format_exc()
    if len(survivors) == 1:
        yield f"seed {survivors[0][0]}: {failure}"
    else:
        yield from run_survivors(survivors[::2])
        yield from run_survivors(survivors[1::2])


def fuzz(seeds, counts):
    """Yields each failure, and counts what became of the mutants."""
    survivors = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            try:
                graph = load(seed, Path(folder))
            except (Exception, Hang):
                yield f"seed {seed}: {traceback.format_exc()}"
                continue
            fate = "refused" if graph is None else "too large to run" if work(graph) > MOST_WORK else "run"
            counts[fate] += 1
            survivors += [(seed, graph)] * (fate == "run")
    for start in range(0, len(survivors), 32):
        yield from run_survivors(survivors[start : start + 32])


if __name__ == "__main__":
    counts = Counter(failed=0)
    for failure in fuzz(range(*map(int, sys.argv[1:])), counts):
        counts["failed"] += 1
        print(failure, flush=True)
    print(dict(counts))
    sys.exit(bool(counts["failed"]))
