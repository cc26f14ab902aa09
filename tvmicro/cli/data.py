"""The options that say how data is read and judged."""

import math
from pathlib import Path
from typing import Any

import click

from tvmicro.cli.grouping import gathered
from tvmicro.cli.options import EXISTING_FILE
from tvmicro.deploy.accuracy import Judging
from tvmicro.deploy.data.reading import CHOICES, Reading

DATA = click.Path(exists=True, path_type=Path)
FORMS = "An .npz, .npy, CSV, WAV, PNG or JPEG file, or a folder with a folder of such files for each class."


def _numbers(text: str) -> tuple[float, ...]:
    try:
        if all(map(math.isfinite, numbers := tuple(map(float, text.strip("[]() ").split(","))))):
            return numbers
    except ValueError:
        pass
    raise ValueError(f"{text!r} is no list of numbers. Part them with commas, as in -1,1.")


def _choice(name: str) -> "click.Choice[str]":
    return click.Choice(CHOICES[name], False)


_READING: dict[str, dict[str, Any]] = {
    "labels": {"type": EXISTING_FILE, "help": "A file with the model's classes in order, one on each line."},
    "label_column": {"metavar": "COLUMN", "help": "Of a CSV file: first, last, a number from 1, or a name."},
    "ignore_column": {"metavar": "COLUMN", "multiple": True, "help": "One that is no input, such as a timestamp."},
    "pixel_range": {"type": _numbers, "metavar": "BLACK,WHITE", "help": "The real values of pixels, such as 0,1."},
    "mean": {"type": _numbers, "metavar": "R,G,B", "help": "Then taken off the pixels."},
    "std": {"type": _numbers, "metavar": "R,G,B", "help": "Then divides the pixels."},
    "channels": {"type": _choice("channels"), "help": "The order of colours, or to make one channel of several."},
    "channel_axis": {
        "type": _choice("channel_axis"),
        "help": "Where the model has the channels, if its shape does not show it.",
    },
    "resize": {"type": _choice("resize"), "help": "How an image of another size is made to fit."},
    "sample_rate": {"type": int, "metavar": "HZ", "help": "The model's own. Sounds at other rates are converted."},
    "full_scale": {"type": float, "metavar": "VALUE", "help": "The real value of the loudest sound, if it is not 1."},
    "trim": {"is_flag": True, "help": "Cut sounds to the input's length, or add silence."},
    "frame_step": {"type": int, "metavar": "N", "help": "With --front, the samples from each frame to the next."},
}


_JUDGING: dict[str, dict[str, Any]] = {
    "scores": {"default": 0, "metavar": "N", "help": "The output that has a score for each class, if not the first."},
    "threshold": {"type": float, "help": "For a model with one score: the value above which it means class 1."},
    "state": {
        "type": click.Choice(["reset", "carry"], False),
        "help": "What becomes of a model's state between samples. Labelled ones reset it.",
    },
}


reading_options = gathered("reading", Reading, "Reading data", _READING)
judging_options = gathered("judging", Judging, "Judging results", _JUDGING)
data_option = click.option("--data", type=DATA, required=True, help=FORMS)
