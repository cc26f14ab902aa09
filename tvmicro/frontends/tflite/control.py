"""WHILE and IF."""

from collections.abc import Sequence
from functools import partial

from tvmicro.errors import UnsupportedError
from tvmicro.frontends import control
from tvmicro.frontends.assembler import Refusal
from tvmicro.frontends.tflite.call import OperatorCall, converts
from tvmicro.frontends.tflite.file import Subgraph
from tvmicro.frontends.tflite.reader import convert_operators
from tvmicro.graph import Tensor, limits
from tvmicro.graph.nesting import LoopDraft
from tvmicro.graph.shapes import require


def _subgraph(call: OperatorCall, role: str, count: int) -> tuple[int, Subgraph]:
    index, subgraphs = call.options[f"{role}SubgraphIndex"], call.scope.subgraphs
    require(0 <= index < len(subgraphs) and index not in call.scope.path, f"it calls subgraph {index}")
    limits.require_within(len(call.scope.path), limits.NESTING, "the depth of subgraphs")
    require(len(subgraphs[index].inputs) == count, f"subgraph {index} does not take {count} inputs")
    return index, subgraphs[index]


def _run(call: OperatorCall, role: str, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Converts a subgraph on the operator's last inputs, which have these values now."""
    (index, subgraph), graph, variables = _subgraph(call, role, len(arguments)), call.graph, call.scope.variables
    graph.charge(4096 * (len(subgraph.operators) + 1))
    scope, layer, problems, assigned = call.scope.within(index), graph.layer, len(graph.problems), variables.assigned
    given = call.operator.inputs[len(call.operator.inputs) - len(arguments) :]
    for inner, outer, argument in zip(subgraph.inputs, given, arguments, strict=True):
        scope.bind(inner, argument)
        if outer in call.scope.handles:
            scope.handles[inner] = call.scope.handles[outer]
    convert_operators(scope)
    graph.layer = layer
    if len(graph.problems) > problems:
        raise UnsupportedError([])  # the cause is on the list already
    if variables.assigned != assigned:
        raise Refusal("it changes a variable", "Return the new value, and assign it after the loop or the branch.")
    return [scope.value(output) for output in subgraph.outputs]


@converts("IF", remark="both branches give the same shapes")
def _if(call: OperatorCall) -> Sequence[Tensor]:
    condition, *arguments = call.inputs
    return control.branch(call.graph, condition, *(partial(_run, call, role, arguments) for role in ("Then", "Else")))


@converts("WHILE", remark="tensors keep their shapes from trip to trip")
def _while(call: OperatorCall) -> Sequence[Tensor]:
    graph, values = call.graph, call.inputs
    _, body = _subgraph(call, "Body", len(values))
    require(len(body.outputs) == len(values), f"its body gives {len(body.outputs)} tensors for {len(values)}")
    # What the body only hands on is not carried, so that weights stay constants.
    changing = [position for position in range(len(values)) if body.inputs[position] != body.outputs[position]]

    def with_carried(carried: Sequence[Tensor]) -> list[Tensor]:
        changed = dict(zip(changing, carried, strict=True))
        return [changed.get(position, value) for position, value in enumerate(values)]

    def goes_on(arguments: Sequence[Tensor]) -> Tensor:
        results = _run(call, "Cond", arguments)
        require(len(results) == 1, f"its condition has {len(results)} outputs")
        return control.flag(graph, results[0])

    def trip(_: LoopDraft, carried: list[Tensor]) -> list[Tensor]:
        followers = _run(call, "Body", with_carried(carried[1:]))
        return [goes_on(followers), *(followers[position] for position in changing)]

    draft = control.draft_loop(graph, [goes_on(values), *(values[position] for position in changing)], trip)
    trips, known = control.foresee(graph, draft)
    lasts = control.finish_loop(graph, draft, trips) | known
    return with_carried([lasts[carried.last] for carried in draft.carried[1:]])
