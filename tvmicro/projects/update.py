"""Brings a folder up to date with generated files, and never loses what its owner wrote."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tvmicro.errors import UsageError
from tvmicro.files import write_files
from tvmicro.projects.manifest import FILE, Manifest, checksum, read_manifest


@dataclass
class Changes:
    """`kept` files hold edits, and would be generated as before. `saved` are the copies of overwritten edits."""

    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    saved: list[str] = field(default_factory=list)


def _spare_name(folder: Path, name: str) -> str:
    names = (f"{name}.orig{number or ''}" for number in itertools.count())
    return next(spare for spare in names if not (folder / spare).exists())


def update(folder: Path, files: Mapping[str, str | bytes], manifest: Manifest, force: bool) -> Changes:
    previous = read_manifest(folder)
    before = previous.files if previous else {}
    changes, clashes = Changes(), []
    for name in sorted({*files, *before}):
        path, wanted = folder / name, manifest.files.get(name)
        found = checksum(path.read_bytes()) if path.exists() else None
        if found == wanted:
            continue
        edited = found not in (None, before.get(name))
        if edited and wanted == before.get(name) and not force:
            changes.kept.append(name)
            continue
        if edited:
            clashes.append(name)
        (changes.written if wanted else changes.removed).append(name)
    if previous and previous.board_is_edited and previous.board != manifest.board:
        if force or previous.board_checksum != manifest.board_checksum:
            clashes.append(FILE)
        else:
            changes.kept.append(FILE)
            manifest = manifest.model_copy(update={"board": previous.board})
    if clashes and not force:
        raise UsageError(
            f"nothing was written, because these files in {folder} hold your own work and would be replaced: "
            f"{', '.join(clashes)}. Choose another folder, or add --force, which keeps a copy of each as NAME.orig."
        )
    copies = {_spare_name(folder, name): (folder / name).read_bytes() for name in clashes}
    changes.saved = list(copies)
    write_files(folder, {**copies, **{name: files[name] for name in changes.written}})
    for name in changes.removed:
        (folder / name).unlink()
    # Last, so that the same command finishes an update that was cut short.
    write_files(folder, {FILE: manifest.text()})
    return changes
