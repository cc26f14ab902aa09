"""A chip is a core and its memories."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Cache:
    size: int = 0
    is_lru: bool = True  # otherwise a miss replaces any line of its set

    def misses(self, footprint: float) -> float:
        """The share of a loop's lines that miss again on its next trip."""
        if footprint <= self.size:
            return 0
        if self.is_lru or not self.size:
            return 1
        # A line survives if none of the misses between its two uses replaces it.
        missed = 1.0
        for _ in range(8):
            missed = 1 - math.exp(-missed * footprint / self.size)
        return min(missed * 1.15, 1, 2 * (footprint / self.size - 1))


@dataclass(frozen=True)
class Chip:
    name: str
    cpu: str
    mhz: int
    flash_width: int = 4  # bytes that one read gives
    flash_wait: int = 0  # cycles that a read loses
    prefetches: bool = False  # code is read ahead while the core executes
    code_cache: Cache = Cache()
    data_cache: Cache | None = Cache()  # None where the code cache holds data too
    bus_switch: int = 0  # cycles lost where neighbouring accesses go to flash and RAM by turns


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("stm32l4r5", "cortex-m4", 120, 8, 5, True, Cache(1024), Cache(256), bus_switch=1),
        Chip("stm32f746", "cortex-m7", 216, 32, 16, False, Cache(4096, False), Cache(4096, False)),
        Chip("mimxrt1052", "cortex-m7", 600, 32, 150, False, Cache(32768, False), Cache(32768, False)),
        Chip("nrf5340", "cortex-m33", 128, 16, 4, False, Cache(8192), None),
        Chip("rp2040", "cortex-m0plus", 125, 8, 56, False, Cache(16384, False), None),
    )
}
