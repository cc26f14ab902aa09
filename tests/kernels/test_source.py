import re

from tvmicro.graph import Builder
from tvmicro.kernels.int8_c.pool import PortablePool
from tvmicro.kernels.source import parameters, var
from tvmicro.targets import find_target


def test_terms_leave_out_what_is_idle_and_keep_their_precedence():
    x, k = var("x"), var("k")
    assert str(x * 1 + 0) == "x"
    assert str(x * 2 + 0 * 3 - 1) == "x * 2 - 1"
    assert str(1 + x - 1 + k) == "x + k"
    assert str((x + k) * 4 + 2) == "(x + k) * 4 + 2"
    assert str((x - 1) // 2 * 3) == "(x - 1) / 2 * 3"


def test_long_lists_of_parameters_break_between_declarations():
    assert parameters("int a", "", "int b") == "int a, int b"
    first, *lines = parameters(*["const float *const *pointers"] * 5).split("\n")
    assert (first, [line.count("const float *const *pointers") for line in lines]) == ("", [3, 2])


def test_a_kernel_has_no_loop_of_one_trip():
    net = Builder()
    (node,) = net.build(net.max_pool(net.input((1, 1, 2, 3), "int8", scale=1.0, zero_point=0), (1, 2))).nodes
    source = PortablePool(lanes=1, unroll=False).generate(node, find_target("generic")).source
    assert re.findall(r"for \(int32_t (\w+)", source) == ["y", "at", "kx"]
