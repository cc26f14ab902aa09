"""From a graph to C: passes, the choice of kernels, the memory plan and the emitted files."""

import re
from functools import partial

from tvmicro import ctext
from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.gpu import suited_to_gpus
from tvmicro.codegen.options import Options
from tvmicro.codegen.passes import lower, unchanged
from tvmicro.codegen.plan import Plan
from tvmicro.codegen.program import Program
from tvmicro.codegen.search import BudgetError, Search
from tvmicro.codegen.slicing import sliceable
from tvmicro.codegen.slicing.costs import Sliced
from tvmicro.codegen.slicing.splitting import split_filters, split_outer
from tvmicro.codegen.verify import verify
from tvmicro.errors import UsageError
from tvmicro.graph import Graph
from tvmicro.targets import Feature, Target

__all__ = ["BudgetError", "Estimator", "Options", "Plan", "Program", "compile_model", "search_for"]


def search_for(model: Graph, estimator: Estimator, options: Options) -> Search:
    if estimator.target.has(Feature.GPU):
        options = suited_to_gpus(model, estimator.target, options)
    if not options.slice:
        return Search(lower(model, estimator), estimator, options, model)
    sliced = Sliced(estimator, options.slice)
    filters, outer = (partial(split, estimator=sliced) for split in (split_filters, split_outer))
    forms = lower(model, sliced, [[filters], [outer, unchanged]])
    return Search(sliceable(forms, sliced), sliced, options, model)


def compile_model(
    model: Graph,
    target: Target,
    name: str = "model",
    options: Options | None = None,
    estimator: Estimator | None = None,
) -> Program:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise UsageError(f"{name!r} cannot start a name in C. Use a letter, then letters, digits and underscores.")
    if ctext.is_taken(name):
        raise UsageError(f"{name!r} could clash with a C header, Zephyr or another model's files. Choose another name.")
    options = options or Options()
    plan = search_for(model, estimator or Estimator(target), options).best()
    verify(plan.graph, plan.steps, plan.schedule.calls, plan.memory)
    return Program(model, target, name, options, plan)
