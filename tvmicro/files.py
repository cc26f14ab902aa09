"""Writing results whole or not at all."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def writing(name: Path | str) -> Iterator[None]:
    """Puts the name on a failure. That of a write has none, and that of a temporary file one that nobody knows."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(name)) from None


def _encoded(content: str | bytes) -> bytes:
    """A file's name that is not valid UTF-8 may stand in the text."""
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Nothing in `folder` changes, nor is it made, until every file has been written in full on the same disk."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    targets = {folder / name: content for name, content in files.items()}
    with writing(next(iter(targets), folder)):
        staging = tempfile.TemporaryDirectory(dir=nearest, prefix=".partial-")
    with staging:
        staged = {target: Path(staging.name, str(index)) for index, target in enumerate(targets)}
        for target, path in staged.items():
            with writing(target):
                path.write_bytes(_encoded(targets[target]))
        for target in staged:
            target.parent.mkdir(parents=True, exist_ok=True)
        for target, path in staged.items():
            with writing(target):
                path.replace(target)


def write_file(path: Path, content: str | bytes) -> None:
    """A link keeps pointing at the file, and a pipe or a device is written to, not replaced."""
    if path.exists() and not path.is_file():
        with writing(path):
            path.write_bytes(_encoded(content))
    else:
        path = path.resolve()
        write_files(path.parent, {path.name: content})
