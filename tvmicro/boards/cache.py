"""The build cache, which several processes may share."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

_KEPT_BUILDS = 300
_IN_USE_SECONDS = 3600


def cache_folder(*parts: str) -> Path:
    root = Path(os.environ.get("TVMICRO_CACHE") or platformdirs.user_cache_path("tvmicro")).expanduser()
    folder = root.resolve().joinpath("v1", *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _lock(key: str) -> filelock.BaseFileLock:
    """Locks are shared by keys that start alike, so that they need never be deleted."""
    return filelock.FileLock(cache_folder("locks") / key[:2])


@contextmanager
def build_folder(key: str) -> Iterator[Path]:
    """The folder of one build, which nobody else changes meanwhile."""
    with _lock(key):
        folder = cache_folder("firmware", key)
        os.utime(folder)
        yield folder


def prune() -> None:
    """Delete the least recently used builds."""
    with suppress(OSError, filelock.Timeout):  # another process is at it
        folders = sorted(cache_folder("firmware").iterdir(), key=lambda folder: folder.stat().st_mtime)
        for folder in folders[:-_KEPT_BUILDS]:
            with _lock(folder.name).acquire(blocking=False):
                if time.time() - folder.stat().st_mtime < _IN_USE_SECONDS:
                    return
                shutil.rmtree(folder)
