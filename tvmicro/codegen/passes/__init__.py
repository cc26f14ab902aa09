"""Passes, each graph -> graph, that suit a model to the kernels and the planner without changing an output bit."""

from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.passes.channels import drop_dead_channels
from tvmicro.codegen.passes.convolutions import as_convolutions, fold_padding
from tvmicro.codegen.passes.copies import merge_reshapes, store_results
from tvmicro.codegen.passes.order import order_for_memory
from tvmicro.codegen.passes.residuals import fuse_residuals
from tvmicro.codegen.passes.sequences import HEIGHT, WIDTH, turn_sequences
from tvmicro.codegen.passes.transposed import expand_transposed
from tvmicro.graph import Graph


def lower(graph: Graph, estimator: Estimator) -> list[Graph]:
    """The forms of the graph that are worth weighing against each other."""
    graphs = list(dict.fromkeys([expand_transposed(graph), graph]))
    for simplify in (as_convolutions, merge_reshapes, fold_padding, drop_dead_channels):
        graphs = list(map(simplify, graphs))
    forms = dict.fromkeys(turn_sequences(graph, axis) for graph in graphs for axis in (HEIGHT, WIDTH))
    return [store_results(order_for_memory(fuse_residuals(form, estimator))) for form in forms]
