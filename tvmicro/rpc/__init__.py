"""The link to a device, and sessions over it. See docs/runtime.md."""

from tvmicro.rpc.array import DeviceArray
from tvmicro.rpc.errors import (
    ArgumentError,
    ArrayError,
    DeviceError,
    FaultError,
    HangError,
    HardFaultError,
    LinkError,
    MismatchError,
    OutOfMemoryError,
    OverrunError,
    ResetError,
    StackOverflowError,
)
from tvmicro.rpc.session import Session
from tvmicro.rpc.timing import MeasuredCall, Timing

Call = MeasuredCall  # its name in the first release

__all__ = [
    "ArgumentError",
    "ArrayError",
    "Call",
    "DeviceArray",
    "DeviceError",
    "FaultError",
    "HangError",
    "HardFaultError",
    "LinkError",
    "MeasuredCall",
    "MismatchError",
    "OutOfMemoryError",
    "OverrunError",
    "ResetError",
    "Session",
    "StackOverflowError",
    "Timing",
]
