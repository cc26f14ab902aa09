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

    def displaced_by(self, fresh: float) -> float:
        """The share of a loop's lines that are lost while this many new bytes come in, though the loop fits."""
        return 0 if self.is_lru or not self.size else 1 - math.exp(-fresh / self.size)


@dataclass(frozen=True)
class Chip:
    """Sizes are in bytes. With the defaults, no memory ever waits."""

    name: str
    cpu: str
    mhz: float
    flash_width: int = 4  # what one read gives
    flash_wait: int = 0  # cycles that a read loses
    prefetches: bool = False  # code is read ahead while the core executes
    code_cache: Cache = Cache()
    data_cache: Cache | None = Cache()  # None where the code cache holds data too
    bus_switch: int = 0  # cycles lost where neighbouring accesses go to flash and RAM by turns
    itcm: int = 0
    dtcm: int = 0
    estimated: tuple[str, ...] = ()  # the figures that its maker does not state

    def milliseconds(self, cycles: float) -> float:
        return cycles / self.mhz / 1000


_KIB = 1024

CHIPS = {
    chip.name: chip
    for chip in (
        # ST's RM0432: five wait states at 120 MHz, 64-bit reads with two banks, and the ART accelerator's caches.
        Chip(
            "stm32l4r5",
            "cortex-m4",
            120,
            flash_width=8,
            flash_wait=5,
            prefetches=True,
            code_cache=Cache(_KIB),
            data_cache=Cache(256),
            bus_switch=1,
            estimated=("bus_switch",),
        ),
        # ST's RM0385: seven wait states at 216 MHz. A line's fill over AXI takes about twice that.
        Chip(
            "stm32f746",
            "cortex-m7",
            216,
            flash_width=32,
            flash_wait=16,
            code_cache=Cache(4 * _KIB, is_lru=False),
            data_cache=Cache(4 * _KIB, is_lru=False),
            itcm=16 * _KIB,
            dtcm=64 * _KIB,
            estimated=("flash_wait",),
        ),
        # NXP's i.MX RT1050 reference manual, with the default FlexRAM split. A line comes from HyperFlash.
        Chip(
            "mimxrt1052",
            "cortex-m7",
            600,
            flash_width=32,
            flash_wait=120,
            code_cache=Cache(32 * _KIB, is_lru=False),
            data_cache=Cache(32 * _KIB, is_lru=False),
            itcm=128 * _KIB,
            dtcm=128 * _KIB,
            estimated=("flash_wait",),
        ),
        # Nordic's nRF5340 product specification: the application core's cache holds code and constants.
        Chip(
            "nrf5340",
            "cortex-m33",
            128,
            flash_width=16,
            flash_wait=6,
            code_cache=Cache(8 * _KIB),
            data_cache=None,
            estimated=("flash_wait",),
        ),
        # Raspberry Pi's RP2040 datasheet: a miss takes 28 clocks of quad SPI flash, at half the core's speed.
        Chip(
            "rp2040",
            "cortex-m0plus",
            125,
            flash_width=8,
            flash_wait=56,
            code_cache=Cache(16 * _KIB, is_lru=False),
            data_cache=None,
            estimated=("flash_wait",),
        ),
        # Not checked against Espressif's manuals. A line of 32 bytes takes about 80 clocks of quad SPI at 80 MHz.
        Chip(
            "esp32c3",
            "rv32imc",
            160,
            flash_width=32,
            flash_wait=160,
            code_cache=Cache(16 * _KIB),
            data_cache=None,
            estimated=("flash_wait",),
        ),
    )
}

TYPICAL = {
    "cortex-m0plus": "rp2040",
    **dict.fromkeys(("cortex-m3", "cortex-m4", "cortex-m4+nofp"), "stm32l4r5"),
    "cortex-m7": "stm32f746",
    **dict.fromkeys(("cortex-m33", "cortex-m33+nodsp"), "nrf5340"),
    "rv32imc": "esp32c3",
}
"""The chip whose memories are assumed for a core. Those of the other cores never wait."""
