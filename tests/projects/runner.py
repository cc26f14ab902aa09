"""The host's side of MLPerf Tiny's serial protocol."""

import time

import numpy as np

from tvmicro.reference import Interpreter


class Runner:
    def __init__(self, link):
        self.link, self.pending = link, b""
        self.boot = self.reply()

    def reply(self):
        deadline = time.monotonic() + 120
        while b"m-ready\r\n" not in self.pending:
            assert time.monotonic() < deadline, self.pending
            self.pending += self.link.read()
        text, _, self.pending = self.pending.partition(b"m-ready\r\n")
        return text.decode().split("\r\n")[:-1]

    def ask(self, command):
        self.link.write(command.encode() + b"%")
        return self.reply()

    def load(self, data):
        assert self.ask(f"db load {len(data)}") == [f"m-[Expecting {len(data)} bytes]"]
        replies = [self.ask(f"db {data[i : i + 31].hex()}") for i in range(0, len(data), 31)]
        assert replies == [[]] * (len(replies) - 1) + [["m-load-done"]]

    def infer(self, runs, warm_ups):
        """The microseconds between the timestamps, and the results."""
        *opening, first, second, done, results = self.ask(f"infer {runs} {warm_ups}")
        assert opening == [f"m-warmup-start-{warm_ups}", "m-warmup-done", f"m-infer-start-{runs}"]
        assert done == "m-infer-done"
        laps = [int(line.removeprefix("m-lap-us-")) for line in (first, second)]
        return laps[1] - laps[0], [float(v) for v in results.removeprefix("m-results-[").removesuffix("]").split(",")]


def scores(model, values):
    (tensor,) = model.outputs
    (output,) = Interpreter(model).run(values.reshape(model.inputs[0].shape))
    return (output.ravel().astype(np.float64) - tensor.zero_point) * tensor.scale


def whole_exchange(link, model, samples):
    """A session with a keyword spotter, in which every score must be the reference's to the three places printed."""
    runner = Runner(link)
    assert [line[:8] for line in runner.boot] == ["m-timest", "m-lap-us", "m-init-d"]
    assert runner.ask("name") == ["m-name-dut-[tvmicro]"]
    assert runner.ask("profile") == ["m-profile-[ULPMark for tinyML Firmware V0.0.1]", "m-model-[kws01]"]
    for sample in samples:
        runner.load(sample.tobytes())
        for runs, warm_ups in (1, 0), (3, 2):
            np.testing.assert_allclose(runner.infer(runs, warm_ups)[1], scores(model, sample), atol=5.01e-4, rtol=0)
    return runner
