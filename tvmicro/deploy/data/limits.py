"""How large a file of data may be. Each limit bounds the time and the memory that a damaged one costs."""

from tvmicro.errors import UsageError

ARRAY_BYTES = 1 << 30  # of an array that is read at once: labels, or one in Fortran's order
PIXELS = 80_000_000
SAMPLE_RATE = 384_000
UPSAMPLING = 100  # times a sound's own rate
SOUND_VALUES = 1 << 27  # of a recording, in all channels and at either rate: two hours at 16,000 Hz


def require_within(amount: int, limit: int, what: str, advice: str) -> None:
    if amount > limit:
        raise UsageError(f"{what} is {amount:,}, past the limit of {limit:,}. {advice}")
