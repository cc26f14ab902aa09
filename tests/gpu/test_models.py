"""Whole models and functions on OpenCL: as users build, run and tune them, and when the device fails."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tvmicro
from tests.codegen.test_control import Programs
from tests.external.helpers import linux_place
from tests.kernels.harness import STRICT
from tests.projects.helpers import cli
from tvmicro import reference, rpc, te
from tvmicro.boards.access import Route
from tvmicro.boards.connection import examine
from tvmicro.boards.firmware import build_firmware
from tvmicro.errors import UnsupportedError
from tvmicro.graph import Builder, ops
from tvmicro.graph.nesting import all_nodes
from tvmicro.kernels.gpu.convolution import GpuConv
from tvmicro.machine.gpu import Item
from tvmicro.machine.ir import Opaque
from tvmicro.module import Function, Module
from tvmicro.projects import write_project

RNG = np.random.default_rng(0)
MAIN = r"""
#include <stdio.h>
#include "net.h"
static uint8_t arena[NET_ARENA_SIZE] NET_ARENA_ATTRIBUTES;
int main(void) {
    net_init(arena);
    if (!fread(net_input0(arena), NET_INPUT0_BYTES, 1, stdin)) return 1;
    net_run(arena);
    return !fwrite(net_output0(arena), NET_OUTPUT0_BYTES, 1, stdout);
}
"""


def weights(*shape):
    return RNG.normal(0, np.prod(shape[1:]) ** -0.5, shape)


def one_layer():
    net = Builder()
    return net.build(net.conv(net.input((1, 4, 8, 4)), weights(32, 1, 1, 4), weights(32)))


def test_the_files_build_into_a_users_program(pocl, tmp_path):
    net = Builder()
    x = net.input((1, 6, 6, 32))
    y = net.add(x, net.conv(x, weights(32, 3, 3, 32), weights(32), stride=1, padding=1), activation="relu")
    model, image = net.build(net.mean(y)), RNG.standard_normal(x.shape, np.float32)
    program = tvmicro.compile(model, "opencl", name="net")
    assert [step.node.op.name for step in program.plan.steps if step.kernel] == ["conv", "mean"]
    assert "#include" not in program.files["net.cl"]
    for _ in range(2):
        program.write(tmp_path / "my model")
    (tmp_path / "main.c").write_text(MAIN)
    sources = ["main.c", "my model/net.c", "my model/net_constants.c"]

    def run(*flags):
        subprocess.run(["cc", *STRICT, *flags, "-Imy model", *sources, "-lOpenCL"], cwd=tmp_path, check=True)
        return subprocess.run(["./a.out"], cwd=tmp_path, input=image.tobytes(), capture_output=True)

    (wanted,) = reference.Interpreter(model).run(image)
    np.testing.assert_allclose(np.frombuffer(run().stdout, np.float32), wanted.ravel(), atol=1e-5)
    failed = run('-DTVMICRO_DEVICE="Mali-G999"')
    assert failed.returncode
    assert b'No OpenCL device is "Mali-G999". There are 0: ' in failed.stderr


def test_a_quantised_model_is_refused():
    net = Builder()
    model = net.build(net.max_pool(net.input((1, 4, 4, 3), "int8", scale=1.0, zero_point=0), 2))
    with pytest.raises(UnsupportedError, match="is quantised, and the kernels for cuda compute in float32 only"):
        tvmicro.compile(model, "cuda")


def test_state_lasts_from_run_to_run(oclgrind, models):
    firmware = tvmicro.build(tvmicro.load(models / "tflm_mnist_lstm_f32.tflite"), oclgrind)
    vectors = np.load(models / "tflm_mnist_lstm_f32.npz")
    with tvmicro.connect(firmware) as session:
        np.testing.assert_allclose(session.run(vectors["input0"][:2])[0], vectors["output0"][:2], atol=1e-4)


def test_loops_and_branches_follow_conditions_on_the_device(oclgrind):
    model = Programs(13).graph()
    kinds = {(type(node.op), getattr(node.op, "trips", 0) is None) for node, _ in all_nodes(model)}
    assert {(ops.Loop, True), (ops.Loop, False), (ops.Branch, False)} <= kinds
    with tvmicro.connect(tvmicro.build(model, oclgrind)) as session:
        assert session.check().passed


def test_a_project_builds_with_make_and_runs(oclgrind, tmp_path):
    model, image = one_layer(), RNG.standard_normal((1, 4, 8, 4), np.float32)
    write_project(tvmicro.compile(model, board=oclgrind), oclgrind, tmp_path / "my app", "standalone", [image])
    subprocess.run(["make"], cwd=tmp_path / "my app", check=True)
    (wanted,) = reference.Interpreter(model).run(image)
    assert f"largest: {wanted.argmax()}" in cli("flash", tmp_path / "my app")["output"]


def test_a_drivers_failure_on_another_computer_comes_with_its_cause(pocl):
    """ssh carries standard error apart, and so maybe later."""
    far = pocl.changed(remote=["sh", "-c", 'exec sh -c "$0" 2>/dev/null'], device="Mali-G999")
    with (
        tvmicro.connect(tvmicro.build(one_layer(), far)) as session,
        pytest.raises(rpc.FaultError, match='No OpenCL device is "Mali-G999"'),
    ):
        session.check()


SLOW_DRIVER = """
#include <unistd.h>
void tvmicro_gpu_preparing(int), tvmicro_gpu_launching(void);
void build(void) { tvmicro_gpu_preparing(1); usleep(300000); tvmicro_gpu_preparing(0); }
void launch(void) { tvmicro_gpu_launching(); for (int i = 0; i < 10; i++) usleep(100000); }
"""


def test_only_a_first_launch_may_take_longer_than_the_timeout(pocl):
    module = Module({"driver.c": SLOW_DRIVER}, tuple(Function(name, name, ()) for name in ("build", "launch")))
    with tvmicro.connect(build_firmware(module, pocl)) as session:
        session.function("build", timeout=0.1)()
        session.function("launch", timeout=0.1)()
        with pytest.raises(rpc.HangError):
            session.function("launch", timeout=0.1)()


@pytest.mark.long
def test_it_is_tuned_at_a_place_and_replayed(pocl, monkeypatch, tmp_path):
    model, records = one_layer(), tmp_path / "records.jsonl"
    with linux_place("rock", monkeypatch, tmp_path) as calls:
        assert examine(pocl, Route(place="rock", wait=60))[-1].detail.startswith("0: ") and calls.exists()
        result = tvmicro.tune(model, pocl, place="rock", wait=60, records=records, trials=2)
    assert result.search.outcomes == {"ok": 2} and len(calls.read_text().splitlines()) >= 4
    assert tvmicro.compile(model, board=pocl, name="model", records=records).files == result.program.files


def test_a_users_function_runs_in_parallel(oclgrind):
    data, table = te.placeholder((5, 7), name="kernel"), te.constant(RNG.normal(size=7), name="global")
    _, (last,) = te.scan(
        5,
        [te.compute(7, lambda i: 0.0)],
        lambda t, s: [te.compute(7, lambda i: te.tanh(s[6 - i] + data[t, i] * table[i]))],
    )
    values = RNG.standard_normal((5, 7), np.float32)
    with tvmicro.connect(tvmicro.build({"f": [data, last]}, oclgrind)) as session:
        session.function("f")(session.array(values), result := session.zeros(7, np.float32))
        np.testing.assert_allclose(result.numpy(), te.evaluate([data, last], values)[0], atol=1e-5)


def test_doctor_lists_the_devices_and_a_key_chooses_one(pocl):
    assert (finding := examine(pocl.changed(device="0"))[-1]).ok
    assert finding.detail.startswith("0: ")
    assert not (finding := examine(pocl.changed(device="Mali-G999"))[-1]).ok
    assert 'No OpenCL device is "Mali-G999". There are 0: ' in finding.detail


def test_groups_keep_to_the_devices_limit(oclgrind, monkeypatch):
    small = oclgrind.changed(emulator=["oclgrind", "--max-wgsize", "16"])

    def difference(staged):
        monkeypatch.setattr(GpuConv, "shortlist", lambda *_: [GpuConv(2, 1, 4, 8, 8, 1, staged)])
        monkeypatch.setattr("tvmicro.kernels.generic.family.Generic.shortlist", lambda *_: [])
        with tvmicro.connect(tvmicro.build(one_layer(), small)) as session:
            return session.check().difference

    assert difference(staged=0) is None
    with pytest.raises(rpc.FaultError, match=r"needs groups of 64 items, and Oclgrind .* at most 16"):
        difference(staged=16)


@pytest.mark.long
def test_a_candidate_that_is_rejected_wrong_or_stuck_costs_only_itself(pocl, monkeypatch, tmp_path):
    faults = {8: "nonsense;", 4: "result[0] = 1e9f;", 2: "while (*(volatile __global float *)bias != 1e9f) {}"}
    sound, launched = GpuConv(1, 1, 4, 8, 8, 1, 0), Item.launched
    build, spoiled = GpuConv.build, []

    def building(self, node, target):
        spoiled[:] = [Opaque(faults[self.rows], {})] if self.rows in faults else []
        return build(self, node, target)

    monkeypatch.setattr(GpuConv, "build", building)
    monkeypatch.setattr(Item, "launched", lambda code, *grid: code.add(*spoiled) or launched(code, *grid))
    monkeypatch.setattr(GpuConv, "candidates", lambda *_: [sound, *(replace(sound, rows=rows) for rows in faults)])
    monkeypatch.setattr("tvmicro.kernels.generic.family.Generic.candidates", lambda *_: [])
    result = tvmicro.tune(one_layer(), pocl, records=tmp_path / "records.jsonl", trials=4)
    records = {r["config"]["rows"]: r for r in map(json.loads, (tmp_path / "records.jsonl").read_text().splitlines())}
    assert {rows: r["outcome"] for rows, r in records.items()} == {1: "ok", 8: "fault", 4: "wrong_output", 2: "timeout"}
    assert "nonsense" in records[8]["cause"]
    assert result.program.plan.steps[0].kernel == sound
