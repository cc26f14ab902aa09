"""CSV files: one sample in the whole file, or one in each row."""

import csv
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tvmicro.deploy.data.classes import plain
from tvmicro.deploy.data.reading import Reading
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Tensor

log = logging.getLogger(__name__)

_LABEL_NAMES = ("label", "labels", "class", "target")
_INDEX_NAMES = ("", "unnamed: 0")  # of the row numbers that pandas writes
_HEAD_ROWS, _HEAD_CHARACTERS = 32, 1 << 16


class Row(NamedTuple):
    line: int
    cells: list[str]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\N{MINUS SIGN}]?([.,]*\d[\d.,]*(e[-+]?\d+)?|nan|inf)", cell, re.IGNORECASE))


def _is_comment(row: Row) -> bool:
    """A spreadsheet's #N/A among numbers is none."""
    first = row.cells[0]
    return first.split()[:1] == ["#"] or (first.startswith("#") and not any(map(_is_number, row.cells)))


def _counts(cells: Sequence[str]) -> bool:
    """As the names that pandas gives to columns do."""
    numbers = [cell for cell in cells if _is_number(cell)]
    return len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))


class Table:
    """Titles, a header, comments and blank rows are passed over."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self._reading = path, reading
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_HEAD_CHARACTERS)
        text = "\n".join(line for line in text.split("\n") if not re.search(r"^\s*#", line))
        most = max(map(text.count, "\t;|,"))
        # Where another mark parts the cells, each may hold a comma.
        self._separator = next((mark for mark in "\t;|," if 3 * text.count(mark) >= most > 0), " ")
        self._decimal_marks: set[str] = set()
        head = list(islice(self._all_rows(), _HEAD_ROWS))
        numeric = [row for row in head if any(map(_is_number, row.cells)) and not _is_comment(row)]
        if not numeric:
            raise UsageError("it holds no numbers. Give a CSV file of real values.")
        self.width = max(Counter(len(row.cells) for row in numeric).items(), key=lambda pair: pair[::-1])[0]
        following = [*head[1:], None]
        first = next((n for n, row in enumerate(head) if not self._is_preamble(row, following[n])), len(head) - 1)
        self._head = head[first:]
        self._header = next((row.cells for row in head[:first] if len(row.cells) == self.width), [])
        self._names = [plain(name.lstrip("#")) for name in self._header]
        ignored = {self._column(name, "--ignore-column") for name in reading.ignore_column}
        if self._names[:1] and self._names[0] in _INDEX_NAMES:
            ignored.add(0)
        self._columns = [column for column in range(self.width) if column not in ignored]
        self._label = self._named_label()

    def _all_rows(self) -> Iterator[Row]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=self._separator, skipinitialspace=True)
            try:
                for raw in reader:
                    cells = [cell.strip() for cell in raw]
                    while cells and not cells[-1]:
                        cells.pop()
                    if cells:
                        yield Row(reader.line_num, cells)
            except csv.Error as error:
                raise UsageError(f"line {reader.line_num} is not CSV ({error}). Check its quotation marks.") from None

    def _is_preamble(self, row: Row, following: Row | None) -> bool:
        numbers = sum(map(_is_number, row.cells))
        if not numbers or _is_comment(row):
            return True
        if len(row.cells) != self.width:
            return 2 * numbers <= len(row.cells)
        if not following or not _counts(row.cells):
            return False
        pairs = zip(row.cells, following.cells, strict=False)
        return any(
            plain(cell) in (*_LABEL_NAMES, plain(self._reading.label_column or "label"))
            or (_is_number(below) and not (_is_number(cell) and below.lstrip("-").isdecimal()))
            for cell, below in pairs
        )

    def _column(self, name: str, option: str) -> int:
        places = {"first": 0, "last": self.width - 1} | {str(n + 1): n for n in range(self.width)}
        places |= {own: n for n, own in enumerate(self._names) if not own.isdecimal()}
        if (column := places.get(plain(str(name)))) is None:
            names = f"a name from its header ({', '.join(self._header[:6])}...), " if self._header else ""
            raise UsageError(f"it has no column {name!r}. Give {option} {names}first, last, or 1 to {self.width}.")
        return column

    def _named_label(self) -> int | None:
        if self._reading.label_column is not None:
            return self._column(self._reading.label_column, "--label-column")
        named = [column for column in self._columns if self._names and self._names[column] in _LABEL_NAMES]
        if len(named) > 1:
            raise UsageError(f"{len(named)} of its columns could hold the labels. Name one with --label-column.")
        return named[0] if named else None

    def rows(self) -> Iterator[Row]:
        for row in self._all_rows():
            if row.line < self._head[0].line or row.cells == self._header or _is_comment(row):
                continue
            if len(row.cells) != self.width:
                raise UsageError(f"line {row.line} has {len(row.cells)} cells, and most have {self.width}. Mend it.")
            yield row

    def _number(self, row: Row, column: int) -> float:
        cell, place = row.cells[column], f"line {row.line}, column {column + 1}"
        text = cell.replace("\N{MINUS SIGN}", "-")
        if self._separator != ";" and re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
            raise UsageError(f"{place}: {cell!r} could be read in two ways. Write a decimal point, and no other mark.")
        try:
            if math.isfinite(number := float(text.replace(",", "."))):
                return number
        except ValueError:
            pass
        raise UsageError(f"{place}: {cell!r} is not a number. Correct it, or give --ignore-column {column + 1}.")

    def values(self, row: Row) -> Array:
        columns = [column for column in self._columns if column != self._label]
        cells = [row.cells[column] for column in columns]
        text = "".join(cells)
        self._decimal_marks |= {mark for mark in ".," if mark in text}
        try:
            values = np.array(cells, float)
        except ValueError:
            values = np.array([math.nan])
        if not np.isfinite(values).all():
            values = np.array([self._number(row, column) for column in columns])
        if len(self._decimal_marks) > 1:
            raise UsageError(f"by line {row.line}, numbers have both points and commas. Write decimal points only.")
        return values

    @property
    def _value_count(self) -> int:
        return len(self._columns) - (self._label in self._columns)

    @property
    def names(self) -> list[str]:
        """Of the columns of values, if there is a header."""
        return [self._names[column] for column in self._columns if self._names and column != self._label]

    def has_a_sample_in_each_row(self, tensor: Tensor) -> bool:
        return self._value_count == tensor.size or (self._label is None and self._value_count == tensor.size + 1)

    def sample(self, tensor: Tensor) -> Array:
        """The whole file. Its columns are the tensor's last axes, or a flat tensor takes it row by row."""
        rows = list(islice(self.rows(), tensor.size + 2))
        if (len(rows) - 1) * self._value_count == tensor.size and _counts(rows[0].cells):
            rows.pop(0)
        values = np.array(list(map(self.values, rows)))
        values = values.T if self._reading.channel_axis == "first" else values
        widths = {math.prod(tensor.shape[axis:]) for axis in range(len(tensor.shape) + 1)}
        if values.size == tensor.size and (values.shape[1] in widths or tensor.size in tensor.shape):
            return values.reshape(tensor.shape)
        if values.size == tensor.size and len(values) in widths:
            advice = "If its columns are the channels that the model takes first, give --channel-axis first."
        else:
            advice = "Give one sample, or one in each row, and leave other columns out with --ignore-column."
        raise UsageError(
            f"it has {sum(1 for _ in self.rows()):,} rows of {self._value_count:,} numbers, "
            f"and the input {tensor.name!r} has the shape {tensor.shape}. {advice}"
        )

    def _unnamed_label(self, classes: int) -> int:
        """The column of words or, of the first and the last, the only one that could number the classes."""
        words = [
            c for c in self._columns if not any(_is_number(cell) for row in self._head for cell in row.cells[c:][:1])
        ]
        if len(words) == 1:
            return words[0]
        seen: dict[int, set[str]] = {column: set() for column in (self._columns[0], self._columns[-1])}
        numbers = set(map(str, range(classes)))
        for row in self.rows():
            for column in list(seen):
                seen[column].add(plain(row.cells[column]))
                if not seen[column] <= numbers:
                    del seen[column]
        if len(found := [column for column, cells in seen.items() if cells != {"0"}] or list(seen)) != 1:
            raise UsageError(
                "it has one column more than the model takes, and nothing shows which. "
                "Give --label-column first, last, a number or a name, or else --ignore-column."
            )
        log.warning("Took column %d of %s for the labels. --label-column names another.", found[0] + 1, self.path)
        return found[0]

    def survey(self, tensor: Tensor, classes: int) -> tuple[int, list[str] | None]:
        """With a sample in each row: how many there are, and their labels."""
        if self._value_count > tensor.size:
            self._label = self._unnamed_label(classes)
        if _counts(self._head[0].cells) and not self._header and len(self._head) > 1:
            log.warning(
                "Took line %d of %s for a sample, though it counts up as a header may.", self._head[0].line, self.path
            )
        if (column := self._label) is None:
            return sum(1 for _ in self.rows()), None
        labels = []
        for row in self.rows():
            if not row.cells[column]:
                raise UsageError(f"line {row.line} has no label. Give it one, or remove it.")
            labels.append(row.cells[column])
        return len(labels), labels
