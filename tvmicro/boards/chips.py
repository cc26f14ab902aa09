"""A chip as boards.yaml describes it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic

from tvmicro.boards.settings import Cpu, Name, Settings, Size, Words, unknown
from tvmicro.machine.chips import CHIPS, Cache, Chip
from tvmicro.sizes import parse_size

Entry = TypeVar("Entry")
Room = Annotated[int, pydantic.BeforeValidator(parse_size), pydantic.Field(ge=0, lt=2**32)]


class ChipSettings(Settings):
    name: Name = "unnamed"
    cpu: Cpu
    mhz: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
    flash_width: Size = 4
    flash_wait: pydantic.NonNegativeInt = 0
    prefetches: bool = False
    code_cache: Room = 0
    data_cache: Literal["shared"] | Room = 0
    replacement: Literal["lru", "random"] = "lru"
    bus_switch: pydantic.NonNegativeInt = 0
    itcm: Room = 0
    dtcm: Room = 0
    estimated: Words = ()

    @classmethod
    def of(cls, chip: Chip) -> Self:
        caches = {
            "code_cache": chip.code_cache.size,
            "data_cache": chip.data_cache.size if chip.data_cache else "shared",
            "replacement": "lru" if chip.code_cache.is_lru else "random",
        }
        return cls.model_validate(vars(chip) | caches)

    @property
    def chip(self) -> Chip:
        is_lru, values = self.replacement == "lru", self.model_dump(exclude={"replacement", "code_cache", "data_cache"})
        data_cache = None if self.data_cache == "shared" else Cache(self.data_cache, is_lru)
        return Chip(**values, code_cache=Cache(self.code_cache, is_lru), data_cache=data_cache)


def shipped_chips() -> dict[str, dict[str, Any]]:
    return {name: ChipSettings.of(chip).model_dump() for name, chip in CHIPS.items()}


def chip_named(name: object, known: Mapping[str, Entry]) -> Entry:
    if (wanted := str(name).strip().lower()) not in known:
        raise ValueError(unknown("chip", str(name), known))
    return known[wanted]
