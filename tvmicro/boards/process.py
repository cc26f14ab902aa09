"""Programs that stand in for a board, and that never outlive the Python process that started them."""

import os
import shlex
import signal
import subprocess
import tempfile
import tty
import weakref
from collections.abc import Sequence
from contextlib import suppress

from tvmicro.rpc.errors import LinkError
from tvmicro.rpc.transport import Transport


def _end(guard: subprocess.Popen[bytes], members: list[subprocess.Popen[bytes]], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the owner is leaving
        return
    with suppress(ProcessLookupError):
        os.killpg(guard.pid, signal.SIGKILL)
    for process in [guard, *members]:
        process.communicate()


class Process:
    """A program whose standard input and output are `stream`.

    It shares a process group with a shell that waits on a pipe from us. However we die, the pipe closes and the shell
    kills the group.
    """

    def __init__(self, command: Sequence[str], stream: int) -> None:
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._reported = 0
        guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0)
        members: list[subprocess.Popen[bytes]] = []
        self._end = weakref.finalize(self, _end, guard, members, os.getpid())
        try:
            members.append(
                subprocess.Popen(command, stdin=stream, stdout=stream, stderr=self._errors, process_group=guard.pid)
            )
        except OSError as error:
            self.close()
            raise LinkError(
                f"cannot start {shlex.quote(command[0])}: {error.strerror}. `tvmicro doctor` says how to get it."
            ) from None
        self._program = members[0]
        self.pid = self._program.pid

    @property
    def running(self) -> bool:
        return self._program.poll() is None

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
        self.far, self._near = os.openpty()
        tty.setraw(self._near)
        self.port = os.ttyname(self._near)

    def close(self) -> None:
        os.close(self.far)
        os.close(self._near)


class ProcessTransport(Transport):
    """The serial link of a program that has it on its standard input and output."""

    patience = 30.0
    advice = "Run `tvmicro doctor`, and check that the board's entry describes the machine that it starts."

    def __init__(self, command: Sequence[str], name: str) -> None:
        self.command = command
        super().__init__(name)

    def open(self, port: str) -> None:
        terminal = Terminal()
        try:
            super().open(terminal.port)
            self.process = Process(self.command, terminal.far)
        finally:
            terminal.close()

    def restart(self) -> bool:
        self.close()
        self.open(self.name)
        return True

    def diagnostics(self) -> str:
        return self.process.errors()

    def close(self) -> None:
        self.process.close()
        super().close()
