from tvmicro.graph import Builder
from tvmicro.kernels.portable.pool import PortablePool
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


def test_a_kernel_has_no_loop_of_one_trip_and_is_indented_by_its_braces():
    net = Builder()
    (node,) = net.build(net.max_pool(net.input((1, 1, 2, 3), "int8", scale=1.0, zero_point=0), (1, 2))).nodes
    source = PortablePool(lanes=1, unroll=False).generate(node, find_target("generic")).source
    assert source.splitlines()[7:] == [
        "        for (int32_t at = left * 3; at < (left + 1) * 3; at++, result++) {",
        "            int32_t best = -128;",
        "            const int32_t offset = offsets[0];",
        "            for (int32_t kx = 0; kx < 2; kx++) {",
        "                best = base[offset + at + kx * 3] > best ? base[offset + at + kx * 3] : best;",
        "            }",
        "            *result = (int8_t)best;",
        "        }",
        "    }",
        "}",
    ]
