import re

from tvmicro.graph import Builder
from tvmicro.kernels.int8_c.pool import PortablePool
from tvmicro.machine.render.c import parameters
from tvmicro.targets import find_target


def test_long_lists_of_parameters_break_between_declarations():
    assert parameters("int a", "", "int b") == "int a, int b"
    first, *lines = parameters(*["const float *const *pointers"] * 5).split("\n")
    assert (first, [line.count("const float *const *pointers") for line in lines]) == ("", [3, 2])


def test_a_kernel_has_no_loop_of_one_trip():
    net = Builder()
    (node,) = net.build(net.max_pool(net.input((1, 1, 2, 3), "int8", scale=1.0, zero_point=0), (1, 2))).nodes
    source = PortablePool(lanes=1, unroll=False).generate(node, find_target("generic")).source
    assert re.findall(r"for \(int32_t (\w+)", source) == ["y", "at", "kx"]
