from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import tvmicro
from tests.projects.helpers import dense_model, program_for
from tests.projects.runner import Runner, scores, whole_exchange
from tvmicro.boards import find_board
from tvmicro.boards.connection import launch
from tvmicro.errors import UsageError
from tvmicro.projects import console, open_project, write_project
from tvmicro.rpc import DeviceError

RNG = np.random.default_rng(1)


@contextmanager
def running(model, board, folder):
    write_project(program_for(model, board), find_board(board), folder, "mlperf-tiny")
    firmware = open_project(folder).build()
    assert "warning" not in (folder / "build" / "build.log").read_text()
    with launch(firmware) as link:
        yield link


def test_a_whole_exchange_in_qemu(tmp_path):
    model = dense_model(490, 12)
    with running(model, "qemu_m4", tmp_path) as link:
        runner = whole_exchange(link, model, RNG.integers(-128, 128, (2, 490), np.int8))
        assert runner.infer(2000, 0)[0] == pytest.approx(2 * runner.infer(1000, 500)[0], rel=0.01)


@pytest.mark.long
def test_the_real_keyword_spotter(models, tmp_path):
    model = tvmicro.load(models / "mlperf_kws_int8.tflite")
    with running(model, "qemu_m4", tmp_path) as link:
        whole_exchange(link, model, np.load(models / "mlperf_kws_int8.npz")["input0"])


@pytest.mark.parametrize(("name", "size", "classes"), [("ic01", 3072, 10), ("vww01", 27648, 2)])
def test_pixels_lose_128(tmp_path, name, size, classes):
    model, pixels = dense_model(size, classes), RNG.integers(0, 256, size, np.uint8)
    with running(model, "host", tmp_path) as link:
        runner = Runner(link)
        assert runner.ask("profile")[1] == f"m-model-[{name}]"
        runner.load(pixels.tobytes())
        expected = scores(model, (pixels.astype(int) - 128).astype(np.int8))
        np.testing.assert_allclose(runner.infer(2, 1)[1], expected, atol=5.01e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_anomaly_detection_gives_the_reconstruction_error(tmp_path, dtype):
    model, window = dense_model(640, 640, dtype=dtype), RNG.normal(0, 3, 640).astype(np.float32)
    (tensor,) = model.inputs
    stored = np.clip(np.round(window / tensor.scale) + tensor.zero_point, -128, 127) if dtype == "int8" else window
    with running(model, "host", tmp_path) as link:
        runner = Runner(link)
        runner.load(window.tobytes())
        expected = np.mean((scores(model, stored.astype(dtype)) - window) ** 2)
        assert runner.infer(2, 0)[1] == [pytest.approx(expected, abs=6e-4)]


def test_every_bad_command_is_answered_and_harms_nothing(tmp_path):
    with running(dense_model(490, 12), "host", tmp_path) as link:
        runner = Runner(link)
        assert runner.ask("frobnicate 1") == ["e-[Unknown command: frobnicate]"]
        assert runner.ask("") == []
        before_loading = [
            "results",
            "infer",
            "db 00",
            "db",
            "db load",
            "db load 0",
            "db load 491",
            "db load 1x",
            "x" * 99,
        ]
        for command in before_loading:
            assert runner.ask(command)[0].startswith("e-["), command
        runner.ask("db load 9")
        for command in ["db 0", "db 0g"]:
            assert runner.ask(command)[0].startswith("e-["), command
        assert runner.ask("\r\ndb 0102030405060708fFaaaa") == ["m-load-done"]
        assert runner.ask("db 00")[0].startswith("e-[")
        assert runner.ask("db print") == ["m-buffer-01-02-03-04-05-06-07-08", "m-buffer-ff"]
        assert runner.ask("infer 1 0") == ["e-[The model needs a sample of 490 bytes]"]
        runner.load(bytes(490))
        assert runner.ask("infer 0")[0].startswith("e-[")
        reply = runner.ask("infer")
        assert (reply[0], reply[2]) == ("m-warmup-start-10", "m-infer-start-1")
        assert runner.ask("results") == reply[-1:]


def test_another_model_is_refused(digits, tmp_path):
    with pytest.raises(UsageError, match=r"64 int8 values to 10 int8, which is no MLPerf Tiny benchmark"):
        write_project(program_for(digits, "host"), find_board("host"), tmp_path / "new", "mlperf-tiny")
    assert not (tmp_path / "new").exists()


class Booting:
    """A link whose firmware loses all that comes before it has printed its boot text."""

    name, patience = "the link", 1.5

    def __init__(self, link, deaf=False):
        self.link, self.deaf, self.heard = link, deaf, b""

    def read(self):
        data = self.link.read() if self.heard else self.link.read() or self.read()
        self.heard += data
        return data

    def write(self, data):
        if b"m-ready" in self.heard and not self.deaf:
            self.link.write(data)


@pytest.mark.parametrize("physical", [False, True])
def test_the_greeting_waits_for_the_boot_and_leaves_nothing_behind(tmp_path, physical):
    firmware = SimpleNamespace(board=SimpleNamespace(physical=physical))
    with running(dense_model(490, 12), "host", tmp_path) as link:
        assert console.greet(Booting(link), firmware, "mlperf-tiny") == ["m-name-dut-[tvmicro]", "m-model-[kws01]"]
        assert link.read() == b""
        link.restart()
        with pytest.raises(DeviceError, match=r"printed nothing|did not answer"):
            console.greet(Booting(link, deaf=True), firmware, "mlperf-tiny")
