"""A compiled model as table cells, JSON and a sentence."""

from dataclasses import asdict

from tvmicro.codegen import Program
from tvmicro.codegen.summary import StepSummary, summarize

LAYER_HEADERS = (">Layer", "Operator", "Kernel")


def layer_cells(layer: StepSummary) -> tuple[str, ...]:
    return layer.label, layer.operator, layer.kernel


def layer_json(layer: StepSummary) -> dict[str, object]:
    return {key: value for key, value in asdict(layer).items() if key != "step"}


def program_json(program: Program) -> dict[str, object]:
    layers = summarize(program)
    return {
        "cpu": program.target.cpu,
        "macs": sum(layer.macs for layer in layers),
        "arena": program.arena,
        "stack": program.plan.stack,
        "ram": program.ram,
        "flash": program.flash,
        "estimated_cycles": round(program.plan.cycles),
        "layers": list(map(layer_json, layers)),
    }


def sizes(program: Program) -> str:
    return (
        f"RAM {program.ram:,} bytes (arena {program.arena:,}, stack at most {program.plan.stack:,}), "
        f"flash about {program.flash:,} bytes without the C library"
    )
