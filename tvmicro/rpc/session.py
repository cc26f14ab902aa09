"""Drives a device: arrays, calls and timings."""

import difflib
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tvmicro.errors import UsageError
from tvmicro.module import Function
from tvmicro.rpc import faults
from tvmicro.rpc.array import DeviceArray, converted, measure_memory
from tvmicro.rpc.device import Device
from tvmicro.rpc.errors import ArgumentError, Location
from tvmicro.rpc.protocol import MAX_ARGUMENTS, Kind, words
from tvmicro.rpc.timing import Batch, MeasuredCall, Timing

Argument = DeviceArray | int

# How many times longer than the device's clock says a call may take by ours, before we stop trusting its watchdog.
_SLOWDOWN = {"seconds": 4, "instructions": 60}
_LONGEST_TIMEOUT = 4_000_000


class Session:
    """After a fault, the board is restarted: arrays are lost, and everything else goes on.

    `timeout` is the default limit of one call, in seconds of the device's clock.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.timeout = 2.0 if self.unit == "instructions" else 20.0  # the same work for a core of 100 MHz
        self._functions = {function.name: (i, function) for i, function in enumerate(device.description.functions)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.device.close()

    @property
    def build_id(self) -> str:
        return self.device.build_id

    @property
    def board_name(self) -> str:
        return self.device.description.board

    @property
    def unit(self) -> str:
        """Of every time: "seconds", or on an emulator "instructions" or "emulator ticks"."""
        return self.device.clock.unit

    @property
    def log(self) -> list[str]:
        """The last lines that the firmware has printed."""
        return list(self.device.link.log)

    @property
    def functions(self) -> list[str]:
        return list(self._functions)

    @property
    def free_memory(self) -> int:
        return measure_memory(self.device)[0]

    def reset(self) -> None:
        self.device.reset()

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike) -> DeviceArray:
        return DeviceArray(self.device, shape, dtype)

    def array(self, values: ArrayLike, dtype: DTypeLike | None = None) -> DeviceArray:
        given = np.asarray(values) if dtype is None else converted(np.asarray(values), np.dtype(dtype))
        array = self.zeros(given.shape, given.dtype)
        if np.frombuffer(given.tobytes(), np.uint8).any():
            array.write(given)
        return array

    def signature(self, name: str) -> Function:
        if name not in self._functions:
            known = difflib.get_close_matches(name, self._functions) or self.functions[:20]
            raise ArgumentError(f"the firmware has no function {name!r}. It has {', '.join(known) or 'none at all'}.")
        return self._functions[name][1]

    def function(self, name: str, timeout: float | None = None) -> Callable[..., MeasuredCall]:
        """Takes device arrays and integers."""
        self.signature(name)

        def call(*arguments: Argument) -> MeasuredCall:
            batch = self._run(name, arguments, timeout, 1)
            return MeasuredCall(self.device.clock.time(batch), self.unit, batch.stack)

        return call

    def time_evaluator(
        self, name: str, number: int = 1, repeat: int = 1, min_repeat_ms: float = 0, timeout: float | None = None
    ) -> Callable[..., Timing]:
        """Times `repeat` loops of `number` calls. It raises the number until a loop is long enough to measure."""
        self.signature(name)
        if not (1 <= number < 2**32 and repeat >= 1 and 0 <= min_repeat_ms < math.inf):
            raise UsageError(
                f"number and repeat must be at least 1, and min_repeat_ms at least 0; "
                f"got {number}, {repeat} and {min_repeat_ms}."
            )
        clock = self.device.clock

        def evaluate(*arguments: Argument) -> Timing:
            run = partial(self._run, name, arguments, timeout)
            batches: list[Batch] = []
            calls = int(number)
            # One call warms the caches, and tells how long to wait for many. An instruction count needs no warmth.
            last = None if calls == 1 and self.unit == "instructions" else run(1)
            while len(batches) < repeat:
                last = run(calls, calls * clock.seconds(last) if last else 0)
                batches.append(last)
                if (enough := clock.enough_calls(last, min_repeat_ms / 1000)) != calls:
                    calls, batches = enough, []
            overhead = min(batch.overhead for batch in batches)  # any more was an interruption
            results = tuple(clock.time(replace(batch, overhead=overhead)) for batch in batches)
            return Timing(results, self.unit, calls, max(batch.stack for batch in batches))

        return evaluate

    def _run(
        self, name: str, arguments: Sequence[Argument], timeout: float | None, number: int, expected: float = 0
    ) -> Batch:
        index, function = self._functions[name]
        seconds = self.timeout if timeout is None else timeout
        if not seconds > 0:
            raise UsageError(f"a timeout is a positive number of seconds, got {seconds}.")
        seconds = min(seconds, _LONGEST_TIMEOUT)
        if len(arguments) > MAX_ARGUMENTS:
            raise ArgumentError(f"{name} takes {len(function.parameters)} arguments, got {len(arguments)}.")
        with self.device.lock:
            encoded = [self._encode(i, argument) for i, argument in enumerate(arguments)]
            arrays = {a.handle(): (f"arg{i}", a.nbytes) for i, a in enumerate(arguments) if isinstance(a, DeviceArray)}
            symbols = self.device.symbols
            reply = self.device.request(
                Kind.CALL,
                words(index, number, math.ceil(seconds * 1000)) + b"".join(encoded),
                call=lambda: faults.Context(name, symbols.of(name) if symbols else Location(name), seconds, arrays),
                busy=(seconds + expected) * _SLOWDOWN.get(self.unit, _SLOWDOWN["seconds"]),
            )
        if reply.kind == Kind.REFUSED:
            raise faults.argument_error(reply.body, function)
        return Batch(number, *struct.unpack("<QQI", reply.body))

    def _encode(self, index: int, argument: object) -> bytes:
        if isinstance(argument, DeviceArray):
            return words(0, argument.handle(self.device))
        if not isinstance(argument, int | np.integer):
            raise ArgumentError(
                f"arg{index} is a {type(argument).__name__}, not a device array or an integer. "
                "Put values on the device with session.array(...)."
            )
        if not -(2**31) <= int(argument) < 2**31:
            raise ArgumentError(f"arg{index} is {argument}, which does not fit an int32. Pass it in an array.")
        return words(1, int(argument) % 2**32)
