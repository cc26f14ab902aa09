"""The inner loops of products and of dense layers, in the DSP extension."""

from functools import lru_cache

import numpy as np

from tvmicro.graph import Array
from tvmicro.kernels.activations.loops import runs, widen_words
from tvmicro.kernels.dsp.arithmetic import tie_safe
from tvmicro.kernels.stream import halves, word_order
from tvmicro.kernels.varying.common import OPERANDS, form_in_registers
from tvmicro.kernels.varying.gains import Gains
from tvmicro.machine.assembly import WORD, Assembly
from tvmicro.machine.expr import declared
from tvmicro.machine.ir import Function
from tvmicro.machine.operands import Holder, Region, Register, Shift
from tvmicro.targets import Target

RIGHT_SHIFTS = tie_safe(8)
TILE = 8  # units
MARKS = 32  # in a word
_UNROLL = 4  # a loop's body is fetched from flash again in every step of the network, so it is short
_ROTATIONS: tuple[list[Shift], ...] = [], [Shift("ror", 8)]


def product_form(zero_points: Array, multipliers: Array, shifts: Array) -> Array:
    """For each step, of its operands' and its result's zero points. The factors are those of `Epilogue`'s twice."""
    first, second, result = zero_points.T
    columns = halves(-first, -first), halves(-second, -second), 2 * multipliers, -(2**32 >> -shifts) - 1, result
    return np.column_stack(columns).astype(np.int32)


@lru_cache(64)
def product_routine(target: Target, size: int) -> Function:
    purpose = "`weights` has the operands' zero points, negated and in both halves, two factors and an addend."
    code = Assembly(target, "KERNEL_product", OPERANDS, purpose)
    (*sources, out, _), (*zeros, factor, scale, addend) = code.arguments, form_in_registers(code, 5)

    def multiply(lanes: int, load: str) -> None:
        words = [code.read(source, load) for source in sources]
        for odd, rotation in enumerate(_ROTATIONS[:lanes]):
            pairs = [code("sxtab16", zero, word, *rotation) for zero, word in zip(zeros, words, strict=True)]
            for lane, name in zip(range(odd, lanes, 2), ("smulbb", "smultt"), strict=False):
                product = code(name, *pairs)
                rounded = code("smmlsr", code("smmlar", product, factor, product), scale, addend)
                code.store(code("ssat", 8, rounded), out, lane, "strb")
        code.advance(out, lanes)

    for _ in runs(code, size // WORD, 1, spare=5):
        multiply(WORD, "ldr")
    for _ in range(size % WORD):
        multiply(1, "ldrb")
    return code.finish()


def stacked(matrix: Array) -> Array:
    """By tile, pair of taps and pair of units."""
    units, depth = matrix.shape
    padded = np.pad(matrix.astype(np.int32), [(0, -units % TILE), (0, depth % 2)])
    taps = padded if depth % WORD else padded[:, word_order(depth)]
    pairs = taps.reshape(-1, TILE // 2, 2, (depth + 1) // 2, 2).transpose(2, 4, 0, 3, 1)
    return halves(*(256 * pairs[1] + pairs[0])).astype(np.int32).ravel()


@lru_cache(64)
def products_routine(target: Target, units: int, depth: int) -> Function:
    parameters = ["const int8_t *in", "int32_t zero", "const int32_t *weights", "int32_t *sums"]
    purpose = "Each unit's sum, the odd ones times 256. The input is first widened to the room after them."
    code = Assembly(target, "KERNEL_products", parameters, purpose)
    (vector, zero, weights, sums), tiles, pairs = code.arguments, -(-units // TILE), (depth + 1) // 2
    _widen(code, vector, zero, code.add(sums, WORD * TILE * tiles), depth)
    code.add(sums, WORD * TILE * tiles, into=vector)
    place = code.spill(sums)
    code.release(zero, sums)
    code.flush()
    code.trail(vector, WORD)
    code.trail(weights, WORD)

    def step(totals: list[Holder]) -> None:
        inputs, is_first = code.read(vector), not totals
        for even in range(0, TILE, 2):
            both = code.read(weights)
            for at, pair in ((even, code("sxtb16", both)), (even + 1, both)):
                if is_first:
                    totals.append(code("smuad", inputs, pair))
                else:
                    code("smlad", inputs, pair, totals[at], into=totals[at])

    with code.repeat(tiles):
        step(totals := list[Holder]())
        for count in runs(code, pairs - 1, 2 * _UNROLL - 1, totals, spare=4):
            for _ in range(count):
                step(totals)
        code.advance(vector, -WORD * pairs)
        to = code.fetch(place)
        for at in reversed(range(TILE)):
            code.store(code("sub", totals[at], totals[at - 1]) if at % 2 else totals[at], to, WORD * at)
        code.spill(code.add(to, WORD * TILE), place)
    return code.finish()


def _widen(code: Assembly, source: Register, zero: Register, to: Holder, depth: int) -> None:
    """Whole words leave their taps in the order of SXTAB16. What follows an odd depth meets weights of zero."""
    code("rsb", zero, 0, into=zero)
    if depth % WORD:
        for count in runs(code, depth, _UNROLL, [to]):
            for _ in range(count):
                code.store(code("add", code.read(source, "ldrsb"), zero), to, 0, "strh")
                code.advance(to, 2)
    else:
        code("pkhbt", zero, zero, Shift("lsl", 16), into=zero)
        widen_words(code, source, to, zero, depth // WORD, 2)
    code.flush()


def shortcut_routine(target: Target, units: int, gains: Gains) -> Function:
    """Its parameters after the first four are those of `Biases.begin`, and the units' shares if they differ."""
    assert gains.shortcut
    headroom, bits, margin = gains.shortcut
    table, has_factors = gains.biases.tables.get("biases"), bool(gains.biases.factors)
    parameters = ["const int32_t *sums", "int8_t *out", "int32_t ratio", "int32_t offset", "uint32_t *marks"]
    parameters += [] if table is None else [f"const {table.dtype}_t *biases"]
    parameters += ["int32_t factor"] * has_factors + ["const int32_t *shares"] * ("by_unit" in gains.tables)
    purpose = f"Stores each unit's likely result. Of every {MARKS}, a word marks those in doubt, the last in bit 0."
    code = Assembly(target, "KERNEL_requantize", parameters, purpose)
    (sums, out, ratio, offset), place = code.arguments, code.spill(code.fetch(code.stacked_argument(4)))
    given = {
        declared(parameter).detail: code.points(code.fetch(code.stacked_argument(index), code.take()), Region.WEIGHTS)
        for index, parameter in enumerate(parameters[5:], 5)
    }
    code.move(limit := code.take(), 2 * margin << 32 - bits)
    marks = code.take()

    def raised(is_odd: int) -> Holder:
        total, left = code.read(sums), headroom - 8 * is_odd
        if table is not None and not has_factors:
            bias = code.read(given["biases"], "ldr" if table.itemsize == WORD else "ldrsh")
            return code("lsl", code("add", bias, total, *[Shift("asr", 8)] * is_odd), headroom)
        total = code("lsl", total, left) if left >= 0 else code("asr", total, -left)
        return code("smmla", code.read(given["biases"]), given["factor"], total) if has_factors else total

    def likely(is_odd: int) -> Holder:
        total, gain = raised(is_odd), code("smmul", code.read(given["shares"]), ratio) if "shares" in given else ratio
        return code("smmla", total, gain, offset)

    for length in runs(code, units, MARKS, spare=MARKS):
        code.move(marks, 0)
        for count in runs(code, length, _UNROLL, spare=4):
            for pair in range(0, count, 2):
                for near in [likely(odd) for odd in range(min(count - pair, 2))]:
                    code.store(code("ssat", 8, near, Shift("asr", bits)), out, 0, "strb")
                    code.advance(out, 1)
                    code.do("cmp", limit, near, Shift("lsl", 32 - bits))
                    code.do("adc", marks, marks)
        code.store(marks, to := code.fetch(place))
        code.spill(code.add(to, WORD), place)
    return code.finish()
