"""Compiles with what the records say in place of the static estimates."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import cache

from tvmicro import kernels
from tvmicro.boards import Board
from tvmicro.codegen import BudgetError, Estimator, Options, Plan, Program, compile_model, search_for
from tvmicro.codegen.steps import Step
from tvmicro.errors import Error
from tvmicro.graph import Graph, Layout, Node
from tvmicro.kernels import Cost, Kernel
from tvmicro.targets import Target
from tvmicro.tuning.records import Record, RecordFile, Verdict
from tvmicro.tuning.scores import EMULATOR_MARGIN, cycles_per_unit, scores
from tvmicro.tuning.workloads import config_of, kernel_key, named, plan_name, step_key, task_name

log = logging.getLogger(__name__)


def is_current(record: Record) -> bool:
    """Whether the kernel is still the one that was measured."""
    family = kernels.families().get(named(record.config, "family"))
    return family is not None and family.version == record.kernel_version


class _Evidence:
    """One task: the times from one board, and the failures from any."""

    def __init__(self, timed: Sequence[Record], everywhere: Sequence[Record], rate: float) -> None:
        self.ok = {record.key: record for record in timed if record.time}
        self.scores = scores(timed, rate)
        self.is_emulated = timed[0].unit != "seconds"
        failures = (record for record in everywhere if record.outcome not in ("ok", "too_large") or record in timed)
        self.failed = {kernel_key(record.config): record for record in failures if record.outcome != "ok"}
        self.records = [*self.ok.values(), *self.failed.values()]
        self._kin: dict[str, list[Record]] = defaultdict(list)
        for record in self.ok.values():
            for group in (kernel_key(record.config), named(record.config, "family"), ""):
                self._kin[group] += [record] if record.cycles else []

    def kin(self, kernel: Kernel) -> list[Record]:
        """The trials that say most about a kernel: its own with other layouts, or its family's, or any."""
        return self._kin[kernel_key(config_of(kernel))] or self._kin[kernel.family] or self._kin[""]


def _unbeaten(records: Iterable[Record], score: dict[str, float]) -> list[Record]:
    """Those that need less of some memory than every faster one."""
    front: list[Record] = []
    for record in sorted(records, key=lambda record: score[record.key]):
        if all((record.flash or 0) < (r.flash or 0) or (record.scratch or 0) < (r.scratch or 0) for r in front):
            front.append(record)
    return front


class _Screened(Estimator):
    """The static estimates, without the kernels that failed a trial."""

    def __init__(self, target: Target, evidence: dict[str, _Evidence]) -> None:
        super().__init__(target)
        self._evidence, self._name = evidence, cache(task_name)
        self.met: set[str] = set()

    def _about(self, node: Node) -> _Evidence | None:
        self.met.add(self._name(node))
        return self._evidence.get(self._name(node))

    def kernels(self, node: Node) -> Sequence[Kernel]:
        usual = super().kernels(node)
        if not (evidence := self._about(node)) or not evidence.failed:
            return usual
        for offered in (usual, kernels.candidates(node, self.target)):
            sound = [kernel for kernel in offered if kernel_key(config_of(kernel)) not in evidence.failed]
            if any(kernel.reads().is_plain for kernel in sound):
                return sound
        if all(record.outcome == "too_large" for record in evidence.failed.values()):
            return usual  # the whole model's plan may need less than a layer on its own
        if not Kernel.knows(node.op):
            return ()  # the layers that were fused have kernels of their own
        record = next(record for record in evidence.failed.values() if record.outcome != "too_large")
        raise Error(
            f"every kernel for {', '.join(map(str, node.layers)) or record.task} failed on {record.board}, "
            f"the first with {record.outcome}: {record.cause.rstrip('.') if record.cause else 'no cause is given'}. "
            f"Once that is mended, delete the records of {record.task}, and tune again."
        )


class _Measured(_Screened):
    """Adds the kernels that did well, and gives every cost in cycles as the board would have it.

    Unless it is `hopeful`, a guess never quite beats a measurement. With `tasks`, only their times count.
    """

    def __init__(
        self, target: Target, evidence: dict[str, _Evidence], hopeful: bool = False, tasks: Container[str] | None = None
    ) -> None:
        super().__init__(target, evidence)
        self._tasks = evidence if tasks is None else tasks
        self._caution = 0 if hopeful else 1.001
        self._best: dict[tuple[str, Layout, str], float] = {}
        self.recognised: set[tuple[str, str]] = set()

    def _timed(self, node: Node) -> _Evidence | None:
        evidence = self._about(node)
        return evidence if self._name(node) in self._tasks else None

    def kernels(self, node: Node) -> Sequence[Kernel]:
        usual = super().kernels(node)
        if not (evidence := self._timed(node)):
            return usual
        # What a kernel computes exactly can depend on the weights, so each layer's own space has the last word.
        space = {kernel_key(config_of(kernel)): kernel for kernel in kernels.candidates(node, self.target)}
        groups: dict[tuple[str, Layout, str], dict[str, Kernel]] = defaultdict(dict)
        for record in evidence.records:
            if kernel := space.get(key := kernel_key(record.config)):
                self.recognised.add((record.task, record.key))
                if key not in evidence.failed:
                    groups[record.task, kernel.reads(), named(record.config, "writes")][record.key] = kernel
        proven = []
        for group, members in groups.items():
            front = _unbeaten((evidence.ok[key] for key in members), evidence.scores)
            self._best[group] = evidence.scores[front[0].key]
            proven += [members[record.key] for record in front]
        return list(dict.fromkeys([*usual, *proven]))

    def contenders(self, node: Node) -> Sequence[Kernel]:
        return self.kernels(node) if self._about(node) else super().contenders(node)

    def cost(self, node: Node, kernel: Kernel) -> Cost | None:
        cost, evidence = super().cost(node, kernel), self._timed(node)
        return self._corrected(Step(node, kernel, cost), evidence) if cost and evidence else cost

    def _corrected(self, step: Step, evidence: _Evidence) -> Cost:
        assert step.kernel
        cost, kin = step.cost, evidence.kin(step.kernel)
        if (cycles := evidence.scores.get(step_key(step))) is None:
            ratios = [evidence.scores[record.key] / record.cycles for record in kin if record.cycles]
            writes = named(config_of(step.kernel, step.node.output.layout), "writes")
            best = self._best.get((self._name(step.node), step.kernel.reads(), writes), 0)
            cycles = max(cost.cycles * statistics.median(ratios or [1]), best * self._caution)
        if evidence.is_emulated:
            cycles = max(cycles, cost.cycles / EMULATOR_MARGIN)
        return replace(cost, cycles=cycles)


class Replay:
    """The records that apply to a board or, without one, to a core. Times from silicon come before an emulator's."""

    def __init__(self, file: RecordFile, target: Target, board: Board | None, warn: bool = True) -> None:
        self._file, self._target, self._warn = file, target, warn
        lines = file.for_target(target.cpu, board, warn)
        self.verdicts = {line.plan: line for line in lines if isinstance(line, Verdict)}
        self._records = [line for line in lines if isinstance(line, Record)]
        sources: dict[tuple[str, str], list[Record]] = defaultdict(list)
        tasks: dict[str, list[Record]] = defaultdict(list)
        for record in filter(is_current, self._records):
            sources[record.source].append(record)
            tasks[record.task].append(record)
        self._rates = {source: cycles_per_unit(records) for source, records in sources.items()}
        self._evidence = {name: self._weigh(records) for name, records in tasks.items()}
        self._screened, self.estimator = _Screened(target, self._evidence), _Measured(target, self._evidence)

    def _weigh(self, records: list[Record]) -> _Evidence:
        latest = max(reversed(records), key=lambda record: (record.outcome == "ok", record.unit == "seconds"))
        timed = [record for record in records if record.source == latest.source]
        return _Evidence(timed, records, self._rates[latest.source])

    @property
    def used(self) -> int:
        """How many records the compiles so far have found a layer and a kernel for."""
        return len(self.estimator.recognised)

    def hopeful_plan(self, model: Graph, options: Options) -> Plan:
        """The best if guesses come true, such as that a good kernel is as good with another layout: worth trying."""
        return search_for(model, _Measured(self._target, self._evidence, hopeful=True), options).best()

    def untuned(self, model: Graph, name: str, options: Options) -> Program:
        """As without records, but that no kernel is one that failed."""
        return compile_model(model, self._target, name, options, self._screened)

    def tuned(self, model: Graph, name: str, options: Options) -> Program:
        """The choice that the trials make, whatever the board has said of it as a whole."""
        program = compile_model(model, self._target, name, options, self.estimator)
        if options.optimize != "speed" or not self.used:
            return program
        try:
            untuned = self.untuned(model, name, options)
        except BudgetError:
            return program
        # The search gives up a little time for a lot of RAM, and its estimates have changed.
        return program if program.plan.cycles <= self._cycles(untuned.plan) else untuned

    def partly_tuned(self, model: Graph, name: str, options: Options, tasks: Container[str]) -> Program:
        """As untuned, but for these tasks."""
        return compile_model(model, self._target, name, options, _Measured(self._target, self._evidence, tasks=tasks))

    def compile(self, model: Graph, name: str, options: Options) -> Program:
        program = self.tuned(model, name, options)
        if self._warn:
            self._report_unused()
        verdict = self.verdicts.get(plan_name(program.plan.steps))
        if not verdict or not verdict.rejected:
            return program
        if verdict.gained:
            return self.partly_tuned(model, name, options, [task.lower() for task in verdict.gained])
        log.warning("The untuned kernels stay, since with the tuned ones %s.", verdict.rejected)
        return self.untuned(model, name, options)

    def _report_unused(self) -> None:
        ours = [record for record in self._records if record.task in self.estimator.met]
        weighed = {(record.task, record.key) for evidence in self._evidence.values() for record in evidence.records}
        gone = weighed - self.estimator.recognised
        stale = sum(not is_current(record) or (record.task, record.key) in gone for record in ours)
        self._file.report_skipped(
            {
                "of layers that this model does not have": len(self._records) - len(ours),
                "of kernels that have changed since, or do not suit these weights (tune again)": stale,
            }
        )

    def _cycles(self, plan: Plan) -> float:
        costs = ((self.estimator.cost(step.node, step.kernel), step.runs) for step in plan.steps if step.kernel)
        return sum(cost.cycles * runs for cost, runs in costs if cost) + plan.schedule.extra_cycles

    def expected_times(self, plan: Plan) -> tuple[list[float], float]:
        """In the unit of the one board: of each step that has a kernel, and of a whole run."""
        (rate,) = self._rates.values() or [1.0]
        times = []
        for step in plan.steps:
            if step.kernel:
                evidence = self._evidence.get(task_name(step.node))
                trial = evidence and evidence.ok.get(step_key(step))
                kin = [trial] if trial else evidence.kin(step.kernel) if evidence else []
                paces = [record.time / record.cycles for record in kin if record.time and record.cycles]
                guess = step.kernel.cost(step.node, self._target).cycles * statistics.median(paces or [1 / rate])
                times.append((trial.time if trial and trial.time else guess) * step.runs)
        return times, sum(times) + plan.schedule.extra_cycles / rate
