"""From the labels that samples have to the numbers of classes."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmicro.deploy.data.reading import Reading, about
from tvmicro.errors import UsageError

log = logging.getLogger(__name__)

_MOST_CLASSES = 10_000


def plain(name: str) -> str:
    """The same in any letter case and with any spaces, and whether a number is written 3, 03 or 3.0."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return match[1].lstrip("0") or "0" if (match := re.fullmatch(r"\+?(\d+)(?:[.,]0*)?", text)) else text


def listed_classes(path: Path) -> list[str]:
    """A name on each line. All may have their number before them, as Teachable Machine writes them."""
    with about(path):
        names = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    numbered = [re.fullmatch(rf"{number}[\s,;:]+(.+)", name) for number, name in enumerate(names)]
    names = [match[1] for match in numbered if match] if all(numbered) else names
    if not names or len(set(map(plain, names))) < len(names):
        raise UsageError(f"{path} is empty or names a class twice. List each class once, on a line of its own.")
    return names


@dataclass(frozen=True)
class Labels:
    """One for each sample, as the data spells it. `folders` names the classes, if each has one."""

    source: Path
    given: Sequence[str]
    reading: Reading
    folders: Sequence[str] = ()

    def _is_surprising(self, order: list[str]) -> bool:
        """10 sorts before 2, and a label that was once typed in capitals before all others."""
        if all(map(str.isdecimal, order)):
            return order != sorted(order, key=int)
        return not self.folders and order != sorted(order, key=plain)

    def _by_sorting(self, count: int | None) -> list[str]:
        names = sorted(self.folders or {plain(name): name for name in reversed(self.given)}.values())
        advice = "List the model's classes in order in a file, and give it as --labels."
        if count is not None and len(names) > count:
            listing = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
            raise UsageError(f"{self.source} has {len(names)} classes ({listing}), and the model {count}. Check both.")
        if len(set(map(plain, names))) < len(names):
            raise UsageError(f"{self.source} has two folders for one class. Join them.")
        is_counting = [plain(name) for name in names] == list(map(str, range(len(names))))
        if count is not None and len(names) < count and not is_counting:
            problem = f"has {len(names)} classes, and the model {count}, so they may be numbered wrongly"
            log.warning("%s %s. %s", self.source, problem, advice)
        elif self._is_surprising(names):
            order = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
            log.warning("The classes are numbered in the order %s. Is that wrong? %s", order, advice)
        return names

    def numbered(self, count: int | None) -> tuple[list[str], list[int]]:
        """The names of a model's `count` classes, and each sample's class. Some models do not show their count."""
        keys = {name: plain(name) for name in {*self.given}}
        are_numbers = all(re.fullmatch(r"-?(\d*[.,])?\d+", key) for key in keys.values())
        if self.reading.labels:
            names = listed_classes(Path(self.reading.labels))
            if count not in (None, len(names)):
                raise UsageError(f"{self.reading.labels} lists {len(names)} classes, and the model has {count}.")
        else:
            names = [] if are_numbers and not self.folders else self._by_sorting(count)
        numbers = {plain(name): number for number, name in enumerate(names)}
        if are_numbers and not numbers.keys() >= set(keys.values()):
            numbers = {key: int(key) for key in keys.values() if re.fullmatch(r"\d{1,9}", key)}
        count = count or len(names) or min(max(numbers.values(), default=0) + 1, _MOST_CLASSES)
        for index, name in enumerate(self.given):
            if numbers.get(keys[name], count) >= count:
                known = f"in {self.reading.labels}" if names else f"from 0 to {count - 1}"
                raise UsageError(
                    f"{self.source}: the label {name!r} of sample {index + 1} is not among the classes {known}. "
                    "Correct it, or list the labels in the order of the model's classes in a file for --labels."
                )
        return [*names, *map(str, range(len(names), count))], [numbers[keys[name]] for name in self.given]
