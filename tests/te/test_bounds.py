import numpy as np
import pytest

from tests.te.running import check_all
from tvmicro import te

A, INDICES, K = te.placeholder(4, "int32", "a"), te.placeholder(4, "int8", "indices"), te.reduce_axis(3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i: A[i + 1], r"a\[i \+ 1\] outside the shape \(4,\): the index is 4 at i = 3"),
        (lambda i: A[-1], "the index is -1"),
        (lambda i: te.select(i < 3, A[i + 2], 0), "at i = 2"),
        (lambda i: te.select(i > 0, 0, A[i - 1]), "at i = 0"),
        (lambda i: te.select((i > 0) | (i < 2), A[i - 1], 0), "at i = 0"),
        (lambda i: te.select(i > 0, A[i - 1], 0) + A[i - 1], "at i = 0"),
        (lambda i: te.select((i > 0) & (A[i - 1] > 0), 1, 0), "at i = 0"),
        (lambda i: te.sum(A[i + K], K), "at i = 2, k = 2"),
        (lambda i: te.sum(A[i + K], K, where=K < 2), "at i = 3, k = 1"),
        (lambda i: A[INDICES[i]], "from -128 to 127"),
        (lambda i: te.select(INDICES[i] < 4, A[INDICES[i]], 0), "from -128 to 3"),
        (lambda i: A[abs(INDICES[i]) % 5], "from 0 to 4"),
        (lambda i: A[i * 2**30], "the index is"),
        (lambda i: A[te.constant([0, 1, 4, 2])[i]], "from 0 to 4"),
    ],
)
def test_a_read_that_may_be_outside_is_refused(body, message):
    with pytest.raises(te.BoundsError, match=message):
        te.lower("f", [A, INDICES, te.compute(4, body)])


def test_guards_are_understood(tmp_path):
    inputs = [np.int32([10, 20, 30, 40]), np.int8([3, -128, 4, 0])]
    bodies = [
        (lambda i: te.select(i > 0, A[i - 1], 0), [0, 10, 20, 30]),
        (lambda i: te.select(i == 0, -1, A[i - 1]), [-1, 10, 20, 30]),
        (lambda i: te.select((i < 1) | (i >= 3), 0, A[2 * i - 1]), [0, 20, 40, 0]),
        (lambda i: te.select(i < 2, A[i + 2], te.select(i < 3, A[i + 1], A[i - 3])), [30, 40, 40, 10]),
        (lambda i: A[i - i // 2 * 2], [10, 20, 10, 20]),
        (lambda i: te.sum(te.select(te.all(i + K >= 1, i + K < 5), A[i + K - 1], 0), K), [30, 60, 90, 70]),
        (lambda i: te.select(i > 2, te.sum(A[i - 3] * K, K), 0), [0, 0, 0, 30]),
        (lambda i: A[te.clip(INDICES[i], 0, 3)], [40, 10, 40, 10]),
        (lambda i: te.select((INDICES[i] >= 0) & (INDICES[i] < 4), A[INDICES[i]], -1), [40, -1, -1, 10]),
        (lambda i: te.sum(A[i + K], K, where=(i + K < 4) & (K > 5)), [0, 0, 0, 0]),
        (lambda i: A[INDICES[i] & 3], [40, 10, 10, 10]),
    ]
    check_all(tmp_path, [([A, INDICES, te.compute(4, body)], inputs, [wanted]) for body, wanted in bodies])
