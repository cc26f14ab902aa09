"""The RPC server as an application, around the functions of a module."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from tvmicro.boards.board import Board
from tvmicro.boards.platform import Application, runtime_files
from tvmicro.digest import digest
from tvmicro.errors import UsageError
from tvmicro.module import Function, Module
from tvmicro.resources import render
from tvmicro.rpc.protocol import MAX_ARGUMENTS, MAX_RANK, Description, dtype_code

SERVER_STACK = 2048  # the server's own frames, an interrupt's, and room for a call of printf
_DESCRIPTION_LINE = 90


@dataclass(frozen=True)
class Server(Application):
    build_id: str
    symbols: Mapping[str, str]


def _check(module: Module) -> None:
    for name, count in Counter(function.name for function in module.functions).items():
        if count > 1:
            raise UsageError(f"{count} functions are named {name!r}. Give each its own name.")
    for name in (*module.files, *module.binaries):
        if name in ("", ".", "..") or PurePosixPath(name).name != name or "\\" in name:
            raise UsageError(f"{name!r} cannot name a file of a module. Use a plain name without folders.")
    for function in module.functions:
        if not re.fullmatch(r"[A-Za-z_]\w*", function.symbol, re.ASCII):
            raise UsageError(f"{function.symbol!r} is not the name of a C function. Use letters, digits and _.")
        ranks = [len(parameter.shape or ()) for parameter in function.parameters]
        if len(ranks) > MAX_ARGUMENTS or max(ranks, default=0) > MAX_RANK:
            raise UsageError(
                f"{function.name} has {len(ranks)} parameters of rank up to {max(ranks)}, and a device takes "
                f"{MAX_ARGUMENTS} of rank up to {MAX_RANK}. Merge parameters or axes."
            )


def _signature(function: Function) -> dict[str, object]:
    parameters = [
        {"shape": p.shape, "code": dtype_code(np.dtype(p.dtype)), "c_type": "int32_t" if p.shape is None else "void *"}
        for p in function.parameters
    ]
    return {"symbol": function.symbol, "parameters": parameters}


def _string_literals(text: str) -> list[str]:
    """JSON's escapes of ASCII text are C's too, but for trigraphs."""
    lines = (text[i : i + _DESCRIPTION_LINE] for i in range(0, len(text), _DESCRIPTION_LINE))
    return [json.dumps(line).replace("?", r"\?") for line in lines]


def server_application(module: Module, board: Board) -> Server:
    _check(module)
    files = runtime_files("crt/server/*.[ch]") | {f"src/{name}": text for name, text in module.files.items()}
    description = Description(board.name, board.unit, module.functions).to_json()
    signatures = [_signature(function) for function in module.functions]
    stack = SERVER_STACK + max((function.stack for function in module.functions), default=0)
    binaries = {f"src/{name}": content for name, content in module.binaries.items()}
    build_id = digest(files | binaries, description, signatures, stack, board.model_dump())
    files["src/tvmicro_served.c"] = render(
        "crt/server/tvmicro_served.c.j2",
        functions=signatures,
        description=_string_literals(description),
        frame=board.frame,
        build_id=build_id,
    )
    return Server(
        files, stack, build_id, {function.name: function.symbol for function in module.functions}, binaries=binaries
    )
