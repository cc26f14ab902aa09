"""tvmicro.json: what a project is, and what each of its files held when it was generated."""

import hashlib
import json
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import pydantic

from tvmicro.errors import UsageError

FILE = "tvmicro.json"
VERSION = 1
Kind = Literal["host-driven", "standalone", "mlperf-tiny"]


def checksum(content: bytes) -> str:
    """Line ends that Git or an editor has changed are no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


class Manifest(pydantic.BaseModel):
    """`board` is whole, so that the project builds without the boards.yaml that described it."""

    version: int = VERSION
    kind: Kind
    name: str
    board: dict[str, Any]
    build_id: str | None = None
    symbols: dict[str, str] = pydantic.Field(default_factory=dict)
    files: dict[str, str]

    @pydantic.field_validator("files")
    @classmethod
    def _inside_the_project(cls, files: dict[str, str]) -> dict[str, str]:
        for name in files:
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise ValueError(f"{name} is outside the project")
        return files

    def text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / FILE
    if not path.is_file():
        return None
    advice = "Restore it, or delete it and run `tvmicro project` again."
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}. {advice}") from None
    if isinstance(values, dict) and values.get("version", VERSION) != VERSION:
        raise UsageError(
            f"{path} has version {values['version']!r}, and this tvmicro reads {VERSION}. Upgrade tvmicro."
        )
    try:
        return Manifest.model_validate(values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(
            f"{path} is damaged: {': '.join([*map(str, problem['loc']), problem['msg']])}. {advice}"
        ) from None
