"""Uses the Python API and the commands as release 0.1.0 documents them. It runs beside the example model."""

import json
import subprocess
import sys

import numpy as np

import tvmicro
from tvmicro import boards, rpc, te
from tvmicro.errors import UsageError
from tvmicro.graph import Builder, constant, ops
from tvmicro.projects import open_project, write_project

model, seven = tvmicro.load("digits.tflite", input_shapes=None), np.load("seven.npy")
assert (model.inputs[0].shape, model.outputs[0].dtype) == ((1, 8, 8, 1), np.int8)

program = tvmicro.compile(model, "cortex-m4", name="digits", optimize="ram", ram=8192, weights_section=".weights")
program.write("model")
assert {"digits.h", "digits.c", "digits_constants.c", "digits.cmake"} <= set(program.files)
assert 0 < program.arena < program.ram <= 8192 and program.flash > 0
try:
    tvmicro.compile(model, ram=10)
    sys.exit("it cannot fit")
except UsageError as error:
    assert isinstance(error, tvmicro.Error)

host = boards.find_board("host").changed(ram="64M", cflags="-O1")
assert host.ram == 64 << 20 and "qemu_m4" in [board.name for board in boards.all_boards()]
firmware = tvmicro.build(model, board=host)
assert firmware.path.is_file() and firmware.board.name == "host" and firmware.program.arena
with tvmicro.connect(firmware) as session:
    (scores,) = session.run(seven)
    assert scores.tolist() == [[-128] * 7 + [127, -128, -128]]
    report, profile = session.check(), session.profile()
    assert report.passed and report.difference is None
    assert len(profile.layers) == len(profile.times) and profile.total > 0 and profile.stack > 0
    assert (profile.unit, profile.layers[0].operator) == ("seconds", "CONV_2D") and profile.layers[0].kernel

net = Builder("small")
x = net.conv(net.input((1, 4, 4, 1), name="image"), np.ones((2, 3, 3, 1)), padding="valid", activation="relu")
x = net.mul(net.mean(net.max_pool(x, 2)), constant("half", np.float32([0.5])))
graph = net.build(net.apply(ops.Unary("neg"), net.dense(x, np.ones((1, 2)), np.zeros(1))))
result = tvmicro.tune(graph, "host", records="small.jsonl", tuner="grid", trials=2, seed=1)
assert result.search.outcomes == {"ok": 2} and min(result.untuned, result.estimated, result.measured) > 0
with tvmicro.connect(tvmicro.build(graph, "host", records="small.jsonl")) as session:
    assert np.allclose(session.run(np.ones((4, 4), np.float32))[0], -9)

a, k = te.placeholder((2, 3), "int8", "a"), te.reduce_axis(3)
sums = [a, te.compute((2,), lambda i: te.sum(a[i, k].astype("int32"), axis=[k]), name="sums")]
poke = te.CFunction("void poke(int8_t *x, int32_t i) { x[i] = 0; }", [a, int])
values = np.int8([[1, 2, 3], [100, 100, 100]])
assert te.evaluate(sums, values)[0].tolist() == [6, 300] and te.lower("sums", sums).files
with tvmicro.connect(tvmicro.build({"sums": sums, "poke": poke}, board="host")) as session:
    given, found = session.array(values), session.zeros(2, "int32")
    assert session.function("poke", timeout=5)(given, 0).unit == session.unit
    timing = session.time_evaluator("sums", number=3, repeat=2, min_repeat_ms=0)(given, found)
    assert isinstance(timing, rpc.Timing) and len(timing.results) == 2 and found.numpy().tolist() == [5, 300]

changes = write_project(tvmicro.compile(model, board=host, name="digits"), host, "app", "standalone", sample=[seven])
assert "src/main.c" in changes.written and open_project("app").kind == "standalone"


def command(line):
    words = [sys.executable, "-m", "tvmicro", *line.split(), "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


SIZES = {"cpu", "macs", "arena", "stack", "ram", "flash", "estimated_cycles", "layers"}
LAYER = {"layers", "operator", "name", "shape", "kernel", "macs", "flash", "estimated_cycles"}
for line, keys in {
    "inspect digits.tflite --board host": SIZES | {"inputs", "outputs", "board", "fits", "misfit"},
    "compile digits.tflite -o c --name d --flash 1M": SIZES | {"name", "files", "records_used"},
    "run digits.tflite --board host --input seven.npy -o y.npz": {"board", "runs", "output0"},
    "check digits.tflite --board host": {"board", "passed", "runs", "difference", "layer", "layers"},
    "profile digits.tflite --board host": SIZES | {"board", "unit", "total", "stack_used"},
}.items():
    answer = command(line)
    assert keys <= set(answer) and all(set(layer) >= LAYER for layer in answer.get("layers", [])), line
assert np.array_equal(np.load("y.npz")["output0"], scores)
