"""WAV files as a model's real values."""

import logging
from pathlib import Path

import numpy as np

from tvmicro.codegen.streaming import Streamed
from tvmicro.deploy.data import limits
from tvmicro.deploy.data.reading import Reading
from tvmicro.errors import UsageError
from tvmicro.extras import extra
from tvmicro.graph import Array, Tensor

log = logging.getLogger(__name__)

_PCM = 32768
_MOST_CHANNELS = 8


def _require_short(values: int) -> None:
    limits.require_within(values, limits.SOUND_VALUES, "the number of its samples", "Cut the recording into parts.")


def _decoded(path: Path) -> tuple[Array, int]:
    """Its values, of (time, channels), and its rate."""
    with extra("data", "reading a sound"):
        import soundfile

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as opened:
            limits.require_within(opened.samplerate, limits.SAMPLE_RATE, "its sample rate", "Save it at a lower one.")
            _require_short(opened.frames * opened.channels)
            sound = opened.read(opened.frames, always_2d=True)
    except soundfile.SoundFileError:
        raise UsageError("this is no WAV file that can be read. Save it again, or remove it.") from None
    if not (abs(sound) <= np.finfo(np.float32).max).all():
        raise UsageError("some of its samples are NaN or infinite. Save it again, or remove it.")
    return sound, opened.samplerate


class Sounds:
    """Reads those for one input. Without a rate to convert to, all must have that of the first."""

    def __init__(self, tensor: Tensor, reading: Reading) -> None:
        self._tensor, self._reading = tensor, reading
        self._first: tuple[int, Path] | None = None

    def _full_scale(self) -> float:
        tensor = self._tensor
        if self._reading.full_scale:
            return self._reading.full_scale
        if tensor.dtype == np.int16 and tensor.scale == 1:
            return _PCM
        if tensor.dtype.kind == "f" or (tensor.quantization and tensor.scale * 256**tensor.dtype.itemsize <= 4):
            return 1
        raise UsageError(
            f"the input {tensor.name!r} takes more than values from -1 to 1. "
            f"Give the value of the loudest sound as in training, such as --full-scale {_PCM}."
        )

    def _at_one_rate(self, sound: Array, rate: int, path: Path) -> Array:
        if wanted := self._reading.sample_rate:
            if rate == wanted or not len(sound):
                return sound
            limits.require_within(wanted, limits.UPSAMPLING * rate, f"from {rate:,} Hz, --sample-rate", "Check both.")
            _require_short(sound.size * wanted // rate)
            with extra("data", "changing a sample rate"):
                from scipy.signal import resample_poly

            return np.asarray(resample_poly(sound, wanted, rate))
        self._first = self._first or (rate, path)
        if rate != self._first[0]:
            raise UsageError(
                f"it has {rate:,} samples a second, and {self._first[1]} has {self._first[0]:,}. "
                "Give the model's own as --sample-rate."
            )
        return sound

    def recording(self, path: Path, channels: int = 1) -> Array:
        """All of it, however long, as real values of (time, channels)."""
        sound, rate = _decoded(path)
        if channels == 1 and (self._reading.channels == "mono" or (sound == sound[:, :1]).all()):
            sound = sound.mean(axis=1, keepdims=True)
        if sound.shape[1] != channels:
            advice = "Give --channels mono to mix them." if channels == 1 else "Record as many."
            raise UsageError(f"it has {sound.shape[1]} channels, and the model takes {channels}. {advice}")
        values = self._at_one_rate(sound, rate, path) * self._full_scale()
        if self._tensor.dtype.kind == "f" or self._tensor.quantization:
            return values
        bounds = np.iinfo(self._tensor.dtype)
        return values.round().clip(bounds.min, bounds.max)

    def frames(self, path: Path, model: Streamed) -> tuple[Array, list[float]]:
        """What a stream takes in each run, and the second at which each ends. Silence fills the last."""
        tensor, step = self._tensor, self._reading.frame_step
        axis = int(np.argmax(tensor.shape)) if model.has_front else model.axis
        length = tensor.shape[axis]
        if tensor.size // length > _MOST_CHANNELS:
            raise UsageError(
                f"the input {tensor.name!r} takes {tensor.size // length:,} features for each step, and not the sound "
                "itself. Give the model that computes them as --front."
            )
        if model.has_front and not step:
            raise UsageError(
                f"the front end takes frames of {length:,} samples. Give the samples from each frame to the next as in "
                "training, such as --frame-step 320 for 20 ms at 16,000 Hz."
            )
        if not model.has_front and step not in (None, length):
            raise UsageError(f"without --front, each run takes the next {length:,} samples. Leave out --frame-step.")
        sound, step = self.recording(path, tensor.size // length), step or length
        if not len(sound):
            raise UsageError("it holds no sound. Record it again.")
        rate = self._reading.sample_rate or (self._first or (0,))[0]
        if not self._reading.sample_rate:
            log.warning(
                "Took %s at its own %s Hz. If the model has another rate, give --sample-rate.", path, f"{rate:,}"
            )
        sound = np.pad(sound, ((0, max(length - len(sound), 0) or -(len(sound) - length) % step), (0, 0)))
        frames = np.lib.stride_tricks.sliding_window_view(sound, length, axis=0)[::step]
        others = [n for at, n in enumerate(tensor.shape) if at != axis]
        shaped = np.moveaxis(frames.reshape(len(frames), *others, length), -1, axis + 1)
        return shaped, [(length + step * index) / rate for index in range(len(frames))]

    def read(self, path: Path) -> Array:
        """One whole sample."""
        tensor, reading = self._tensor, self._reading
        axes = [length for length in tensor.shape if length != 1] or [1]
        length, channels = max(axes), tensor.size // max(axes)
        if len(axes) > 2 or channels > _MOST_CHANNELS:
            raise UsageError(
                f"the input {tensor.name!r} has the shape {tensor.shape}, so it takes features and not the sound "
                "itself. Compute them as in training and save them as .npy files, or give their model as --front."
            )
        sound = self.recording(path, channels)
        if len(sound) != length and not (reading.sample_rate and reading.trim):
            rate = reading.sample_rate or (self._first or (0,))[0]
            advice = "Give" if reading.sample_rate else "Give the model's --sample-rate and, if the length differs too,"
            raise UsageError(
                f"it has {len(sound):,} samples at {rate:,} Hz, and the model takes {length:,}. "
                f"{advice} --trim, to cut the end or add silence."
            )
        sound = np.pad(sound[:length], ((0, max(length - len(sound), 0)), (0, 0)))
        return (sound if axes[0] == length else sound.T).reshape(tensor.shape)
