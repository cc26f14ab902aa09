"""Firmware that holds many candidates. One that does not fit or does not compile is left out, and costs only itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tvmicro import ctext
from tvmicro.boards import Board, Firmware, TooLargeError
from tvmicro.boards.firmware import build_firmware, check_fit
from tvmicro.boards.platform import DiskFullError
from tvmicro.errors import Error
from tvmicro.module import Function, Module, Parameter
from tvmicro.resources import render
from tvmicro.tuning.records import Outcome
from tvmicro.tuning.task import Candidate, Exam

FINDINGS = 4  # words that trial_judge writes
TRIAL_STACK = 96  # of trial_run itself
_JUDGE_FLASH, _EXAM_FLASH = 2048, 512
_MOST_FLASH = 48 << 20  # beyond this, a C compiler wants gigabytes

Reject = Callable[[Candidate, Outcome, str], None]


@dataclass(frozen=True)
class Image:
    firmware: Firmware
    trials: Sequence[tuple[Candidate, Exam]]
    arena: int


def _failure(error: Exception) -> tuple[Outcome, str]:
    if isinstance(error, TooLargeError):
        return "too_large", f"it needs {error.needed:,} bytes of {error.memory}, and the board has {error.available:,}"
    if isinstance(error, Error):
        return "build_error", str(error)
    return "build_error", f"its generator raised {type(error).__name__}: {error}"


def _flash(candidates: Sequence[Candidate]) -> int:
    data = sum(task.data_bytes for task in {candidate.task for candidate in candidates})
    return _JUDGE_FLASH + data + sum(c.needs.flash + _EXAM_FLASH for c in candidates)


def _check_fit(candidates: Sequence[Candidate], board: Board) -> None:
    needs = [candidate.needs for candidate in candidates]
    stack = max(need.stack for need in needs) + TRIAL_STACK
    if board.stack and stack > board.stack:
        raise TooLargeError(board.name, "stack", stack, board.stack)
    check_fit(board, _flash(candidates), [max(need.ram for need in needs), 4 * FINDINGS], stack)


def _fit_together(candidates: Sequence[Candidate], board: Board) -> bool:
    try:
        _check_fit(candidates, board)
    except TooLargeError:
        return False
    return _flash(candidates) <= _MOST_FLASH


def _build(candidates: Sequence[Candidate], board: Board) -> Image:
    code, exams = candidates[0].task.assemble(candidates)
    size = max(exam.size for exam in exams)
    distinct = dict.fromkeys(r.content.tobytes() for exam in exams for r in exam.regions if r.content is not None)
    contents = {content: f"content{index}" for index, content in enumerate(distinct)}
    judge = render("tuning/trials.c.j2", c=ctext, functions=code.functions, exams=exams, contents=contents, size=size)
    arena, number = Parameter("arena", np.dtype(np.uint8), (size,)), Parameter("n", np.dtype(np.int32), None)
    findings = Parameter("findings", np.dtype(np.uint32), (FINDINGS,))
    stack = max(function.stack for function in code.functions) + TRIAL_STACK
    functions = tuple(
        Function(name, f"trial_{name}", (arena, number, number, *more), stack)
        for name, more in (("prepare", ()), ("run", ()), ("judge", (findings,)))
    )
    firmware = build_firmware(Module({**code.files, "trials.c": judge}, functions, code.binaries), board)
    return Image(firmware, list(zip(candidates, exams, strict=True)), size)


def _build_apart(candidates: Sequence[Candidate], board: Board, reject: Reject) -> list[Image]:
    """Halves a set that fails until the culprits stand alone."""
    try:
        return [_build(candidates, board)]
    except (OSError, DiskFullError):
        raise
    except Exception as error:
        if len(candidates) == 1:
            build_firmware(Module({}, ()), board)  # if even this fails, the candidate is not to blame
            reject(candidates[0], *_failure(error))
            return []
    middle = len(candidates) // 2
    return [*_build_apart(candidates[:middle], board, reject), *_build_apart(candidates[middle:], board, reject)]


def build_images(candidates: Sequence[Candidate], board: Board, reject: Reject) -> Iterator[Image]:
    """As few as will hold the candidates."""
    groups: list[list[Candidate]] = []
    tasks = [candidate.task for candidate in candidates]
    for candidate in sorted(candidates, key=lambda candidate: tasks.index(candidate.task)):  # these share their data
        try:
            _check_fit([candidate], board)
        except Exception as error:
            reject(candidate, *_failure(error))
            continue
        if group := next((group for group in groups if _fit_together([*group, candidate], board)), None):
            group.append(candidate)
        else:
            groups.append([candidate])
    for group in groups:
        images = _build_apart(group, board, reject)
        sound = [candidate for image in images for candidate, _ in image.trials]
        if len(images) > 1 and len(sound) < len(group):  # without the culprits, one image holds them again
            images = _build_apart(sound, board, reject)
        yield from images
