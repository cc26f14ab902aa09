"""The mappings of boards.yaml, read as people write them."""

import difflib
import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Self

import pydantic

from tvmicro.errors import UsageError
from tvmicro.sizes import parse_size
from tvmicro.targets import TARGETS


def suggestion(word: str, known: Iterable[str]) -> str:
    """Part numbers differ in a few digits, so one with several must be all but equal."""
    likeness = 0.85 if sum(map(str.isdigit, word)) > 3 else 0.6
    close = difflib.get_close_matches(word.lower(), list(known), 1, likeness)
    return f" Did you mean {close[0]!r}?" if close else ""


def unknown(what: str, word: str, known: Collection[str]) -> str:
    hint = suggestion(word, known) or f" The {what}s are {', '.join(known)}."
    return f"unknown {what} {word!r}.{hint}"


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


Size = Annotated[int, pydantic.BeforeValidator(parse_size), pydantic.Field(gt=0, lt=2**32)]
Words = Annotated[tuple[str, ...], pydantic.BeforeValidator(_words)]
Name = Annotated[str, pydantic.StringConstraints(to_lower=True, strip_whitespace=True)]


def _known_cpu(cpu: str) -> str:
    if cpu not in TARGETS:
        raise ValueError(unknown("CPU", cpu, TARGETS))
    return cpu


Cpu = Annotated[Name, pydantic.AfterValidator(_known_cpu)]


class Settings(pydantic.BaseModel):
    """A mapping in boards.yaml. Keys have any letter case; an unknown one is an error, an empty one its default."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        values = {str(key).lower(): value for key, value in data.items()}
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return {key: value for key, value in values.items() if value is not None}

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            problems = (
                ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ").rstrip(".")])
                for problem in error.errors()
            )
            raise UsageError(f"{where}: {'; '.join(problems)} (see docs/boards.md)") from None
