"""The command line. Each command is `command` in its own module, which loads only when it is used."""

import gc
import importlib
import logging
import sys
from contextlib import suppress

import click

from tvmicro.cli.output import NoteHandler, guard_streams, note, print_json
from tvmicro.errors import Error

COMMANDS = {
    "inspect": "Show a model's layers, MACs, RAM and flash, and whether it fits.",
    "compile": "Turn a model into C.",
    "run": "Run a model on a board.",
    "check": "Compare a board's results with the reference, layer by layer.",
    "quantize": "Turn a float model into an integer one, calibrated on some data.",
    "evaluate": "Measure a model's accuracy on labelled data.",
    "profile": "Measure the time of each layer on a board.",
    "tune": "Find the fastest correct kernels for a board. Also named flash-and-tune.",
    "project": "Write a firmware project to keep.",
    "build": "Build a project.",
    "flash": "Put a project's firmware on its board.",
    "debug": "Start GDB on a project's firmware.",
    "port": "Start a port to firmware of your own.",
    "farm": "Run a board farm of emulators on this computer.",
    "boards": "List the known and the attached boards.",
    "chips": "List the known chips.",
    "calibrate": "Measure a board's flash and caches, and describe its chip.",
    "doctor": "Say what is missing on this machine, and how to get it.",
}
ALIASES = {"flash-and-tune": "tune"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = ALIASES.get(cmd_name, cmd_name)
        return importlib.import_module(f"{__name__}.{name}").command if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_Commands,
    name="tvmicro",
    commands=[click.Command(name) for name in COMMANDS],  # among which click looks for a misspelt one
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tvmicro")
def cli() -> None:
    """Compile neural networks for microcontrollers, and check, time and tune them on the board."""


def _fail(message: str, status: int) -> int:
    for line in f"error: {message}".split("\n"):
        note(line)
    if "--json" in sys.argv:
        with suppress(OSError):  # the first failure is the one to report
            print_json({"error": message})
    return status


def _run() -> int:
    try:
        return int(cli(standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "tvmicro"
        return _fail(f"{error.format_message()} See `{command} --help`.", error.exit_code)
    except click.Abort:
        return _fail("interrupted.", 130)
    except Error as error:
        return _fail(str(error), error.exit_status)
    except MemoryError:
        return _fail("this computer ran out of memory. Close other programs, or use a smaller model.", 2)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return _fail(f"{cause}. Check the path, its permissions and the free space.", 2)


def main() -> None:
    gc.set_threshold(100_000)  # a compile makes millions of objects, and few cycles
    guard_streams()
    logging.getLogger("tvmicro").addHandler(NoteHandler(logging.WARNING))
    status = _run()
    gc.freeze()  # spares a last collection on the way out
    sys.exit(status)
