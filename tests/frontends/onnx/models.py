"""Small ONNX models for tests, and what tvmicro and onnxruntime make of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tvmicro import frontends, reference

IR_VERSION = 10


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. Arrays among its inputs become initialisers."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.inputs, self.nodes, self.initializers, self.feeds = [], [], [], {}

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.normal(0, scale, shape), np.float32)

    def input(self, *shape, value=None, declared=None):
        name, value = f"x{len(self.inputs)}", self.normal(*shape) if value is None else value
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, declared or value.shape))
        self.feeds[name] = value
        return name

    def name_of(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, domain=None, **attributes):
            names = [f"{operator.lower()}{len(self.nodes)}_{index}" for index in range(outputs)]
            inputs = [self.name_of(value) for value in inputs]
            self.nodes.append(helper.make_node(operator, inputs, names, domain=domain, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def model(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def load(model, folder, input_shapes=None):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return frontends.load(path, input_shapes)


def oracle(model):
    """Without its optimiser, onnxruntime computes each node as the file has it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_close(found, expected, atol=0.0):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        peak = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=atol + 1e-4 * peak)


def check(net, outputs, folder, atol=0.0):
    """Returns the graph, once it has given onnxruntime's outputs."""
    model = net.model(*([outputs] if isinstance(outputs, str) else outputs))
    graph = load(model, folder)
    assert_close(reference.Interpreter(graph).run(*net.feeds.values()), oracle(model).run(None, net.feeds), atol)
    return graph


def kinds(graph):
    """The operators that cost something."""
    return [node.op.name for node in graph.nodes if node.op.name != "reshape"]
