import itertools
import operator

import numpy as np
import pytest

from tests.te.running import assert_same, check_all, run_all
from tvmicro import te

INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]


def edges(dtype):
    if dtype == "float32":
        return np.float32([0, -0.0, 0.5, -1.5, 2.5, 127.9, -128.9, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan])
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, limits.max - 1, limits.max]
    return np.array([value for value in values if value >= limits.min], dtype)


def like(array):
    return te.placeholder(array.shape, array.dtype)


def outer_case(function, numpy_function, left, right):
    a, b = like(left), like(right)
    result = te.compute((left.size, right.size), lambda i, j: function(a[i], b[j]))
    with np.errstate(all="ignore"):
        wanted = numpy_function(left[:, None], right)
    assert result.dtype == wanted.dtype
    return [a, b, result], [left, right], [wanted]


def test_integer_operators_match_numpy_at_the_limits(tmp_path):
    names = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "le", "eq", "ne", "gt", "ge"]
    pairs = [(getattr(operator, name),) * 2 for name in names] + [(te.minimum, np.minimum), (te.max, np.maximum)]
    pairs += [(lambda a, b: abs(a) + -b,) * 2, (lambda a, b: ~a * 3 + b // 2 - b % 5,) * 2]
    cases = [outer_case(*pair, edges(dtype), edges(dtype)) for pair in pairs for dtype in INTEGERS]
    for dtype, shift in itertools.product(INTEGERS, [operator.lshift, operator.rshift]):
        cases.append(outer_case(shift, shift, edges(dtype), np.arange(8 * np.dtype(dtype).itemsize, dtype=dtype)))
    cases.append(outer_case(operator.mul, operator.mul, edges("uint8"), edges("int8")))
    check_all(tmp_path, cases)


def test_casts_wrap_integers_and_saturate_floats(tmp_path):
    cases = []
    for source, target in itertools.product([*INTEGERS, "float32"], [*INTEGERS, "float32", "bool"]):
        values = edges(source)
        if source == "float32" and target in INTEGERS:
            limits = np.iinfo(target)
            finite = np.nan_to_num(values).tolist()
            wanted = np.array([min(max(int(value), limits.min), limits.max) for value in finite], target)
        else:
            wanted = values.astype(target)
        a = like(values)
        cases.append(([a, cast(a, target)], [values], [wanted]))
    check_all(tmp_path, cases)


def cast(a, dtype):
    return te.compute(a.shape, lambda i: a[i].astype(dtype))


def test_math_functions(tmp_path):
    left, right = np.float32([0.25, 0.5, 1.5, 2.5, 9]), np.float32([-1, 0.5])
    same = [
        (name, getattr(np, name)) for name in ["exp", "log", "sqrt", "tanh", "sin", "cos", "floor", "ceil", "round"]
    ]
    functions = [*same, ("sigmoid", lambda x: 1 / (1 + np.exp(-x))), ("rsqrt", lambda x: x**-0.5)]
    cases = [
        outer_case(lambda a, b, name=name: getattr(te, name)(a) / b, lambda a, b, f=f: f(a) / b, left, right)
        for name, f in functions
    ]
    check_all(tmp_path, [*cases, outer_case(*[lambda a, b: a**b + 2**b - b**3 + abs(b)] * 2, left, right)])


def test_reductions_stages_and_scans(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 70)).astype(np.float32)
    x, k, part = like(values), te.reduce_axis(70), te.reduce_axis((2, 5))
    largest = te.compute(3, lambda r: te.max(x[r, k], axis=[k]))
    powers = te.compute(x.shape, lambda r, c: te.exp(x[r, c] - largest[r]))
    staged = te.compute(x.shape, lambda r, c: powers[r, c] / te.sum(powers[r, k], axis=[k]))
    nested = te.compute(3, lambda r: te.sum(te.exp(x[r, k] - te.max(x[r, k], axis=k)), axis=k))
    first = te.compute(3, lambda r: te.min(k, axis=k, where=x[r, k] == te.max(x[r, k], axis=k)))
    product = te.compute((), lambda: te.prod(x[1, part], part))
    zeros = te.compute(3, lambda r: 0.0)
    (running,), (total,) = te.scan(70, [zeros], lambda t, s: [te.compute(3, lambda r: s[r] + x[r, t])], 1, reverse=True)
    joined = te.pad(te.concatenate([x, powers, te.constant([[1.0], [2], [3]])], -1), (1, 0), (0, 2), 7)

    exp = np.exp(values - values.max(1, keepdims=True))
    wanted = [exp / exp.sum(1, keepdims=True), exp.sum(1), values.argmax(1), values[1, 2:5].prod()]
    wanted += [values[:, ::-1].cumsum(1)[:, ::-1], values.sum(1)]
    wanted += [np.pad(np.hstack([values, exp, [[1], [2], [3]]]), [(1, 0), (0, 2)], constant_values=7)]
    check_all(tmp_path, [([x, staged, nested, first, product, running, total, joined], [values], wanted)])


def test_empty_arrays(tmp_path):
    nothing = np.zeros((2, 0), np.int32)
    a, k = like(nothing), te.reduce_axis(0)
    outputs = [te.compute(a.shape, lambda i, j: a[i, j] + 1), te.compute(2, lambda i: te.sum(a[i, k], k))]
    check_all(tmp_path, [([a, *outputs], [nothing], [nothing, [0, 0]])])


def test_names_cannot_break_the_c(tmp_path):
    values = np.float32([1, 2])
    tensors = [te.placeholder(2, name=name) for name in ["int", "expf", "NAN", "*/ 1", "é", "t", "i", "int32_t"]]
    result = te.compute(2, lambda i: te.exp(sum(tensor[i] for tensor in tensors) / 8), name="for")
    check_all(tmp_path, [([*tensors, result], [values] * 8, [np.exp(values)])])


def test_large_temporaries_stay_off_the_stack():
    a = te.placeholder(5000)
    doubled = te.compute(5000, lambda i: a[i] * 2)
    module = te.lower("f", [a, te.compute(5000, lambda i: doubled[4999 - i])])
    assert module.functions[0].stack < 512
    assert "static float" in module.files["te_f.c"]


def random_expression(rng, leaves, depth):
    if not depth:
        return leaves[rng.integers(len(leaves))]
    a, b, c = (random_expression(rng, leaves, max(depth - rng.integers(1, 3), 0)) for _ in range(3))
    number = int(rng.integers(0, 100))
    makers = [
        *(lambda f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
        *(lambda f=f: f(a, b) for f in (operator.and_, operator.xor, operator.lshift, operator.rshift, te.minimum)),
        *(lambda f=f: f(a, number) for f in (operator.add, operator.mul, operator.floordiv, operator.mod, te.maximum)),
        lambda: te.select((a < b) | ~(c != number), b, c),
        lambda: a.astype(INTEGERS[rng.integers(5)]),
        lambda: (a <= b) + c,
        lambda: number - a,
    ]
    return makers[rng.integers(len(makers))]()


def test_random_expressions_compile_to_what_the_interpreter_gives(tmp_path):
    rng, inputs = np.random.default_rng(1), [np.resize(edges(dtype), 12) for dtype in INTEGERS]
    tensors, k = [like(array) for array in inputs], te.reduce_axis(3)

    def element(i, j):
        leaves = [i, j, *(tensor[index] for tensor in tensors for index in (i, j))]
        inner = te.sum(random_expression(rng, [*leaves, k], 2), k, where=random_expression(rng, [i, j, k], 1) > 1)
        return random_expression(rng, [*leaves, inner], 4)

    jobs = [([*tensors, te.compute((12, 12), element)], inputs) for _ in range(70)]
    for (definition, _), (got,) in zip(jobs, run_all(tmp_path, jobs), strict=True):
        assert_same(got, te.evaluate(definition, *inputs)[0], repr(definition[-1]))


A, K = te.placeholder(4, "int8", "a"), te.reduce_axis(4)


def test_a_tensor_prints_as_it_was_written():
    result = te.compute(2, lambda i: te.sum(A[K].astype("int32") * (i + 1), K), "b")
    assert repr(result) == "b: int32[2]\n    b[i] = sum(int32(a[k]) * (i + 1), axis=[k])"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i: A[i] if i > 0 else 0, "te.select"),
        (lambda i: max(A[i], 0), "te.maximum"),
        (lambda i: A[i, 0], "Give 1 indices, not 2"),
        (lambda i, j: A[i], "must take 1 indices"),
        (lambda i: A[i / 2], "Divide with //"),
        (lambda i: A[1:], "not a scalar expression"),
        (lambda i: A, "Index a tensor"),
        (lambda i: A[i] + 200, "200 is no value of int8"),
        (lambda i: A[i].astype("float64"), "not an element type"),
        (lambda i: (A[i] * 0.5) >> 1, "needs integers"),
        (lambda i: A[K], "outside a reduction"),
        (lambda i: te.sum(A[K], axis=0), "te.reduce_axis"),
        (lambda i: te.sum(A[i], axis=i), "its own indices"),
        (lambda i: te.max(A[K], K), "ambiguous"),
        (lambda i: te.placeholder(4, name="b")[i], "b: float32.4. is read, but is not among"),
        (lambda i: te.placeholder(-1)[i], "not a shape"),
    ],
)
def test_mistakes_are_explained(body, message):
    with pytest.raises(te.DefinitionError, match=message):
        te.lower("f", [A, te.compute(4, body)])


@pytest.mark.parametrize(("name", "definition"), [("a b", [A]), ("f", A), ("f", [A, A]), ("f", [A, 3])])
def test_a_function_needs_a_name_and_distinct_tensors(name, definition):
    with pytest.raises(te.DefinitionError):
        te.lower(name, definition)
