"""A second rounding hides most faults of a product's last bit, so the products by halves are compared on their own."""

import subprocess

from tests.kernels.harness import SANITIZED, STRICT
from tvmicro.kernels.int8_c.idioms import header

_MAIN = """
static int32_t exact(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31); }

int main(void)
{
    static const int32_t ends[] = {INT32_MIN, -65537, -65536, -32769, -32768, -1, 0, 1, 32768, 65535, INT32_MAX};
    uint32_t state = 1;
    for (int i = 0; i < 300000; i++) {
        const int32_t a = i % 3 ? (int32_t)(state = state * 1664525 + 1013904223) : ends[i / 3 % 11];
        const int32_t b = i % 7 ? (int32_t)(state = state * 1664525 + 1013904223) : ends[1 + i / 7 % 10];
        const int32_t small = i % 5 ? a % 65026 : a < 0 ? -65025 : 65025, gain = b & INT32_MAX;
        if (high_product(a, b) != exact(a, b) || short_product(small, gain) != exact(small, gain))
            return 1;
    }
}
"""


def test_products_by_halves_equal_those_of_64_bits(tmp_path):
    source = f"#include <stdint.h>\n#define UNUSED\n{header('products')}{_MAIN}"
    subprocess.run(["cc", *STRICT, *SANITIZED, "-xc", "-", "-o", tmp_path / "run"], input=source.encode(), check=True)
    subprocess.run([tmp_path / "run"], check=True)
