"""Writing results whole or not at all."""

import tempfile
from collections.abc import Mapping
from pathlib import Path


def _encoded(content: str | bytes) -> bytes:
    """A file's name that is not valid UTF-8 may stand in the text."""
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Nothing in `folder` changes, nor is it made, until every file has been written in full on the same disk."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    with tempfile.TemporaryDirectory(dir=nearest, prefix=".partial-") as staging:
        staged = {folder / name: Path(staging, str(index)) for index, name in enumerate(files)}
        for path, content in zip(staged.values(), files.values(), strict=True):
            path.write_bytes(_encoded(content))
        for target in staged:
            target.parent.mkdir(parents=True, exist_ok=True)
        for target, path in staged.items():
            path.replace(target)


def write_file(path: Path, content: str | bytes) -> None:
    """A link keeps pointing at the file, and a pipe or a device is written to, not replaced."""
    if path.exists() and not path.is_file():
        path.write_bytes(_encoded(content))
    else:
        path = path.resolve()
        write_files(path.parent, {path.name: content})
