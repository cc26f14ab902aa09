"""Seeded mutations of valid models, for both frontends: `python -m tests.frontends.fuzz 10000`.

A mutant is refused with one of our errors, or it loads, and then its C runs clean under AddressSanitizer. Some are also
compiled for some core, perhaps for a stream or in slices, which may be refused as well.
"""

import functools
import math
import tempfile
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import tvmicro
from tests.codegen.random_models import Blocks
from tests.frontends import (  # noqa: F401
    tflite_arithmetic_cases,
    tflite_control_cases,
    tflite_layer_cases,
    tflite_movement_cases,
    tflite_signal_cases,
)
from tests.frontends.host import run_compiled
from tests.frontends.mutations import FLOATS, INTEGERS, Hang, changed, edit_list, main, mutate_bytes, pick, time_limit
from tests.frontends.onnx import node_cases, test_control
from tests.frontends.onnx.models import Net
from tests.frontends.onnx.test_quantized import network
from tests.frontends.tflite_cases import CASES
from tvmicro.errors import UsageError
from tvmicro.graph import limits
from tvmicro.graph.nesting import all_nodes
from tvmicro.reference import Interpreter

LOAD_SECONDS = 5
ONNX_SIGNALS = ["DFT", "STFT", "HannWindow", "MelWeightMatrix", "NonMaxSuppression", "TopK"]
BATCH = 32  # survivors in one C program
MOST_TRIPS = 200
MOST_WORK = 2_000_000  # elements and multiplications of a survivor that is run


def _tflite_fields(table):
    for name, value in vars(table).items():
        children = [item for item in (value if isinstance(value, list) else [value]) if hasattr(item, "Pack")]
        for child in children:
            yield from _tflite_fields(child)
        if value is not None and not hasattr(value, "Pack") and name not in ("name", "offset", "size", "version"):
            yield from [(table, name)] * (4 if isinstance(value, np.ndarray) else 1)


def _change_field(random, fields):
    table, name = pick(random, list(fields))
    value = getattr(table, name)
    if isinstance(value, np.ndarray):
        words = value.view(np.int32) if name == "data" and value.size % 4 == 0 else value
        edit_list(random, items := words.tolist() or [1], True)
        setattr(table, name, np.array(items).astype(words.dtype).view(value.dtype))
    elif isinstance(value, list):
        edit_list(random, value, False)
    else:
        setattr(table, name, changed(random, value))


def _change_any(random, model):
    _change_field(random, _tflite_fields(model))


def _change_setting(random, model):
    """In an operator's options, in a custom operator's map, or in a constant such as a count or a threshold."""
    subgraph = model.subgraphs[0]
    operator = pick(random, subgraph.operators)
    if operator.customOptions is None or random.random() < 0.2:
        buffers = [model.buffers[subgraph.tensors[index].buffer] for index in operator.inputs]
        tables = [table for table in (operator.builtinOptions, *buffers) if table]
        _change_field(random, (field for table in tables for field in _tflite_fields(table)))
        return
    settings = flexbuffers.Loads(operator.customOptions.tobytes())
    name = pick(random, sorted(settings))
    other = pick(random, [None, "1", [1], True, 2**63 - 1, *FLOATS, *INTEGERS])
    settings[name] = pick(random, [changed(random, settings[name])] * 2 + [other])
    operator.customOptions = np.frombuffer(flexbuffers.Dumps(settings), np.uint8)


def _rewire(random, model):
    """An operator calls another subgraph, perhaps its own, or a subgraph or an operator gets other tensors."""
    subgraph = pick(random, model.subgraphs)
    tables = [operator.builtinOptions for operator in subgraph.operators if operator.builtinOptions]
    calls = [(table, name) for table in tables for name in vars(table) if name.endswith("SubgraphIndex")]
    if calls and random.random() < 0.5:
        setattr(*pick(random, calls), int(random.integers(len(model.subgraphs))))
        return
    table, side = pick(random, [subgraph, pick(random, subgraph.operators)]), pick(random, ["inputs", "outputs"])
    indices = list(getattr(table, side))
    place = random.integers(len(indices))
    shape = list(subgraph.tensors[indices[place]].shape)
    indices[place] = pick(random, [n for n, tensor in enumerate(subgraph.tensors) if list(tensor.shape) == shape])
    setattr(table, side, indices)


def mutate_tflite(change, random, content):
    """Leaves the flatbuffer itself sound."""
    change(random, model := schema.ModelT.InitFromPackedBuf(content))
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
    groups = {name: [node_cases.prepared(case)[0] for case in group] for name, group in node_cases.cases().items()}
    nested = [(net := Net()).model(*np.atleast_1d(build(net))) for build in test_control.NESTED]
    return [*groups.values(), *[[network()[1]], nested, nested] * 20, *(groups[name] for name in ONNX_SIGNALS * 8)]


def _tflite_original(random, seed):
    """And a way to change it. Subgraphs, and the settings of signal operators, get most of the turns."""
    signals = [case for case in CASES if case.write.__module__ == tflite_signal_cases.__name__]
    control = [case for case in CASES if case.operator in ("WHILE", "IF", "CALL_ONCE")]
    cases, change = pick(
        random, [*[(CASES, _change_any)] * 3, *[(signals, _change_setting)] * 3, (control, None), ([], None)]
    )
    change = change or pick(random, [_change_any, _rewire, _rewire])
    if cases:
        return pick(random, cases).draw(seed)[0], change
    draft = Blocks(pick(random, ["int8", "float32"]), seed)
    block = pick(random, [draft.loop, draft.branch, draft.recurrence])
    return draft.finish(block(draft.source([1, 5, 2, 3]))), change


def mutant(seed):
    """The suffix and the bytes. Every third seed gives ONNX."""
    random = np.random.default_rng(seed)
    if seed % 3 == 0:
        suffix, mutate, content = ".onnx", mutate_onnx, pick(random, pick(random, onnx_originals())).SerializeToString()
    else:
        content, change = _tflite_original(random, seed)
        suffix, mutate = ".tflite", functools.partial(mutate_tflite, change)
    if random.random() < 0.15:
        return suffix, mutate_bytes(random, content)
    for _ in range(pick(random, [1, 1, 2, 3])):
        try:
            with np.errstate(all="ignore"):
                content = mutate(random, content)
        except (TypeError, ValueError, LookupError, OverflowError):  # the format cannot hold that value there
            return suffix, mutate_bytes(random, content)
    return suffix, content


def load(seed, folder):
    """The mutant's graph, or None if it is refused."""
    suffix, content = mutant(seed)
    path = folder / f"mutant{suffix}"
    path.write_bytes(content)
    try:
        with time_limit(LOAD_SECONDS), warnings.catch_warnings(action="error"):
            return tvmicro.load(path)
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


def compile_somehow(graph, seed):
    random = np.random.default_rng(seed)
    options = {"stream": pick(random, [None, 1, 2]), "slice": pick(random, [None, 50_000, 2_000])}
    cpu = pick(random, ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc-zve32x"])
    with time_limit(4 * LOAD_SECONDS), suppress(UsageError):
        assert tvmicro.compile(graph, cpu, **options).files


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
                counts[
                    fate := "refused" if graph is None else "too large to run" if work(graph) > MOST_WORK else "run"
                ] += 1
                if fate == "run":
                    survivors.append((seed, graph))
                if fate == "run" and seed % 4 == 3:
                    compile_somehow(graph, seed)
            except (Exception, Hang):
                yield f"seed {seed}: {traceback.format_exc()}"
            if survivors and (len(survivors) == BATCH or seed == seeds[-1]):
                yield from run_survivors(survivors)
                survivors = []


if __name__ == "__main__":
    main(fuzz)
