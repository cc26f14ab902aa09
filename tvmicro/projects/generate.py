"""From a compiled model to the files of a project."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tvmicro.boards import Board, TooLargeError
from tvmicro.boards.firmware import check_fit, room
from tvmicro.boards.platform import Application, find_platform
from tvmicro.boards.server import Server, server_application
from tvmicro.boards.zephyr.board import ZephyrBoard
from tvmicro.codegen import Program
from tvmicro.deploy.firmware import placed_on
from tvmicro.deploy.samples import Sample, random_samples
from tvmicro.digest import digest
from tvmicro.errors import ModelError, UsageError
from tvmicro.projects import kinds
from tvmicro.projects.manifest import Kind, Manifest, checksum
from tvmicro.projects.update import Changes, update
from tvmicro.resources import render


def _check_fit(program: Program, board: Board, flash: int = 0, buffers: Sequence[int] = ()) -> None:
    try:
        check_fit(board, program.constant_bytes + flash, [program.arena, *buffers], program.plan.stack)
    except TooLargeError as error:
        raise ModelError(str(error)) from None


def _fitted(program: Program, board: Board, flash: int = 0, buffers: Sequence[int] = ()) -> Program:
    """With its arena in the fastest RAM that holds it, beside so many more bytes of flash and these buffers."""
    _check_fit(program, board, flash, buffers)
    if not isinstance(board, ZephyrBoard) or program.options.arena_section:
        return program
    system = board.ram - room(board, program.plan.stack).ram + sum(buffers)
    return replace(program, options=replace(program.options, arena_section=board.section_for(program.arena, system)))


def _application(program: Program, board: Board, kind: Kind, sample: Sample | None) -> Application:
    if kind == "standalone":
        sample = random_samples(program.model, 1)[0] if sample is None else sample
        return kinds.standalone(_fitted(program, board, flash=sum(array.nbytes for array in sample)), board, sample)
    if sample is not None:
        raise UsageError(f"a {kind} project has no built-in sample. Drop --input, or add --kind standalone.")
    if kind == "mlperf-tiny":
        benchmark = kinds.find_benchmark(program.model)
        return kinds.mlperf_tiny(_fitted(program, board, buffers=[benchmark.ram]), benchmark)
    _check_fit(program, board)
    return server_application(program.module, board)


def render_project(
    program: Program, board: Board, kind: Kind, sample: Sample | None = None
) -> tuple[dict[str, str | bytes], Manifest]:
    kinds.check_name(program.name)
    if board.platform == "external":
        raise UsageError(f"{board.name} has a project of your own. Add the model to it with `tvmicro compile`.")
    if board.stack and board.stack < (needed := program.plan.stack + kinds.APPLICATION_STACK):
        raise UsageError(f"a stack of {board.stack:,} bytes is too small for the model. Give it at least {needed:,}.")
    if isinstance(board, ZephyrBoard) and kind == "standalone":
        board = board.changed(console=True)
    application = _application(placed_on(program, board), board, kind, sample)
    files: dict[str, str | bytes] = {**find_platform(board.platform).render(application, board), **application.binaries}
    files["README.md"] = render("projects/README.md.j2", name=program.name, board=board, kind=kind)
    files[".gitignore"] = "/build/\n"
    keys = board.model_dump(mode="json")
    checksums = {name: checksum(c if isinstance(c, bytes) else c.encode()) for name, c in sorted(files.items())}
    manifest = Manifest(kind=kind, name=program.name, board=keys, board_checksum=digest(keys), files=checksums)
    if isinstance(application, Server):
        manifest.build_id, manifest.symbols = application.build_id, dict(application.symbols)
    return files, manifest


def write_project(
    program: Program,
    board: Board,
    folder: str | Path,
    kind: Kind = "host-driven",
    sample: Sample | None = None,
    force: bool = False,
) -> Changes:
    """Write a project, or bring one up to date. Only `force` replaces a file that its owner has changed."""
    return update(Path(folder), *render_project(program, board, kind, sample), force)
