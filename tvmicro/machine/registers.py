"""Hands out registers: to generators, which take and release them, and to values, for as long as they live."""

from collections.abc import Iterable
from functools import cache

from tvmicro.machine.operands import Bank, Register, Value


class OutOfRegistersError(Exception):
    """A generator asked for a tile that the core cannot hold."""


@cache
def _outside(bank: Bank, bits: int) -> tuple[Register, ...]:
    return tuple(register for register in bank.registers if not bits & register.bits)


class RegisterFile:
    """Values get their registers later than generators do, so they keep off all that were taken in the meantime."""

    def __init__(self, reserved: int) -> None:
        self.taken = reserved
        self.touched = 0
        self._lately_taken = reserved
        self._in_values = 0

    def take(self, wanted: Bank | Register) -> Register:
        busy = self.taken | self._in_values
        free = _outside(wanted, busy) if isinstance(wanted, Bank) else () if busy & wanted.bits else (wanted,)
        if not free:
            raise OutOfRegistersError(f"no {wanted.name} register is free")
        self.taken |= free[0].bits
        self._lately_taken |= free[0].bits
        self.touched |= free[0].bits
        return free[0]

    def release(self, register: Register) -> None:
        self.taken &= ~register.bits

    def free(self, bank: Bank, for_values: bool = False) -> int:
        return len(_outside(bank, self._in_values | (self._lately_taken if for_values else self.taken)))

    def assign(self, value: Value) -> Register:
        if not (free := _outside(value.bank, self._in_values | self._lately_taken)):
            raise OutOfRegistersError(f"no {value.bank.name} register is free")
        value.register = register = free[0]
        self._in_values |= register.bits
        self.touched |= register.bits
        return register

    def release_values(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.register:
                self._in_values &= ~value.register.bits
                value.register = None

    def catch_up(self) -> None:
        """All values so far have their registers."""
        self._lately_taken = self.taken
