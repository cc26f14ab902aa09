"""Orders straight-line code for a core: of the next few instructions, the one that can start soonest goes first.

So loads gather in runs where the core pipelines them, and alternate with arithmetic where it issues two at once.
"""

from tvmicro.machine.drafts import Draft
from tvmicro.machine.operands import Region
from tvmicro.machine.pipeline import Pipeline

_WINDOW = 12


def ordered(drafts: list[Draft], pipeline: Pipeline, free: dict[int, int]) -> list[Draft]:
    """`free` counts the registers of each bank. An instruction passes others only while they still have theirs."""
    waiting, result, free = drafts[::-1], [], dict(free)
    while waiting:
        chosen, at = 1, pipeline.start(waiting[-1].instr)
        if at > pipeline.soonest:
            chosen, at = _soonest(waiting, pipeline, free, at)
        draft = waiting.pop(-chosen)
        if chosen > 1:
            _pass_on_deaths(draft, waiting[1 - chosen :])
        for bank in free:
            free[bank] -= draft.growth(bank)
        pipeline.issue(draft.instr, at)
        result.append(draft)
    return result


def _soonest(waiting: list[Draft], pipeline: Pipeline, free: dict[int, int], at: float) -> tuple[int, float]:
    """Its place from the end of `waiting`, and its start."""
    chosen, reads, writes = 1, 0, 0
    stores: list[Draft] = []
    left, least = dict(free), dict(free)
    for place in range(2, min(_WINDOW, len(waiting)) + 1):
        passed, draft = waiting[1 - place], waiting[-place]
        if passed.is_fence or draft.is_fence:
            break
        reads, writes = reads | passed.reads, writes | passed.writes
        for bank in left:
            left[bank] -= passed.growth(bank)
            least[bank] = min(least[bank], left[bank])
        if passed.stores:
            stores.append(passed)
        if draft.reads & writes or draft.writes & (reads | writes):
            continue
        if draft.address and not _may_pass(draft, stores, waiting[1 - place :]):
            continue
        if draft.result:
            bank = draft.result.bank.bits
            takes_over = any(value.bank.bits == bank and not value.bits & reads for value in draft.dying)
            if least.get(bank, 0) < 1 and (not takes_over or draft.keeps_operands):
                continue
        if (start := pipeline.start(draft.instr)) < at:
            chosen, at = place, start
            if at <= pipeline.soonest:
                break
    return chosen, at


def _may_pass(access: Draft, stores: list[Draft], passed: list[Draft]) -> bool:
    """A store passes no other access. A load passes a store through another pointer, or elsewhere in the frame."""
    at = access.address
    assert at
    if access.stores:
        return not any(other.address and other.address.region is not Region.WEIGHTS for other in passed)
    for store in stores:
        assert store.address
        is_apart = not -access.instr.accessed < at.offset - store.offset < store.instr.accessed
        if store.address.base is at.base and not (at.region is Region.STACK and is_apart):
            return False
    return True


def _pass_on_deaths(draft: Draft, passed: list[Draft]) -> None:
    """A value that an instruction it passed still needs dies there instead. `passed` has the latest first."""
    for value in list(draft.dying):
        if later := next((other for other in passed if value.bits & other.reads), None):
            draft.dying.remove(value)
            later.dying.append(value)
