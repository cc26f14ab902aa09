"""Functions and source lines of addresses in an ELF image."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from tvmicro.rpc.errors import Location


def _function_symbols(elf: Any) -> list[tuple[str, int, int]]:
    table = elf.get_section_by_name(".symtab")
    symbols = table.iter_symbols() if table else ()
    thumb = 1 if elf["e_machine"] == "EM_ARM" else 0
    return [(s.name, s["st_value"] & ~thumb, s["st_size"]) for s in symbols if s["st_info"]["type"] == "STT_FUNC"]


def _line(elf: Any, address: int, folder: Path) -> tuple[str, int] | tuple[None, None]:
    """Only lines of the project count, since a library's sources are not at hand."""
    dwarf = elf.get_dwarf_info()
    for unit in dwarf.iter_CUs():
        name = unit.get_top_DIE().attributes.get("DW_AT_name")
        if not name or not _find(folder, name.value) or not (program := dwarf.line_program_for_CU(unit)):
            continue
        rows = [entry.state for entry in program.get_entries() if entry.state]
        discarded = rows[0].address == 0 if rows else False  # the linker moves unused code to address 0
        for row, following in pairwise(rows):
            if row.end_sequence:
                discarded = following.address == 0
            elif not discarded and row.address <= address < following.address:
                entry = program["file_entry"][row.file - (program["version"] < 5)]
                if path := _find(folder, entry.name):
                    return str(path), row.line
    return None, None


def _find(folder: Path, name: bytes) -> Path | None:
    base = PurePath(name.decode(errors="replace")).name
    return next((path for part in ("src", "runtime") if (path := folder / part / base).is_file()), None)


class ElfSymbols:
    """Reads the image only when there is a fault to explain."""

    def __init__(self, image: Path, folder: Path, symbols: Mapping[str, str]) -> None:
        self._image, self._folder, self._symbols = image, folder, symbols

    def at(self, address: int) -> Location:
        return self._locate(address, None) if address > 0 else Location()

    def of(self, function: str) -> Location:
        symbol = self._symbols.get(function, function)
        return self._locate(None, symbol)

    def _locate(self, address: int | None, symbol: str | None) -> Location:
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile

        try:
            with self._image.open("rb") as stream:
                elf = ELFFile(stream)
                for name, start, size in _function_symbols(elf):
                    if name == symbol or (address is not None and start <= address < start + size):
                        # The compiler names its specialised copies like f.constprop.0.
                        return Location(name.partition(".")[0], *_line(elf, address or start, self._folder))
        except (OSError, ELFError):
            pass
        return Location(symbol)
