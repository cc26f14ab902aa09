from pathlib import Path

import click

from tvmicro.cli.deploying import write_report
from tvmicro.cli.display import console, table
from tvmicro.cli.grouping import Sectioned
from tvmicro.cli.model import LAYER_HEADERS, advise_a_core, layer_cells, program_json, sizes, time_on_chip
from tvmicro.cli.options import html_option, job_options, target_options
from tvmicro.cli.output import json_option, print_json, say
from tvmicro.codegen import BudgetError, Options, Program
from tvmicro.codegen.streaming import Streamed
from tvmicro.codegen.summary import summarize
from tvmicro.graph import Tensor
from tvmicro.job import Job


def _tensor_json(tensor: Tensor) -> dict[str, object]:
    quantization = {"scale": tensor.scale, "zero_point": tensor.zero_point} if tensor.quantization else {}
    return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": tensor.shape, **quantization}


def _stream_json(model: Streamed) -> dict[str, object]:
    shares = [
        {"layer": layer.index, "operator": layer.operator, "share": share} for layer, share in model.shares.items()
    ]
    counts = {"axis": model.axis, "window": model.window, "hop": model.hop, "cheaper_hop": model.cheaper_hop}
    return {**counts, "layers": shares}


def _show_stream(model: Streamed) -> None:
    rows = ((layer.index, layer.operator, f"{share:.0%}") for layer, share in model.shares.items())
    console.print("", table((">Layer", "Operator", ">Computed for a hop"), rows), "")
    window = sum(node.op.macs(node) for node in model.original.nodes)
    say(f"A hop is {model.hop:,} of {model.window:,} steps. The whole window takes {window:,} MACs.")
    if model.cheaper_hop:
        say(f"A hop of {model.cheaper_hop:,} suits the strides better, and would be cheaper.")


def _show(program: Program) -> None:
    for kind, tensors in (("Input", program.model.inputs), ("Output", program.model.outputs)):
        for index, tensor in enumerate(tensors):
            quantization = f", scale {tensor.scale:g}, zero point {tensor.zero_point}" if tensor.quantization else ""
            say(f"{kind} {index}: {tensor.name!r}, {tensor.dtype} {tensor.shape}{quantization}")
    layers = summarize(program)
    rows = ((*layer_cells(layer), "x".join(map(str, layer.shape)), layer.macs or "", layer.flash) for layer in layers)
    console.print("", table((*LAYER_HEADERS, "Output", ">MACs", ">Flash"), rows), "")
    macs = sum(layer.macs for layer in layers)
    say(f"{macs:,} MACs in an estimated {program.plan.cycles:,.0f} cycles on {program.target.cpu}.")
    say(f"{time_on_chip(program)}.")
    say(f"{sizes(program)}.")
    if isinstance(program.model, Streamed):
        _show_stream(program.model)


@click.command("inspect", cls=Sectioned)
@target_options
@job_options
@html_option
@json_option
def command(job: Job, html: Path | None, as_json: bool) -> None:
    """Show MODEL's layers, MACs, RAM and flash, and whether it fits a board or a budget."""
    board, misfit, shown = job.board, None, job
    try:
        program = job.compile()
        spare = job.budgets.flash
        if spare is not None and program.flash > spare:
            misfit = f"by estimate, the model takes {program.flash:,} bytes of flash, and there are {spare:,}."
    except BudgetError as error:
        misfit, shown = str(error), job.without_board(options=Options(job.options.optimize))
        program = shown.compile()
    if html:
        write_report(html, shown, program)
    if as_json:
        ends = {key: list(map(_tensor_json, getattr(job.model, key))) for key in ("inputs", "outputs")}
        stream = {"stream": _stream_json(job.model)} if isinstance(job.model, Streamed) else {}
        print_json(
            {
                **ends,
                **stream,
                **program_json(program),
                "board": board and board.name,
                "fits": not misfit,
                "misfit": misfit,
            }
        )
    else:
        _show(program)
        if misfit:
            say(f"It does not fit{f' {board.name}' if board else ''}: {misfit}")
        elif board:
            say(f"It fits {board.name}, which has {board.ram:,} bytes of RAM and {board.flash:,} of flash.")
        advise_a_core(job)
