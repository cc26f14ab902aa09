"""What can go wrong with a device, each under its own name."""

from dataclasses import dataclass

from tvmicro.errors import Error


class DeviceError(Error):
    """The device, or the link to it, failed or refused."""


class LinkError(DeviceError):
    """The port cannot be opened, has gone, or gives no answer."""


class MismatchError(DeviceError):
    """The device speaks another version of the protocol, or runs another build."""


class ArgumentError(DeviceError):
    """A call does not match any function's signature."""


class ArrayError(DeviceError):
    """An array is freed, lost or foreign, or an access does not fit it."""


class OutOfMemoryError(DeviceError):
    def __init__(self, requested: int, free: int, largest: int) -> None:
        self.requested, self.free, self.largest = requested, free, largest
        super().__init__(
            f"the device is out of memory: {requested:,} bytes were asked for, and {free:,} are free "
            f"(the largest array that fits has {largest:,}). Free some arrays, or use a board with more RAM."
        )


@dataclass(frozen=True)
class Location:
    function: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return (f" in {self.function}" if self.function else "") + (f" at {self.file}:{self.line}" if self.file else "")


class FaultError(DeviceError):
    """The firmware could not go on. By the time that this is raised, the board has been restarted."""

    def __init__(self, message: str, location: Location) -> None:
        self.function, self.file, self.line = location.function, location.file, location.line
        super().__init__(message)


class HardFaultError(FaultError):
    """A bad address or instruction, a fatal signal, or abort()."""


class StackOverflowError(FaultError):
    """A call used more stack than the firmware has."""


class OverrunError(FaultError):
    """A call wrote outside an array."""


class HangError(FaultError):
    """A call did not return in time."""


class ResetError(FaultError):
    """The board restarted by itself."""
