import numpy as np
import pytest

import tvmicro
from tests.tuning.helpers import trials
from tvmicro import te
from tvmicro.errors import UsageError
from tvmicro.graph import Graph, Node, Tensor, ops
from tvmicro.tuning.functions import FunctionTask


def matmul(depth=24, unrolled=("", "j.inner", "nowhere")):
    a, b, k = te.placeholder((8, depth), "int16"), te.placeholder((depth, 12), "int16"), te.reduce_axis(depth, "k")
    c = te.compute((8, 12), lambda i, j: te.sum(te.cast(a[i, k], "int32") * b[k, j], axis=[k]))
    steps = te.Split("j", te.Choice("Tile", [1, 4])), te.Reorder("k j.inner"), te.Unroll(te.Choice("unroll", unrolled))
    return [a, b, c.scheduled(*steps)]


def test_choices_are_tuned_and_replayed(tmp_path, caplog):
    path, definition = tmp_path / "records.jsonl", matmul()
    result = tvmicro.tune({"product": definition}, "qemu_m4", records=path)
    best = result.functions["product"]
    assert (result.search.flashes, result.search.outcomes) == (1, {"ok": 4, "build_error": 2})
    assert all("nowhere" in record["cause"] for record in trials(path) if record["outcome"] != "ok")
    assert best.config == {"Tile": 4, "unroll": "j.inner"} and best.measured < best.untuned

    firmware = tvmicro.build({"product": matmul()}, "qemu_m4", records=path)
    assert firmware.path == tvmicro.build({"product": best.definition}, "qemu_m4").path
    assert not caplog.text
    tvmicro.build({"product": matmul(depth=8)}, "qemu_m4", records=path)
    assert "skipped 6 records of other functions" in caplog.text


def test_a_bound_choice_stays_and_given_inputs_are_used():
    functions = {"product": te.bind(matmul(unrolled=("", "j.inner")), {"Tile": 4})}
    inputs = [np.ones((8, 24), np.int16), np.ones((24, 12), np.int16)]
    result = tvmicro.tune(functions, "host", inputs={"product": inputs})
    assert result.search.outcomes == {"ok": 2} and list(result.functions["product"].config) == ["unroll"]
    with pytest.raises(te.DefinitionError, match="the inputs are"):
        tvmicro.tune(functions, "host", inputs={"product": inputs[:1]})


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (matmul(), {}, "dict of functions"),
        ({"f": te.CFunction("void f(void) {}", [])}, {}, "written in C"),
        ({"f": matmul()}, {"optimize": "ram"}, "'optimize' is no setting"),
        ({"f": matmul()}, {"tuner": "xgb"}, "unknown tuner"),
        ({"f": matmul()}, {"trials": -1}, "whole number"),
        ({"f": matmul()}, {"inputs": {"g": []}}, "no function"),
    ],
)
def test_mistakes(source, settings, cause):
    with pytest.raises(UsageError, match=cause):
        tvmicro.tune(source, "host", **settings)


def test_a_custom_operator_is_tuned_within_its_model():
    def implementation(node, x):
        steps = te.Split("j", te.Choice("tile", [1, 8])), te.Unroll("j.inner")
        return te.compute(x.shape, lambda i, j: x[i, j] * 3).scheduled(*steps)

    tvmicro.register_operator("Triple", implementation=implementation, reference=lambda node, x: x * 3)
    x, y = (Tensor(name, (1, 64), np.dtype(np.float32)) for name in "xy")
    graph = Graph("custom", (x,), (y,), (Node(ops.Custom("Triple"), (x,), (y,)),))
    result = tvmicro.tune(graph, "qemu_m4")
    assert result.search.outcomes == {"ok": 2} and result.rejected is None


def test_functions_keep_the_names_that_released_records_have():
    data, weights = te.placeholder((1, 4, 8, 8), name="data"), te.placeholder((8, 4, 3, 3), name="weights_of_the_layer")
    assert FunctionTask("f", [data, weights, te.nn.conv2d(data, weights, padding=1)]).name == "f_555369e5"
