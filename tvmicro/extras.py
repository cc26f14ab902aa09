"""Dependencies that only some users need."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvmicro.errors import UsageError


def how_to_install(name: str) -> str:
    return f'In tvmicro\'s folder, run `pip install ".[{name}]"`.'


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs the package {str(error.name).partition('.')[0]}, which is not installed. "
            + how_to_install(name)
        ) from None
