"""Passes, each graph -> graph, that suit a model to the kernels and the planner without changing an integer result."""

from collections.abc import Callable, Sequence
from functools import partial

from tvmicro.codegen.estimator import Estimator
from tvmicro.codegen.passes.biases import fold_biases
from tvmicro.codegen.passes.chains import fuse_chains
from tvmicro.codegen.passes.channels import drop_dead_channels
from tvmicro.codegen.passes.convolutions import as_convolutions, fold_padding
from tvmicro.codegen.passes.copies import merge_reshapes, store_results
from tvmicro.codegen.passes.crops import crop_unread
from tvmicro.codegen.passes.epilogues import add_as_images, fuse_epilogues
from tvmicro.codegen.passes.flatten import flatten
from tvmicro.codegen.passes.groups import split_groups
from tvmicro.codegen.passes.loops import project_ahead, trim_loops
from tvmicro.codegen.passes.order import order_for_memory
from tvmicro.codegen.passes.recurrent import split_recurrent
from tvmicro.codegen.passes.rolling import roll_up
from tvmicro.codegen.passes.sequences import HEIGHT, WIDTH, turn_sequences
from tvmicro.codegen.passes.shifts import ring_states
from tvmicro.codegen.passes.spectra import fuse_spectra
from tvmicro.codegen.passes.tables import pool_before_tables, tabulate
from tvmicro.codegen.passes.transposed import expand_transposed
from tvmicro.graph import Graph
from tvmicro.graph.nesting import everywhere

Stage = list[Callable[[Graph], Graph]]
"""One pass, or several to choose from."""


def unchanged(graph: Graph) -> Graph:
    return graph


def lower(graph: Graph, estimator: Estimator, splits: Sequence[Stage] = ()) -> list[Graph]:
    """The forms of the graph that are worth weighing against each other. `splits` cut layers that are too long."""
    stages: list[Stage] = [
        [fuse_spectra],
        [ring_states],
        [split_recurrent, unchanged],
        [trim_loops],
        [fold_biases],
        [project_ahead, partial(project_ahead, in_blocks=True), unchanged],
        [expand_transposed, unchanged],
        [as_convolutions],
        [merge_reshapes],
        [add_as_images],
        [fold_padding],
        [drop_dead_channels],
        [crop_unread],
        [partial(split_groups, estimator=estimator), unchanged],
        [partial(turn_sequences, away_from=axis) for axis in (HEIGHT, WIDTH)],
        [partial(tabulate, estimator=estimator)],
        [partial(tabulate, estimator=estimator, by_channel=True), unchanged],
        [merge_reshapes],
        [pool_before_tables],
        *splits,
        [partial(fuse_epilogues, estimator=estimator), unchanged],
        [partial(fuse_chains, estimator=estimator)],
        [order_for_memory],
    ]
    forms = roll_up(graph, estimator)
    for passes in stages:
        forms = list(dict.fromkeys(everywhere(transform, form) for form in forms for transform in passes))
    return [flatten(store_results(form)) for form in forms]
