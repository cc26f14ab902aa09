"""Functions and source lines of addresses in an ELF image."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from tvmicro.rpc.errors import Location

_Function = tuple[range, str]
_Line = tuple[range, str, int]


def _functions(elf: Any) -> Iterator[_Function]:
    table = elf.get_section_by_name(".symtab")
    thumb = 1 if elf["e_machine"] == "EM_ARM" else 0
    for symbol in table.iter_symbols() if table else ():
        if symbol["st_info"]["type"] == "STT_FUNC":
            start = symbol["st_value"] & ~thumb
            yield range(start, start + symbol["st_size"]), symbol.name


def _lines(elf: Any, sources: Mapping[str, Path]) -> Iterator[_Line]:
    def find(name: bytes) -> Path | None:
        return sources.get(PurePath(name.decode(errors="replace")).name)

    dwarf = elf.get_dwarf_info()
    for unit in dwarf.iter_CUs():
        name = unit.get_top_DIE().attributes.get("DW_AT_name")
        if not name or not find(name.value) or not (program := dwarf.line_program_for_CU(unit)):
            continue
        rows = [entry.state for entry in program.get_entries() if entry.state]
        unnumbered = [None] if program["version"] < 5 else []  # files then count from 1
        paths = [*unnumbered, *(find(entry.name) for entry in program["file_entry"])]
        discarded = bool(rows) and rows[0].address == 0  # the linker moves unused code to address 0
        for row, following in pairwise(rows):
            if row.end_sequence:
                discarded = following.address == 0
            elif not discarded and paths[row.file]:
                yield range(row.address, following.address), str(paths[row.file]), row.line


def address_of(image: Path, symbol: str) -> int | None:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with image.open("rb") as stream, suppress(ELFError):
        table: Any = ELFFile(stream).get_section_by_name(".symtab")
        if found := table and table.get_symbol_by_name(symbol):
            return int(found[0]["st_value"])
    return None


class ElfSymbols:
    """Reads the image only when there is a fault to explain. Only the project's own sources have lines."""

    def __init__(self, image: Path, folder: Path, symbols: Mapping[str, str]) -> None:
        self._image, self._folder, self._symbols = image, folder, symbols

    def at(self, address: int) -> Location:
        functions, lines = self._tables
        # The compiler names its specialised copies like f.constprop.0.
        function = next((name.partition(".")[0] for span, name in functions if address in span), None)
        return next(
            (Location(function, file, line) for span, file, line in lines if address in span), Location(function)
        )

    def of(self, function: str) -> Location:
        symbol = self._symbols.get(function, function)
        start = next((span.start for span, name in self._tables[0] if name == symbol), -1)
        return replace(self.at(start), function=symbol)

    @cached_property
    def _tables(self) -> tuple[list[_Function], list[_Line]]:
        from elftools.common.exceptions import DWARFError, ELFError
        from elftools.elf.elffile import ELFFile

        sources = {path.name: path for part in ("runtime", "src") for path in (self._folder / part).rglob("*")}
        try:
            with self._image.open("rb") as stream:
                elf: Any = ELFFile(stream)
                return list(_functions(elf)), list(_lines(elf, sources))
        except (OSError, ELFError, DWARFError):  # the fault matters more than its place
            return [], []
