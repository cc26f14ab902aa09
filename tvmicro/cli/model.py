"""A compiled model as table cells, JSON and a sentence."""

from dataclasses import asdict

from tvmicro.cli.output import say
from tvmicro.codegen import Program
from tvmicro.codegen.summary import CAUSES, StepSummary, cycles_by_cause, summarize
from tvmicro.job import Job

LAYER_HEADERS = (">Layer", "Operator", "Kernel")


def layer_cells(layer: StepSummary) -> tuple[str, ...]:
    return layer.label, layer.operator, layer.kernel


def layer_json(layer: StepSummary) -> dict[str, object]:
    return {key: value for key, value in asdict(layer).items() if key != "step"}


def program_json(program: Program) -> dict[str, object]:
    layers = summarize(program)
    return {
        "cpu": program.target.cpu,
        "chip": program.target.chip.name,
        "macs": sum(layer.macs for layer in layers),
        "arena": program.arena,
        "stack": program.plan.stack,
        "ram": program.ram,
        "flash": program.flash,
        "estimated_cycles": round(program.plan.cycles),
        "estimated_ms": round(program.target.chip.milliseconds(program.plan.cycles), 3),
        "cycles_by_cause": cycles_by_cause(program),
        **({"slices": program.slices._asdict()} if program.slices else {}),
        "layers": list(map(layer_json, layers)),
    }


def time_on_chip(program: Program) -> str:
    chip, cycles = program.target.chip, program.plan.cycles
    shares = ((count / (cycles or 1), CAUSES[cause]) for cause, count in cycles_by_cause(program).items())
    causes = ", ".join(f"{share:.0%} {cause}" for share, cause in shares if share >= 0.005)
    return f"That is {chip.milliseconds(cycles):,.2f} ms on {chip.name} at {chip.mhz:g} MHz: {causes or 'no work'}"


def advise_a_core(job: Job) -> None:
    if not (job.core or job.board):
        say("This is portable C. Give --cpu or --chip for kernels that are several times as fast.")


def sizes(program: Program) -> str:
    slices = f". Slices: about {s.number:,}, of at most {s.longest:,} cycles" if (s := program.slices) else ""
    return (
        f"RAM {program.ram:,} bytes (arena {program.arena:,}, stack at most {program.plan.stack:,}), "
        f"flash about {program.flash:,} bytes without the C library{slices}"
    )
