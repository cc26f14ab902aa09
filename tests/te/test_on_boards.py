"""Users' own kernels, through the public interface."""

import numpy as np
import pytest

import tvmicro
from tvmicro import te

SCALE = """
static int16_t scaled(int16_t value, int32_t factor) { return (int16_t)(value * factor); }

void scale_all(const int16_t *in, int16_t *out, int32_t factor, int32_t count)
{
    for (int32_t i = 0; i < count; i++) out[i] = scaled(in[i], factor);
}
"""
SHORTS = te.placeholder(3, "int16")


@pytest.fixture(scope="module")
def firmware(board):
    a, b, nothing = te.placeholder((2,), "int8"), te.placeholder((1,), "int8"), te.placeholder((0,), "int8")
    angles = te.placeholder(300)
    sines = te.compute(300, lambda i: te.sin(angles[i]))
    functions = {
        "add": [a, b, te.compute(a.shape, lambda i: a[i] + b[0])],
        "empty": [nothing, te.compute(0, lambda i: nothing[i])],
        "mirrored": [angles, te.compute(300, lambda i: sines[299 - i])],
        "scale": te.CFunction(SCALE, [SHORTS, SHORTS, int, 3], symbol="scale_all"),
    }
    return tvmicro.build(functions, board=board)


def test_add(session):
    x, y, z = (session.array(np.int8(values)) for values in ([2, 3], [4], [0, 0]))
    session.function("add")(x, y, z)
    assert z.numpy().tolist() == [6, 7]


def test_empty_arrays(session):
    x, y = session.zeros(0, "int8"), session.zeros(0, "int8")
    session.function("empty")(x, y)
    assert y.numpy().shape == (0,)


def test_stages_and_the_math_library_fit_the_stack(session):
    angles = np.geomspace(1e-3, 1e30, 300, dtype=np.float32)
    result = session.zeros(300, "float32")
    session.function("mirrored")(session.array(angles), result)
    np.testing.assert_allclose(result.numpy(), np.sin(angles.astype(float))[::-1], atol=1e-6)


def test_a_c_function(session):
    result = session.zeros(3, "int16")
    session.function("scale")(session.array(np.int16([1, -2, 300])), result, 7)
    assert result.numpy().tolist() == [7, -14, 2100]


def test_c_from_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "scale.c"
    path.write_bytes(SCALE.replace("\n", "\r\n").encode("utf-8-sig"))
    from_file, from_text = (te.CFunction(source, [SHORTS, SHORTS, int, 3]) for source in (path, SCALE))
    assert te.lower("scale_all", from_file) == te.lower("scale_all", from_text)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (te.CFunction(SCALE, [te.placeholder(3), SHORTS, int, 3]), "incompatible pointer type"),
        (te.CFunction(SCALE, [SHORTS, SHORTS, int]), "too few arguments"),
        (te.CFunction("scale.c", [SHORTS]), "does not mention scale_all"),
        (te.CFunction(SCALE, [(3,)]), "must each be"),
    ],
)
def test_a_signature_that_differs_from_the_c_is_refused(function, message):
    with pytest.raises(tvmicro.Error, match=message):
        tvmicro.build({"scale_all": function}, board="host")
