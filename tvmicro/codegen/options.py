"""What a user can ask of the compiler."""

import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, get_args

from tvmicro.errors import UsageError
from tvmicro.targets import Feature, Target

Goal = Literal["speed", "ram", "flash"]


@dataclass(frozen=True)
class Options:
    """`ram` and `flash` are budgets in bytes, and `slice` in cycles. The sections are the linker's, by name.

    With `fast_code` or `fast_data`, only so many bytes go into the section for code, or for weights.
    """

    optimize: Goal = "speed"
    ram: int | None = None
    flash: int | None = None
    weights_section: str | None = None
    arena_section: str | None = None
    code_section: str | None = None
    reserve_r9: bool = False
    slice: int | None = None
    fast_code: int | None = None
    fast_data: int | None = None

    def __post_init__(self) -> None:
        if self.optimize not in get_args(Goal):
            raise UsageError(f"cannot optimize for {self.optimize!r}. Choose one of {', '.join(get_args(Goal))}.")
        for budget in (self.ram, self.flash, self.fast_code, self.fast_data):
            if not isinstance(budget, Real | None):
                raise UsageError(f"{budget!r} is no budget. Give a number of bytes.")
        if self.slice is not None and not (isinstance(self.slice, int) and 0 < self.slice < 2**31):
            raise UsageError(f"{self.slice!r} is no length for a slice. Give a whole number of cycles, such as 100000.")
        if self.fast_code and not self.code_section:
            raise UsageError(
                "--fast-code needs --code-section, the section that your linker script puts in that memory."
            )
        if self.fast_data and not self.weights_section:
            raise UsageError("--fast-data needs --weights-section, the section that your linker script puts there.")
        for section in (self.weights_section, self.arena_section, self.code_section):
            if section is not None and not re.fullmatch(r"[A-Za-z_.][\w.]*", section, re.ASCII):
                raise UsageError(f"{section!r} is no linker section's name. Use letters, digits, dots and underscores.")

    def narrowed(self, target: Target) -> Target:
        """Without the registers that are reserved. Compiled C follows the build's own flags."""
        if self.reserve_r9 and target.has(Feature.THUMB):
            return replace(target, reserved=target.isa.platform_register.bits)
        return target
