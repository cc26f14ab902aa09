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
        chosen, at = 1, pipeline.start(head := waiting[-1].instr)
        if at + pipeline.reluctance(head) > pipeline.soonest:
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
    chosen, reads, writes, soonest = 1, 0, 0, pipeline.soonest
    passed, best = [waiting[-1]], at + pipeline.reluctance(waiting[-1].instr)
    for draft in waiting[-2 : -_WINDOW - 1 : -1]:
        if passed[-1].is_fence or draft.is_fence:
            break
        reads, writes = reads | passed[-1].reads, writes | passed[-1].writes
        if (
            not (draft.reads & writes or draft.writes & (reads | writes))
            and pipeline.unhindered(draft.instr.unit) < best
            and _finds_register(draft, passed, reads, free)
            and (not draft.address or _may_pass(draft, passed))
            and (start := pipeline.start(draft.instr)) + pipeline.reluctance(draft.instr) < best
        ):
            chosen, at, best = len(passed) + 1, start, start + pipeline.reluctance(draft.instr)
            if best <= soonest:
                break
        passed.append(draft)
    return chosen, at


def _finds_register(draft: Draft, passed: list[Draft], reads: int, free: dict[int, int]) -> bool:
    """For its result: that of an operand which the others do not read, or one that is free all the way."""
    if not draft.result:
        return True
    bank = draft.result.bank.bits
    if (
        draft.dying
        and not draft.keeps_operands
        and any(v.bank.bits == bank and not v.bits & reads for v in draft.dying)
    ):
        return True
    left = free.get(bank, 0)
    for other in passed:
        if left < 1:
            break
        left -= other.growth(bank)
    return left >= 1


def _may_pass(access: Draft, passed: list[Draft]) -> bool:
    """A store passes no other access. A load passes a store through another pointer, or elsewhere in the frame."""
    at = access.address
    assert at
    if access.stores:
        return not any(other.address and other.address.region is not Region.WEIGHTS for other in passed)
    for store in (other for other in passed if other.stores):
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
