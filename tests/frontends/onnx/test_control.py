"""If, Loop and Scan, in the reference and in C, against onnxruntime."""

import numpy as np
import pytest
from onnx.parser import parse_graph

from tests.frontends.host import run_compiled
from tests.frontends.onnx.models import Net, assert_close, check, load, oracle
from tvmicro.errors import UnsupportedError
from tvmicro.graph import ops


def counting(net):
    x, weights, last = net.input(5, 1, 3), net.name_of(net.normal(3, 3)), net.name_of(np.int64(3))
    body = parse_graph(f"""
        body (int64 step, bool going, float[1,3] state) => (bool further, float[1,3] next, float[1,3] seen) {{
            row = Gather({x}, step)
            mixed = MatMul(state, {weights})
            next = Add(row, mixed)
            seen = Tanh(next)
            further = Less(step, {last})
        }}""")
    return net.Loop(np.int64(9), True, net.input(1, 3), body=body, outputs=2)


def halving(net, outputs=1):
    """Until the sum is small."""
    half, small = net.name_of(np.float32(0.5)), net.name_of(np.float32(0.01))
    scanned = ", float seen" if outputs > 1 else ""
    body = parse_graph(f"""
        body (int64 step, bool going, float[4] state) => (bool further, float[4] next{scanned}) {{
            next = Mul(state, {half})
            seen = ReduceL1<keepdims=0>(next)
            further = Less({small}, seen)
        }}""")
    return net.Loop(net.input(value=np.array(20)), True, net.input(4), body=body, outputs=outputs)


def scanning(net):
    weights = net.name_of(net.normal(3, 4))
    body = parse_graph(f"""
        body (float[2,4] state, float[2,3] a, float[4] b) => (float[2,4] next, float[2,4] seen, float[4] same) {{
            mixed = MatMul(a, {weights})
            total = Sum(mixed, state, b)
            next = Tanh(total)
            seen = Neg(next)
            same = Identity(b)
        }}""")
    ways = {"scan_input_axes": [1, 0], "scan_input_directions": [1, 0]}
    ways |= {"scan_output_axes": [1, 0], "scan_output_directions": [0, 1]}
    return net.Scan(
        net.input(2, 4), net.input(2, 5, 3), net.input(5, 4), body=body, num_scan_inputs=2, outputs=3, **ways
    )


def branching(net):
    x, weights = net.input(1, 2, 5, 5), net.name_of(net.normal(2, 2, 3, 3))
    then = parse_graph(f"then () => (float[1,2,5,5] a) {{ a = Conv<pads=[1,1,1,1]>({x}, {weights}) }}")
    otherwise = parse_graph(f"otherwise () => (float[1,2,5,5] b) {{ b = Transpose<perm=[0,1,3,2]>({x}) }}")
    flags = [net.input(value=np.array(value)) for value in (True, False)]
    return [net.If(flag, then_branch=then, else_branch=otherwise) for flag in flags]


def growing(net):
    x = net.input(2)
    body = parse_graph(f"g (int64 i, bool go, float[N] a) => (bool go, float[M] b) {{ b = Concat<axis=0>(a, {x}) }}")
    return net.Loop(np.int64(3), None, x, body=body)


NESTED = (counting, halving, scanning, branching)


def test_loops_and_branches_stay_what_they_are(tmp_path):
    jobs, expected = [], []
    for build in NESTED:
        outputs = np.atleast_1d(build(net := Net())).tolist()
        graph = check(net, outputs, tmp_path)
        assert any(isinstance(node.op, ops.Control) for node in graph.nodes)
        jobs.append((graph, [list(net.feeds.values())]))
        expected.append(oracle(net.model(*outputs)).run(None, net.feeds))
    for (found,), wanted in zip(run_compiled(jobs), expected, strict=True):
        assert_close(found, wanted)


def test_a_counted_loop_whose_tensor_grows_is_unrolled(tmp_path):
    net = Net()
    assert check(net, growing(net), tmp_path).outputs[0].shape == (8,)


def test_scan_outputs_of_an_unknown_length_are_refused(tmp_path):
    net = Net()
    with pytest.raises(UnsupportedError, match="scan outputs have a length that is zero or known only at run time"):
        load(net.model(*halving(net, outputs=2)), tmp_path)
