"""tvmicro.json: what a project is, and what each of its files held when it was generated."""

import hashlib
import json
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import pydantic

from tvmicro.digest import digest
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
    board_checksum: str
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

    @property
    def board_is_edited(self) -> bool:
        return digest(self.board) != self.board_checksum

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
    if isinstance(values, dict) and (version := values.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise UsageError(f"{path} has version {version!r}, and this tvmicro reads version {VERSION}. Upgrade tvmicro.")
    try:
        return Manifest.model_validate(values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise UsageError(f"{path} is damaged: {cause}. {advice}") from None
