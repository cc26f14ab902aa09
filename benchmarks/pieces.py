"""Measures front ends, streams and slices with the yardstick, and prints each figure beside its target.

FOLDER holds the yardstick: models/, wanted/, streams/ and tools/. Times are its modelled cycles, and on RISC-V its
weighted instructions. Every hop and every slice is timed on its own, and starts with empty caches. The exit status is 1
if a target is missed.
"""

import argparse
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tvmicro
from tvmicro.codegen.streaming import Streamed, Windows, stream
from tvmicro.deploy.samples import random_samples

HERE = Path(__file__).resolve().parent
CHIPS = ["stm32l4r5", "stm32f746", "rp2040", "m55-tcm"]
TARGETS = [*CHIPS, "rv32imc", "rv32imc-zve32x"]
SIGNALS = [
    *("tflm_audio_preprocessor_int8", "tflm_audio_preprocessor_f32", "keras_log_mel_f32", "keras_mel_layer_f32"),
    *("onnx_stft_f32", "keras_best_boxes_f32", "ssd_postprocess"),
]
LOG_MEL_FRAMES, MOST_FOR_A_FRAME = 12, 30_000
GAINS = [  # a model, a hop, and how many times faster than a window every hop is to be
    ("mlperf_sww_int8", 1, 8),
    ("keras_causal_int8", 1, 8),
    ("mlperf_kws_int8", 2, 1.8),
    ("keras_causal_int8", 2, 5),
    ("keras_sensor_batchnorm_int8", 12, 1.8),  # a tenth of its window is 12.8
    ("keras_sensor_batchnorm_int8", 13, 1.8),
    ("mlperf_kws_int8", 4, 1.2),
    ("mlperf_kws_int8", 37, 1 / 1.1),  # these suit nothing
    ("mlperf_sww_int8", 29, 1 / 1.1),
    ("keras_sensor_batchnorm_int8", 101, 1 / 1.1),
]
MOBILENETS = ["mlperf_vww_int8", "mcunet_vww_int8", "keras_squeeze_excite_int8"]
HARD_TO_CUT = [
    "mlperf_ad_int8",
    "keras_lstm_while_f32",
    "keras_log_mel_f32",
    "keras_best_boxes_f32",
    "mlperf_kws_int8:2",
]
MOST_OVER, MOST_WORK = 1.2, 1.05

Verdict = tuple[str, bool]


class Timed(NamedTuple):
    """Each run, or each slice of one run."""

    calls: list[int]
    said: int | None  # the header's number of slices


class ScoreError(Exception):
    pass


def _run(_step: str, command: list[str | Path], folder: Path) -> str:
    environment = os.environ | {"TVMICRO": shlex.join([sys.executable, "-m", "tvmicro"])}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ScoreError(" ".join((done.stdout + done.stderr).split()))
    return done.stdout


def _vectors(path: Path, hop: int | None, fills: bool) -> dict[str, np.ndarray]:
    """The first run of the vectors, or some hops with the original model's outputs. With `fills`, a window of them."""
    vectors = {key: values[:1] if values.ndim else values for key, values in np.load(path.with_suffix(".npz")).items()}
    if isinstance(model := stream(tvmicro.load(path), hop), Streamed):
        count = 3 + (model.window // model.hop if fills else 0)
        windows, hops = Windows(model), [first for first, *_ in random_samples(model, count)]
        outputs = zip(*(windows.run({model.newest: newest}) for newest in hops), strict=True)
        vectors |= {"input0": np.stack(hops)} | {f"output{n}": np.stack(runs) for n, runs in enumerate(outputs)}
    return vectors


class Yardstick:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self._scratch, self.timed = folder, scratch, cache(self._timed)
        for script, plugin in (("chipcycles", "chipcycles.c"), ("riscv.py", "rvcount.c")):
            shutil.copy(folder / "tools" / script, scratch)
            counter = f'#define COUNTER "{folder / "tools" / plugin}"\n'
            (scratch / plugin).write_text(counter + (HERE / "every_call.c").read_text())

    def find(self, name: str) -> Path:
        found = (path for part in ("models", "wanted") for path in (self.folder / part).glob(f"{name}.*"))
        return next(path for path in found if path.suffix != ".npz")

    def score(self, path: Path, target: str, *options: str | Path) -> dict[str, int]:
        """Leaves the firmware in the scratch folder."""
        command = [sys.executable, self.folder / "tools" / "score", "--json", "--keep", self._scratch, path]
        command += ["--chip" if target in CHIPS else "--cpu", target, "--", *options]
        return json.loads(_run("score", command, self._scratch))["models"][path.stem]

    def _timed(self, name: str, target: str, hop: int | None = None, budget: int | None = None) -> Timed:
        source, built = self.find(name), self._scratch / name
        path = Path(shutil.copyfile(source, self._scratch / source.name))
        vectors = _vectors(source, hop, fills=not budget)
        np.savez(path.with_suffix(".npz"), **vectors)
        options = (f"{flag} {value}" for flag, value in (("--stream", hop), ("--slice", budget)) if value)
        self.score(path, target, *" ".join(options).split())
        function = "model_run_slice" if budget else "model_run"
        if target in CHIPS:
            _run("count", [sys.executable, self._scratch / "chipcycles", "fw.elf", function, "--chip", target], built)
        else:
            riscv = runpy.run_path(str(self._scratch / "riscv.py"))
            qemu = [*riscv["qemu"](target), "-nographic", "-semihosting", "-kernel", "fw.elf"]
            riscv["count"](_run, qemu, built, function)
        calls = np.diff(np.loadtxt(built / "calls.txt", int, ndmin=1), prepend=0).tolist()
        said = re.search(r"MODEL_SLICE_COUNT (\d+)", (built / "out" / "model.h").read_text())
        shutil.rmtree(built)
        return Timed(calls, int(said[1]) * len(vectors["input0"]) if said else None)


def right(yardstick: Yardstick, name: str, target: str) -> Iterator[Verdict]:
    """The outputs are those of the vectors."""
    if name in SIGNALS:
        result = yardstick.score(yardstick.find(name), target)
    else:
        front, hop = yardstick.find(SIGNALS[0]), name.partition("_hop")[2]
        options = ["--stream", hop] if hop else ["--front", front]
        result = yardstick.score(yardstick.folder / "streams" / f"{name}.tflite", target, *options)
    yield "right", True
    if (name, target) == ("keras_log_mel_f32", "cortex-m4"):
        frame = result["instructions"] / LOG_MEL_FRAMES
        yield f"{frame:,.0f} instructions a frame (at most {MOST_FOR_A_FRAME:,})", frame <= MOST_FOR_A_FRAME


def hops(yardstick: Yardstick, name: str, target: str) -> Iterator[Verdict]:
    """The slowest hop against a window."""
    (window,) = yardstick.timed(name, target).calls
    for hop, least in ((hop, least) for model, hop, least in GAINS if model == name):
        calls = yardstick.timed(name, target, hop).calls
        times = f"window {window:,}, {len(calls)} hops of {hop}: {min(calls):,} to {max(calls):,}"
        yield f"{times}, {window / max(calls):.2f}× (at least {least:.2f}×)", window / max(calls) >= least


def _cut(yardstick: Yardstick, name: str, target: str, budget: int, hop: int | None = None) -> Verdict:
    calls, said = yardstick.timed(name, target, hop, budget)
    longest = f"the longest {max(calls):,} (at most {MOST_OVER * budget:,.0f})"
    return f"{len(calls):,} slices of {budget:,} ({said:,} said), {longest}", max(calls) <= MOST_OVER * budget


def slices(yardstick: Yardstick, name: str, target: str) -> Iterator[Verdict]:
    """What slices of 100,000 cost."""
    yield _cut(yardstick, name, target, 100_000)
    work = sum(yardstick.timed(name, target, None, 100_000).calls) / sum(yardstick.timed(name, target).calls)
    yield f"{work - 1:+.1%} work (at most {MOST_WORK - 1:+.0%})", work <= MOST_WORK


def least(yardstick: Yardstick, name: str, target: str) -> Iterator[Verdict]:
    """Slices of 50,000 are kept. NAME:HOP is a stream."""
    name, _, hop = name.partition(":")
    yield _cut(yardstick, name, target, 50_000, int(hop) if hop else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=HERE.parents[1] / "shared", metavar="FOLDER")
    for option, choices in (("--only", ["right", "hops", "slices", "least"]), ("--models", None), ("--targets", None)):
        parser.add_argument(option, nargs="+", choices=choices, help="instead of the usual ones")
    arguments, missed = parser.parse_args(), 0
    streams = sorted(path.stem for path in (arguments.folder / "streams").glob("*.tflite"))
    parts = [
        (right, SIGNALS + streams, ["cortex-m4", "cortex-m55", "generic"]),
        (hops, list(dict.fromkeys(name for name, *_ in GAINS)), CHIPS[:1]),
        (slices, MOBILENETS, CHIPS[:1]),
        (least, HARD_TO_CUT, TARGETS),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        yardstick = Yardstick(arguments.folder.resolve(), Path(scratch))
        for part, names, targets in (
            part for part in parts if part[0].__name__ in (arguments.only or [part[0].__name__])
        ):
            print(part.__doc__)
            for name in arguments.models or names:
                for target in arguments.targets or targets:
                    try:
                        verdicts = list(part(yardstick, name, target))
                    except ScoreError as error:
                        verdicts = [(str(error), False)]
                    for text, holds in verdicts:
                        print(f"  {'ok' if holds else 'MISSED':6} {name} on {target}: {text}", flush=True)
                        missed += not holds
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
