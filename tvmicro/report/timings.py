"""A board's times beside the modelled ones, as a file that its owner can pass on. docs/chips.md describes the keys."""

import json
from dataclasses import asdict
from importlib.metadata import version

from tvmicro.boards.chips import ChipSettings
from tvmicro.codegen.steps import Step
from tvmicro.codegen.summary import StepSummary
from tvmicro.deploy import ModelSession, Profile

VERSION = 1


def _layer(summary: StepSummary, step: Step, time: float) -> dict[str, object]:
    """With no name and no value of the model's."""
    assert step.kernel
    causes = step.cost.causes._asdict() if step.cost.causes else {}
    return {
        "operator": summary.operator,
        "inputs": [{"dtype": tensor.dtype.name, "shape": tensor.shape} for tensor in step.node.inputs],
        "shape": step.node.output.shape,
        "macs": summary.macs,
        "kernel": {"family": step.kernel.family, **step.kernel.config},
        "measured": time,
        "estimated_cycles": summary.estimated_cycles,
        "cycles_by_cause": {cause: round(cycles * step.runs) for cause, cycles in causes.items()},
    }


def timings_report(session: ModelSession, profile: Profile, compiler: str | None, passed: bool) -> str:
    """`passed` is the verdict of a check, since the time of a wrong result proves nothing."""
    program, timed = session.program, zip(profile.layers, profile.times, strict=True)
    content = {
        "version": VERSION,
        "tvmicro": version("tvmicro"),
        "board": profile.board,
        "cpu": program.target.cpu,
        "chip": ChipSettings.of(program.target.chip).model_dump(mode="json"),
        "compiler": compiler,
        "options": asdict(program.options),
        "passed": passed,
        "unit": profile.unit,
        "ticks_per_second": session.device.clock.ticks_per_second,
        "measured": profile.total,
        "estimated_cycles": round(program.plan.cycles),
        "layers": [_layer(layer, program.plan.steps[layer.step], time) for layer, time in timed],
    }
    return json.dumps(content, indent=1) + "\n"
