"""From the probes' times to a chip's figures."""

import bisect
from collections.abc import Callable
from functools import cache
from typing import Any

from tvmicro.boards.calibration.probes import TURNS, Probe, Turns, Walk, rounds_of

Measure = Callable[[Probe, int], float]  # the cycles of a call with so many rounds

_WIDTHS = (4, 8, 16, 32, 64, 128)
_LEAST_CACHE = 128
_FILL = 0.75  # of a cache that is tried, which leaves room for the probe's own loop
_OVERFLOWING, _ALWAYS = 0.25, 0.9  # shares of reads that miss
_HIDING = 0.7  # of a read's wait, what is left of it at most where some is surely hidden
_VISIBLE = 0.5  # cycles


class Inference:
    """`wide` is the size of the core's larger instructions."""

    def __init__(self, measure: Measure, reach: int, wide: int = 4) -> None:
        self._measure, self._reach, self._wide = measure, reach, wide
        self._round = cache(self._settled_round)
        self._sizes = [_LEAST_CACHE << n for n in range(20) if (_LEAST_CACHE << n) * 2 * _FILL <= reach]

    def _settled_round(self, probe: Probe) -> float:
        """The difference of two calls has neither their overhead nor their cold start."""
        rounds = rounds_of(probe)
        return (self._measure(probe, 2 * rounds) - self._measure(probe, rounds)) / rounds

    def _data_wait(self, footprint: float, step: int) -> float:
        """Of each read, beyond what one from RAM takes."""
        few, many = (self._round(Walk(reads=reads)) for reads in (8, 72))
        reads = max(int(footprint) // step, 1)
        in_ram = few + (many - few) * (reads - 8) / 64
        return (self._round(Walk(in_flash=True, step=step, reads=reads)) - in_ram) / reads

    def _code_time(self, footprint: float, is_narrow: bool = False) -> float:
        """Of each byte."""
        return (self._round(Walk(is_narrow, int(footprint))) - self._round(Walk(is_narrow))) / footprint

    def instruction_time(self) -> float:
        """In a loop that any cache holds."""
        return 2 * self._code_time(_LEAST_CACHE * _FILL, is_narrow=True)

    def _code_wait(self, footprint: float, is_narrow: bool = False) -> float:
        return self._code_time(footprint, is_narrow) - self._code_time(_LEAST_CACHE * _FILL, is_narrow)

    def _width(self) -> int:
        """Until the step reaches it, each doubling also doubles the wait of a read."""
        whole = 2 * self._reach
        levels = (w for w in _WIDTHS[:-1] if self._data_wait(whole, 2 * w) < 1.4 * self._data_wait(whole, w))
        return next(levels, _WIDTHS[-1])

    def _cache_size(self, misses: Callable[[float], float]) -> int:
        """The largest power of two that a loop does not overflow."""
        count = bisect.bisect(self._sizes, False, key=lambda size: misses(size * _FILL) > _OVERFLOWING)
        return self._sizes[count - 1] if count else 0

    def _is_shared(self, size: int, width: int, wait: float) -> bool:
        """Whether code and data that each fit it no longer do together."""
        code, reads = int(size * _FILL), int(size * _FILL) // width
        data = Walk(in_flash=True, step=width, reads=reads)
        apart = self._round(Walk(code=code)) + self._round(data) - self._round(Walk())
        return self._round(data._replace(code=code)) - apart > _OVERFLOWING * 2 * reads * wait

    def _prefetches(self, width: int, wait: float, has_cache: bool) -> bool:
        """A core's own queue also hides some of the wait of narrow instructions, but none of the widest ones'."""

        def lost(is_narrow: bool) -> float:
            """In a read. Without a cache, that is the time beyond a cycle for each instruction."""
            if has_cache:
                return width * self._code_wait(self._reach, is_narrow)
            return width * (self._code_time(self._reach, is_narrow) - 1 / (2 if is_narrow else self._wide))

        narrow, wide = lost(True), lost(False)
        # A large cache with random replacement spares both kinds some reads, which is no prefetch either.
        return wide < wait - _VISIBLE and narrow < max(_HIDING * wait, wide - _VISIBLE)

    def _bus_switch(self) -> int:
        alike = (self._round(Turns(True, True)) + self._round(Turns(False, False))) / 2
        return max(round((self._round(Turns(True, False)) - alike) / TURNS), 0)

    def figures(self) -> dict[str, Any]:
        """Keys of a chip's entry. None at all if flash never waits."""
        if self._data_wait(2 * self._reach, _WIDTHS[-1]) < _VISIBLE:
            return {}
        width = self._width()
        wait, code_wait = self._data_wait(2 * self._reach, width), self._code_wait(self._reach)

        def data_misses(footprint: float) -> float:
            return self._data_wait(footprint, width) / wait

        def code_misses(footprint: float) -> float:
            return self._code_wait(footprint) / code_wait

        data_cache = self._cache_size(data_misses)
        code_cache = self._cache_size(code_misses) if code_wait * width > _VISIBLE else 0
        size, misses = (data_cache, data_misses) if data_cache else (code_cache, code_misses)
        is_shared = 0 < code_cache == data_cache and self._is_shared(code_cache, width, wait)
        return {
            "flash_width": width,
            "flash_wait": round(wait),
            "prefetches": self._prefetches(width, wait, code_cache > 0),
            "code_cache": code_cache,
            "data_cache": "shared" if is_shared else data_cache,
            "replacement": "random" if size and misses(2 * size * _FILL) < _ALWAYS else "lru",
            "bus_switch": self._bus_switch(),
        }
