"""Programs that stand in for a board, and that never outlive the Python process that started them."""

import os
import shlex
import signal
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tvmicro.errors import UsageError
from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport

_KILLERS = "See whether this computer ran out of memory, or another program ended it."


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _end(guard: subprocess.Popen[bytes], members: list[subprocess.Popen[bytes]], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the owner is leaving
        return
    with suppress(ProcessLookupError):
        os.killpg(guard.pid, signal.SIGKILL)
    for process in [guard, *members]:
        process.communicate()


class Process:
    """A program whose standard input and output are `stream`. Without one, its output counts as `errors`.

    It shares a process group with a shell that waits on a pipe from us. However we die, the pipe closes and the shell
    kills the group.
    """

    def __init__(self, command: Sequence[str], stream: int | None = None, **settings: Any) -> None:
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._reported = 0
        guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0)
        members: list[subprocess.Popen[bytes]] = []
        self._end = weakref.finalize(self, _end, guard, members, os.getpid())
        try:
            streams = (subprocess.DEVNULL, self._errors) if stream is None else (stream, stream)
            settings = {"stdin": streams[0], "stdout": streams[1], "stderr": self._errors} | settings
            members.append(subprocess.Popen(command, process_group=guard.pid, **settings))
        except OSError as error:
            self.close()
            raise LinkError(
                f"cannot start {shlex.quote(command[0])}: {error.strerror}. `tvmicro doctor` says how to get it."
            ) from None
        self._program = members[0]
        self.pid = self._program.pid

    @property
    def status(self) -> int | None:
        return self._program.poll()

    @property
    def running(self) -> bool:
        return self.status is None

    def errors(self) -> str:
        """What is new on its standard error."""
        if self._errors.closed:
            return ""
        self._errors.seek(self._reported)
        text = self._errors.read()
        self._reported += len(text)
        return text.decode(errors="replace")

    def close(self) -> None:
        self._end()
        self._errors.close()


class Terminal:
    """A pseudo-terminal: a program takes `far` as its end of the cable, and pyserial opens `port`."""

    def __init__(self) -> None:
        if not hasattr(os, "openpty"):
            raise UsageError("emulators and `host` need a pseudo-terminal, which Windows lacks. Use WSL.")
        import tty

        self.far, near = os.openpty()
        self._closers = [weakref.finalize(self, os.close, end) for end in (self.far, near)]
        tty.setraw(near)
        self.port = os.ttyname(near)

    def close(self) -> None:
        for close in self._closers:
            close()


class FinishedError(LinkError):
    """The program has ended without a failure, and all of its output has been read."""


class ProcessTransport(Transport):
    """The serial link of a program that has it on its standard input and output.

    A terminal drops its unread bytes when its far end closes, so that end is held here and outlasts the program.
    """

    starts_board = True
    patience = 30.0
    resets = "a call of exit() or a reset"
    advice = "Run `tvmicro doctor`, and check that the board's entry describes the machine that it starts."

    def __init__(self, command: Sequence[str], name: str) -> None:
        self.command = command
        super().__init__(name)

    def open(self, port: str) -> None:
        self._terminal = Terminal()
        super().open(self._terminal.port)
        self.process = Process(self.command, self._terminal.far)

    def read(self) -> bytes:
        status = self.process.status  # first, so that its last bytes cannot come after the read
        data = super().read()
        if status is None or data:
            return data
        if status < 0:
            raise self._lost(f"its program was killed by signal {-status}, {signal.strsignal(-status)}", _KILLERS)
        error = self._lost(f"its program has ended with status {status}")
        raise error if status else FinishedError(str(error))

    def write(self, data: bytes) -> None:
        if self.process.running:  # otherwise `read` reports it, after the program's last bytes
            super().write(data)

    def diagnostics(self) -> str:
        return self.process.errors()

    def shut(self) -> None:
        self.process.close()
        super().shut()
        self._terminal.close()
