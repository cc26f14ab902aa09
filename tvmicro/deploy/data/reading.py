"""What files do not say of themselves."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvmicro.deploy.data import limits
from tvmicro.errors import UsageError

CHOICES = {
    "channels": ("rgb", "bgr", "gray", "mono"),
    "channel_axis": ("first", "last"),
    "resize": ("stretch", "crop", "pad"),
}


@dataclass(frozen=True)
class Reading:
    """Each field is the command-line option of the same name."""

    labels: str | os.PathLike[str] | None = None
    label_column: str | None = None
    ignore_column: Sequence[str] = ()
    pixel_range: Sequence[float] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    channels: str | None = None
    channel_axis: str | None = None
    resize: str | None = None
    sample_rate: int | None = None
    full_scale: float | None = None
    trim: bool = False
    frame_step: int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise UsageError(f"{name} is {value!r}. Choose one of {', '.join(choices)}.")
        if self.pixel_range is not None and (len(self.pixel_range) != 2 or len(set(self.pixel_range)) != 2):
            raise UsageError("the pixel range is what black and white stand for. Give two numbers, such as 0,1.")
        positive = {"--std": self.std or (), "--sample-rate": [self.sample_rate], "--full-scale": [self.full_scale]}
        positive["--frame-step"] = [self.frame_step]
        for option, values in positive.items():
            if not all(value is None or 0 < value < math.inf for value in values):
                raise UsageError(f"{option} is {', '.join(map(str, values))}. Give positive numbers.")
        for option, values in {"--pixel-range": self.pixel_range or (), "--mean": self.mean or ()}.items():
            if not all(map(math.isfinite, values)):
                raise UsageError(f"{option} is {', '.join(map(str, values))}. Give finite numbers.")
        for option, samples in {"--sample-rate": self.sample_rate, "--frame-step": self.frame_step}.items():
            limits.require_within(samples or 0, limits.SAMPLE_RATE, option, "Give that of the model's training.")


@contextmanager
def about(name: object) -> Iterator[None]:
    """Says which file a complaint is about."""
    try:
        yield
    except UsageError as error:
        raise error if str(error).startswith(str(name)) else UsageError(f"{name}: {error}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{name} is not text in UTF-8. Save it in that encoding.") from None
