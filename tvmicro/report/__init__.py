"""One self-contained HTML page on where a model's time, RAM and flash go."""

from collections.abc import Sequence
from itertools import accumulate

from tvmicro.codegen import Plan, Program
from tvmicro.codegen.reasons import by_reason, reasons, totals
from tvmicro.codegen.summary import CAUSES, cycles_by_cause, summarize
from tvmicro.deploy.profile import Profile
from tvmicro.resources import render

_GOLDEN_ANGLE = 137.5  # hues this far apart never repeat


def _arena_map(plan: Plan) -> list[dict[str, object]]:
    """Rectangles in percent. Each step gets the same width, which its calls share."""
    calls = plan.schedule.calls
    widths = [
        len(group.steps) / len(group.calls) if plan.steps[call.step].kernel else 0
        for group in plan.schedule.groups
        for call in group.calls
    ]
    edges = [0, 0.3, *(0.3 + edge for edge in accumulate(widths)), sum(widths) + 0.6]
    hues: dict[object, float] = {}
    return [
        {
            "x": 100 * edges[region.first + 1] / edges[-1],
            "width": 100 * (edges[min(region.last, len(calls)) + 2] - edges[region.first + 1]) / edges[-1],
            "y": 100 * (1 - (region.offset + region.size) / plan.memory.size),
            "height": 100 * region.size / plan.memory.size,
            "hue": hues.setdefault(region.tensor, (210 + len(hues) * _GOLDEN_ANGLE) % 360) if region.tensor else None,
            "name": region.tensor.name if region.tensor else "scratch",
            "region": region,
        }
        for region in plan.memory.regions
    ]


def html_report(program: Program, tradeoffs: Sequence[Plan], profile: Profile | None = None) -> str:
    """Without a profile, times are the compiler's estimates."""
    layers = summarize(program)
    times = profile.times if profile else [layer.estimated_cycles for layer in layers]
    return render(
        "report/report.html.j2",
        program=program,
        profile=profile,
        layers=layers,
        times=times,
        totals=totals(layers, times),
        reasons=by_reason(reasons(program, layers, times)),
        arena=_arena_map(program.plan),
        flash={
            "Weights and tables": program.constant_bytes,
            "Kernels (estimated)": program.flash_parts.kernels,
            "Calls and row offsets (estimated)": program.flash_parts.driver,
        },
        causes={CAUSES[cause]: cycles for cause, cycles in cycles_by_cause(program).items()},
        tradeoffs=tradeoffs,
    )
