"""Tables and progress bars."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from tvmicro.errors import printable

# Without markup, a name from a model cannot style the terminal.
console = Console(markup=False, emoji=False, highlight=False)
if not console.is_terminal:
    console.width = 240  # a file or a pipe has no edge to wrap at
messages = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with > aligns its column to the right."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        if header.startswith(">"):
            # On a terminal, the heading of some numbers is stacked before any name is cut short.
            heading = header[1:].replace(" ", "\n") if console.is_terminal else header[1:]
            result.add_column(heading, justify="right", overflow="fold")
        else:
            result.add_column(header, overflow="ellipsis" if header == "Kernel" else "fold")
    for row in rows:
        result.add_row(*(f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row))
    return result


@contextmanager
def stages(first: str = "") -> Iterator[Callable[[str, int, int], None]]:
    """A bar, and the function that tells it (description, done, total)."""
    with Progress(console=messages, transient=True, redirect_stdout=False, disable=not messages.is_terminal) as bar:
        task = bar.add_task(first, total=None)
        yield lambda description, done, total: bar.update(task, description=description, completed=done, total=total)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """For one stage."""
    with stages(description) as advance:
        yield partial(advance, description)
