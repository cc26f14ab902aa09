"""Turns what a device reports into errors that say what happened, and where."""

import enum
import signal
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tvmicro.module import Function
from tvmicro.rpc import errors
from tvmicro.rpc.errors import Location
from tvmicro.rpc.protocol import Reason, dtype_of

RECOVERED = "The board was restarted, and its arrays are gone."

# Bits of the Configurable Fault Status Register, from the Armv7-M Architecture Reference Manual.
_CFSR_CAUSES = {
    0: "jump to memory that holds no code",
    1: "access to protected memory",
    8: "jump to an address where there is no memory",
    9: "bus error",
    10: "bus error in an earlier store",
    16: "undefined instruction",
    17: "jump to an even address, as through a null pointer",
    18: "bad exception return",
    19: "instruction for an FPU or coprocessor that is off or absent",
    24: "unaligned access",
    25: "division by zero",
}
# Values of mcause, from RISC-V's privileged specification. For some, mtval is the address.
_TRAP_CAUSES = {
    0: "jump to an unaligned address, {:#x}",
    1: "jump to memory that holds no code, at address {:#x}",
    2: "illegal instruction",
    3: "breakpoint, or a trap that the compiler placed",
    4: "unaligned load at address {:#x}",
    5: "load from absent or protected memory at address {:#x}",
    6: "unaligned store at address {:#x}",
    7: "store to absent or protected memory at address {:#x}",
}


class _Kind(enum.IntEnum):
    HARD = 1
    STACK = 2
    HANG = 3
    OVERRUN = 4
    SIGNAL = 5
    ABORT = 6
    DRIVER = 7
    TRAP = 8


@dataclass(frozen=True)
class Context:
    """What the host knows of the call that went wrong. `arguments` names its arrays by handle."""

    function: str | None
    place: Location
    timeout: float = 0
    arguments: Mapping[int, tuple[str, int]] | None = None

    @property
    def during(self) -> str:
        return f" during the call of {self.function!r}" if self.function else ""


def _overrun(handle: int, offset: int, context: Context) -> str:
    name, size = (context.arguments or {}).get(handle, ("an array that is not an argument", None))
    side = "before the start" if offset < 0 else "past the end"
    return f"write {side} of {name} (at byte {offset:,}{'' if size is None else f'; it has {size:,}'})"


def _hard_fault(status: int, address: int) -> str:
    causes = [cause for bit, cause in _CFSR_CAUSES.items() if status >> bit & 1]
    cause = ", ".join(causes) or "a bad or unaligned address, or a bad instruction"
    return f"HardFault ({cause}{f' at address {address:#x}' if address else ''})"


def _signal(number: int, address: int) -> str:
    at = f" at address {address:#x}" if address or number == signal.SIGSEGV else ""
    return f"HardFault (signal {number}, {signal.strsignal(number)}{at})"


def fault_error(
    report: bytes, context: Context, locate: Callable[[int], Location], last_words: str = ""
) -> errors.FaultError:
    kind, status, pc, lr, address = struct.unpack("<IiQQQ", report)
    # A return address lies just after its call. It places a fault in library code, which has no lines.
    places = [locate(pc & ~1), locate((lr & ~1) - 1), context.place]
    place = next((p for p in places if p.file), next((p for p in places if p.function), context.place))
    error: type[errors.FaultError] = errors.HardFaultError
    advice = "Check the code there, or step through it with `tvmicro debug`."
    match kind:
        case _Kind.STACK:
            error, what = errors.StackOverflowError, "stack overflow"
            advice = "Use less stack, or declare more (the function's `stack`, or the board's)."
        case _Kind.HANG:
            limit = f"{context.timeout:g} s of the device's clock" if context.timeout else "an earlier call's timeout"
            error, what = errors.HangError, f"hang (no return within {limit})"
            advice = "If the call is merely slow, give it a longer `timeout`."
        case _Kind.OVERRUN:
            error, what = errors.OverrunError, _overrun(address, status, context)
            advice = "Check the function's indices against the shapes that it declares."
        case _Kind.SIGNAL:
            what = _signal(status, address)
        case _Kind.TRAP:
            what = f"HardFault ({_TRAP_CAUSES.get(status, f'mcause {status % 2**32:#x}').format(address)})"
        case _Kind.ABORT:
            what = "abort() or a failed assertion"
        case _Kind.DRIVER:
            return error(f"the GPU's driver failed{context.during}: {last_words} {RECOVERED}", place)
        case _:
            what = _hard_fault(status, address)
    at = f" (pc {pc:#x})" if pc and not place.file else ""
    return error(f"{what}{place}{at}{context.during}. {RECOVERED} {advice}", place)


def argument_error(refusal: bytes, function: Function) -> errors.DeviceError:
    reason, index, axis, expected, found = struct.unpack("<5I", refusal)
    argument = f"arg{index}"
    match reason:
        case Reason.BAD_COUNT:
            problem = f"the number of arguments is expected to equal {expected}, got {found}"
        case Reason.BAD_PASSING:
            kinds = ("an array", "an integer")
            problem = f"{argument} is expected to be {kinds[expected]}, got {kinds[found]}"
        case Reason.BAD_DTYPE:
            problem = f"{argument}.dtype is expected to equal {dtype_of(expected)}, got {dtype_of(found)}"
        case Reason.BAD_RANK:
            problem = f"{argument}.ndim is expected to equal {expected}, got {found}"
        case Reason.BAD_EXTENT:
            problem = f"{argument}.shape[{axis}] is expected to equal {expected}, got {found}"
        case _:
            return refusal_error(refusal)
    parameters = ", ".join(
        f"{p.name}: {p.dtype}{'' if p.shape is None else list(p.shape)}" for p in function.parameters
    )
    return errors.ArgumentError(f"{problem}. Call it as {function.name}({parameters}).")


def refusal_error(refusal: bytes) -> errors.DeviceError:
    reason = Reason(struct.unpack_from("<I", refusal)[0])
    return errors.DeviceError(
        f"the device refused a request ({reason.name}). Another program may be using it; open the session again."
    )
