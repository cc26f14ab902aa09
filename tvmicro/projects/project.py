"""A project on disk."""

from dataclasses import dataclass
from pathlib import Path

import filelock
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tvmicro.boards import Board, Firmware
from tvmicro.boards.catalog import parse_board
from tvmicro.boards.platform import Footprint, find_platform
from tvmicro.errors import UsageError
from tvmicro.projects.manifest import FILE, Kind, Manifest, read_manifest


@dataclass(frozen=True)
class Project:
    folder: Path
    board: Board
    manifest: Manifest

    @property
    def kind(self) -> Kind:
        return self.manifest.kind

    def build(self) -> Firmware:
        """In folder/build, from the files as they are now."""
        with filelock.FileLock(self.folder / "build" / "build.lock"):
            image = find_platform(self.board.platform).build(self.folder, self.board)
        return Firmware(self.board, self.folder, image, self.manifest.build_id, self.manifest.symbols)


def open_project(folder: str | Path) -> Project:
    folder = Path(folder).resolve()
    if (manifest := read_manifest(folder)) is None:
        raise UsageError(f"{folder} has no {FILE}, so it is no project. `tvmicro project` writes one.")
    return Project(folder, parse_board(manifest.board, f"{folder / FILE}: board"), manifest)


def memory_used(firmware: Firmware) -> Footprint:
    """As linked. RAM counts the stack, but not the arrays that a host allocates."""
    with firmware.path.open("rb") as stream:
        sections = [s for s in ELFFile(stream).iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    return Footprint(
        flash=sum(s["sh_size"] for s in sections if s["sh_type"] != "SHT_NOBITS"),
        ram=sum(s["sh_size"] for s in sections if s["sh_flags"] & SH_FLAGS.SHF_WRITE),
    )
