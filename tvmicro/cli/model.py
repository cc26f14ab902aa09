"""What the commands on a model share."""

from dataclasses import asdict
from pathlib import Path

from tvmicro.api import Job
from tvmicro.cli.output import note, progress
from tvmicro.codegen import Program
from tvmicro.codegen.summary import StepSummary, summarize
from tvmicro.deploy import ModelSession, Profile, open_model
from tvmicro.files import write_file
from tvmicro.report import html_report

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


def start(job: Job, port: str | None, probe_serial: str | None) -> ModelSession:
    with progress("Building and starting the firmware"):
        return open_model(job.build(), port, probe_serial)


def write_report(path: Path, job: Job, program: Program, profile: Profile | None = None) -> None:
    write_file(path, html_report(program, job.tradeoffs(), profile))
    note(f"Wrote {path}")
