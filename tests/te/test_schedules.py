import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.te.running import check_all
from tvmicro import te

A, B, K = te.placeholder((5, 7), "int32"), te.placeholder((7, 6), "int32"), te.reduce_axis(7)
PRODUCT = te.compute((5, 6), lambda i, j: te.maximum(te.sum(A[i, K] * B[K, j], K, where=j != K), i), "product")


def random_schedule(rng):
    loops, schedule = ["i", "j", "k"], []
    for _ in range(rng.integers(4)):
        axis = loops.pop(rng.integers(len(loops)))
        loops += [f"{axis}.outer", f"{axis}.inner"]
        schedule.append(te.Split(axis, int(rng.integers(1, 5))))
    unrolled = rng.permutation(loops)[: rng.integers(3)]
    return [*schedule, te.Reorder(" ".join(rng.permutation(loops))), te.Unroll(" ".join(unrolled))]


def test_no_schedule_changes_the_result(tmp_path):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, tensor.shape, np.int32) for tensor in (A, B))
    wanted = np.maximum(a @ (b * (1 - np.eye(7, 6, dtype=int))), np.arange(5)[:, None])
    check_all(tmp_path, [([A, B, PRODUCT.scheduled(*random_schedule(rng))], [a, b], [wanted]) for _ in range(30)])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([te.Split("x", 2)], "cannot schedule product: no loop is named 'x'. The loops are: i j k"),
        ([te.Split("i", 2), te.Unroll("i")], "The loops are: i.outer i.inner j k"),
        ([te.Split("i", 0)], "from 1 up"),
        ([te.Unroll("i"), te.Split("i", 2)], "already unrolled"),
        ([te.Reorder("i j i")], "twice"),
        ([te.Split("k", 6), te.Split("i", 4), te.Unroll("i.outer i.inner j k.outer k.inner")], "576 copies"),
        ([te.Reorder(["i", "j"])], "not a step"),
        ([te.Split("i", te.Choice("c", []))], "no options"),
        ([te.Split("i", te.Choice("c", [1])), te.Split("j", te.Choice("c", [2]))], "different options"),
    ],
)
def test_an_illegal_schedule_is_refused_with_the_reason(schedule, message):
    with pytest.raises(te.ScheduleError, match=message):
        te.lower("f", [A, B, PRODUCT.scheduled(*schedule)])


def test_choices_are_listed_and_bound():
    def source(definition):
        return te.lower("f", definition).files["te_f.c"]

    tuned = [A, B, PRODUCT.scheduled(te.Split("j", te.Choice("tile", [2, 3])))]
    assert te.choices(tuned) == {"tile": (2, 3)}
    assert source(tuned) == source([A, B, PRODUCT.scheduled(te.Split("j", 2))])
    assert source(te.bind(tuned, {"tile": 3})) == source([A, B, PRODUCT.scheduled(te.Split("j", 3))]) != source(tuned)
    for config in ({"tile": 4}, {"tiles": 2}):
        with pytest.raises(te.ScheduleError):
            te.bind(tuned, config)


def convolved(data, weights, stride=1, padding=0, dilation=1, groups=1):
    padded = np.pad(data.astype(float), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    extent = [(length - 1) * dilation + 1 for length in weights.shape[2:]]
    patches = sliding_window_view(padded, extent, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(patches, groups, 1), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *part) for part in parts], 1)


def configurations(rng, arguments, count):
    options = te.choices(arguments)
    every = [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]
    assert len(every) > 1
    return [te.bind(arguments, every[n]) for n in [0, *rng.permutation(len(every))[:count]]]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_library_layers_in_their_configurations(tmp_path, dtype):
    rng, cases = np.random.default_rng(2), []

    def add(layer, arrays, wanted, **options):
        tensors = [te.placeholder(array.shape, array.dtype) for array in arrays]
        bound = configurations(rng, [*tensors, layer(*tensors, **options)], 1)
        cases.extend((definition, arrays, [wanted]) for definition in bound)

    def draw(*shape):
        return rng.integers(-128, 128, shape).astype(dtype)

    data, bias = draw(2, 4, 6, 5), draw(12).astype("int32" if dtype == "int8" else dtype)
    for layer, weights, options, groups in [
        (te.nn.conv2d, draw(12, 4, 3, 2), {"padding": 1}, 1),
        (te.nn.conv2d, draw(12, 2, 2, 2), {"dilation": 2, "groups": 2}, 2),
        (te.nn.depthwise_conv2d, draw(12, 1, 3, 3), {"stride": 2, "padding": 2}, 4),
    ]:
        wanted = convolved(data, weights, **options | {"groups": groups}) + bias[:, None, None]
        add(layer, [data, weights, bias], wanted, **options)
        last = [np.moveaxis(array, 1, 3) for array in (data, weights, wanted)]
        add(layer, [*last[:2], bias], last[2], layout="NHWC", **options)
    rows, weights = draw(3, 8), draw(7, 8)
    add(te.nn.dense, [rows, weights], rows.astype(float) @ weights.T)
    check_all(tmp_path, cases)


def test_a_window_that_covers_only_padding_gives_zero():
    data, weights, one = te.placeholder((1, 1, 1, 1)), te.placeholder((1, 1, 1, 1)), np.ones((1, 1, 1, 1), np.float32)
    assert te.evaluate([data, weights, te.nn.conv2d(data, weights, stride=3, padding=1)], one, one)[0].item() == 0


def test_a_layer_refuses_shapes_that_do_not_fit():
    data = te.placeholder((1, 3, 5, 5))
    for weights, options in [((4, 2, 3, 3), {}), ((4, 3, 7, 7), {}), ((4, 3, 3, 3), {"stride": 0}), ((4, 3), {})]:
        with pytest.raises(te.DefinitionError):
            te.nn.conv2d(data, te.placeholder(weights), **options)
