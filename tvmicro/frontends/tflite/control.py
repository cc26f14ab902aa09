"""WHILE and IF."""

from collections.abc import Callable, Sequence
from functools import partial

from tvmicro.errors import UnsupportedError
from tvmicro.frontends import control
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.frontends.tflite.file import Subgraph
from tvmicro.frontends.tflite.reader import convert_operators
from tvmicro.graph import Tensor, limits
from tvmicro.graph.nesting import LoopDraft, like
from tvmicro.graph.shapes import require

Keys = Sequence[object]  # of variables
Converter = Callable[[OperatorCall, Keys, Sequence[Tensor]], Sequence[Tensor]]


def _subgraph(call: OperatorCall, role: str, count: int) -> tuple[int, Subgraph]:
    index, subgraphs = call.options[f"{role}SubgraphIndex"], call.scope.subgraphs
    require(0 <= index < len(subgraphs) and index not in call.scope.path, f"it calls subgraph {index}")
    limits.require_within(len(call.scope.path), limits.NESTING, "the depth of subgraphs")
    require(len(subgraphs[index].inputs) == count, f"subgraph {index} does not take {count} inputs")
    return index, subgraphs[index]


class _UnsharedError(Exception):
    """A subgraph assigns variables that its operator does not pass on. Its argument has their new values."""


def _run(call: OperatorCall, role: str, keys: Keys, values: Sequence[Tensor]) -> list[Tensor]:
    """Converts a subgraph on the operator's last inputs. The variables' values follow them, and follow its outputs."""
    graph, variables, count = call.graph, call.scope.variables, len(values) - len(keys)
    index, subgraph = _subgraph(call, role, count)
    graph.charge(4096 * (len(subgraph.operators) + 1))
    scope, layer, problems = call.scope.within(index), graph.layer, len(graph.problems)
    given = call.operator.inputs[len(call.operator.inputs) - count :]
    for inner, outer, argument in zip(subgraph.inputs, given, values[:count], strict=True):
        scope.bind(inner, argument)
        if outer in call.scope.handles:
            scope.handles[inner] = call.scope.handles[outer]
    with variables.apart(dict(zip(keys, values[count:], strict=True))) as assigned:
        convert_operators(scope)
    graph.layer = layer
    if len(graph.problems) > problems:
        raise UnsupportedError([])  # the cause is on the list already
    if others := {key: value for key, value in assigned.items() if key not in keys}:
        raise _UnsharedError(others)
    return [*map(scope.value, subgraph.outputs), *(assigned[key] for key in keys)]


def _with_variables(call: OperatorCall, convert: Converter) -> Sequence[Tensor]:
    """The variables that the subgraphs assign become further inputs and outputs. Converting shows which those are."""
    variables, shared = call.scope.variables, dict[object, Tensor]()
    while True:
        try:
            results = convert(call, [*shared], [*call.inputs, *shared.values()])
        except _UnsharedError as found:
            shared |= {key: variables.read(key, like(value)) for key, value in found.args[0].items()}
            continue
        count = len(results) - len(shared)
        variables.latest.update(zip(shared, results[count:], strict=True))
        return results[:count]


def _branch(call: OperatorCall, keys: Keys, values: Sequence[Tensor]) -> Sequence[Tensor]:
    sides = (partial(_run, call, role, keys, values[1:]) for role in ("Then", "Else"))
    return control.branch(call.graph, values[0], *sides)


def _loop(call: OperatorCall, keys: Keys, values: Sequence[Tensor]) -> Sequence[Tensor]:
    graph, count = call.graph, len(call.inputs)
    _, body = _subgraph(call, "Body", count)
    require(len(body.outputs) == count, f"its body gives {len(body.outputs)} tensors for {count}")
    # What the body only hands on is not carried, so that weights stay constants.
    changing = [at for at in range(len(values)) if at >= count or body.inputs[at] != body.outputs[at]]

    def with_carried(carried: Sequence[Tensor]) -> list[Tensor]:
        changed = dict(zip(changing, carried, strict=True))
        return [changed.get(position, value) for position, value in enumerate(values)]

    def tested(arguments: Sequence[Tensor]) -> list[Tensor]:
        """Whether the loop goes on, and then what it carries."""
        results = _run(call, "Cond", keys, arguments)
        require(len(results) == 1 + len(keys), f"its condition has {len(results) - len(keys)} outputs")
        after = [*arguments[:count], *results[1:]]
        return [control.flag(graph, results[0]), *(after[position] for position in changing)]

    def trip(_: LoopDraft, carried: list[Tensor]) -> list[Tensor]:
        return tested(_run(call, "Body", keys, with_carried(carried[1:])))

    draft = control.draft_loop(graph, tested(values), trip)
    trips, known = control.foresee(graph, draft)
    lasts = control.finish_loop(graph, draft, trips) | known
    return with_carried([lasts[carried.last] for carried in draft.carried[1:]])


@converts("IF", remark="both branches give the same shapes")
def _if(call: OperatorCall) -> Sequence[Tensor]:
    return _with_variables(call, _branch)


@converts("WHILE", remark="tensors keep their shapes from trip to trip")
def _while(call: OperatorCall) -> Sequence[Tensor]:
    return _with_variables(call, _loop)
