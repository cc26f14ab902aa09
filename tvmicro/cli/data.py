"""The options that say how data files are read."""

import functools
import math
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from tvmicro.cli.options import EXISTING_FILE, Command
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


def fraction(text: str) -> float:
    try:
        if 0 <= (value := float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is no share of the samples. Write it as 0.95 or as 95%.")


_OPTIONS: dict[str, dict[str, Any]] = {
    "labels": {"type": EXISTING_FILE, "help": "A file with the model's classes in order, one on each line."},
    "label_column": {"metavar": "COLUMN", "help": "Of a CSV file: first, last, a number from 1, or a name."},
    "ignore_column": {"metavar": "COLUMN", "multiple": True, "help": "One that is no input, such as a timestamp."},
    "pixel_range": {"type": _numbers, "metavar": "BLACK,WHITE", "help": "The real values of pixels, such as 0,1."},
    "mean": {"type": _numbers, "metavar": "R,G,B", "help": "Then taken off the pixels."},
    "std": {"type": _numbers, "metavar": "R,G,B", "help": "Then divides the pixels."},
    "channels": {"help": "The order of colours, or to make one channel of several."},
    "channel_axis": {"help": "Where the model has the channels, if its shape does not show it."},
    "resize": {"help": "How an image of another size is made to fit."},
    "sample_rate": {"type": int, "metavar": "HZ", "help": "The model's own. Sounds at other rates are converted."},
    "full_scale": {"type": float, "metavar": "VALUE", "help": "The real value of the loudest sound, if it is not 1."},
    "trim": {"is_flag": True, "help": "Cut sounds to the input's length, or add silence."},
    "frame_step": {"type": int, "metavar": "N", "help": "With --front, the samples from each frame to the next."},
}


def reading_options(command: Command) -> Command:
    """They reach the command as `reading`."""

    @functools.wraps(command)
    def with_reading(**given: Any) -> Any:
        return command(reading=Reading(**{field.name: given.pop(field.name) for field in fields(Reading)}), **given)

    for name, settings in reversed(_OPTIONS.items()):
        choice = {"type": click.Choice(CHOICES[name], False)} if name in CHOICES else {}
        click.option(f"--{name.replace('_', '-')}", **settings | choice)(with_reading)
    return with_reading
