"""How long each core takes for each kind of work, with memory that never waits.

The Cortex-M0+, M3 and M4 follow the instruction timings in Arm's technical reference manuals. The others are estimates.
A test compares the M4, M7, M55 and M85 with llvm-mca, whose scheduling models Arm wrote.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

from tvmicro.machine.features import Feature
from tvmicro.machine.operands import Unit

Neighbours = tuple[Unit, Unit]


class Timing(NamedTuple):
    cycles: float = 1  # until the next instruction can start
    latency: float = 1  # from its start until another can start with its result
    per_word: float = 0  # further cycles for each word that it moves
    pipe: str = ""  # which it keeps busy, for `held` cycles from its start and those for its words
    held: float = 0


@dataclass(frozen=True, eq=False)
class Core:
    name: str
    features: Feature
    timings: Mapping[Unit, Timing]  # all else takes one cycle
    taken_branch: float  # further cycles
    loop_exit: float = 0  # what a wrong prediction costs at the end of a loop
    leads: tuple[float, float, float] = (0, 0, 0)  # how much sooner an operand is needed, for each `Stage`
    between: Mapping[Neighbours, float] = field(default_factory=dict)  # further cycles where one follows the other
    forwarding: Mapping[Neighbours, float] = field(default_factory=dict)  # latencies that depend on the consumer
    pairs: frozenset[Neighbours] = frozenset()  # which can start in one cycle
    items: int = 1  # of a GPU: the work-items that it needs at once to be busy
    lanes: int = 1  # the floats of a vector that one item works on at once
    is_host: bool = False  # whichever the computer has that builds the code

    @cached_property
    def timing(self) -> dict[Unit, Timing]:
        return {unit: self.timings.get(unit, Timing()) for unit in Unit}

    @property
    def fuses_floats(self) -> bool:
        """Whether a fused multiply-add takes no longer than its two halves."""
        return self.timing[Unit.FLOAT_MULTIPLY_ADD].cycles <= 2 * self.timing[Unit.FLOAT].cycles

    @property
    def rewards_order(self) -> bool:
        return bool(self.between or self.pairs or any(t.latency > t.cycles or t.pipe for t in self.timings.values()))


_MANY = {Unit.LOAD_MANY: Timing(per_word=1), Unit.STORE_MANY: Timing(per_word=1)}
# What the C library takes, where the core has no instruction for it.
_SOFT_FLOAT = {Unit.FLOAT: Timing(50), Unit.FLOAT_MULTIPLY_ADD: Timing(100), Unit.FLOAT_DIVIDE: Timing(150)}
_MAINLINE = Feature.THUMB | Feature.THUMB2

M0PLUS = Core(
    "cortex-m0plus",
    Feature.THUMB,
    {
        **_MANY,
        Unit.LOAD: Timing(2),
        Unit.STORE: Timing(2),
        Unit.MULTIPLY_ADD: Timing(2),
        Unit.LONG_MULTIPLY: Timing(70),
        Unit.DIVIDE: Timing(60),
        **{unit: Timing(2 * timing.cycles) for unit, timing in _SOFT_FLOAT.items()},
    },
    taken_branch=1,
)

M3 = Core(
    "cortex-m3",
    _MAINLINE,
    {
        **_MANY,
        **_SOFT_FLOAT,
        Unit.LOAD: Timing(2),
        Unit.MULTIPLY_ADD: Timing(2),
        Unit.LONG_MULTIPLY: Timing(5),
        Unit.DIVIDE: Timing(7),
    },
    taken_branch=1.5,  # one more where the target is a wide instruction that straddles two words
    leads=(1, 0, 0),
    # The address phase of an access overlaps the data phase of a load before it.
    between={(Unit.LOAD, Unit.LOAD): -1, (Unit.LOAD, Unit.STORE): -1, (Unit.STORE, Unit.LOAD): 1},
)

_FPU = {Unit.FLOAT: Timing(), Unit.FLOAT_MULTIPLY_ADD: Timing(3), Unit.FLOAT_DIVIDE: Timing(14)}
_FAST_PRODUCTS = {Unit.MULTIPLY_ADD: Timing(), Unit.LONG_MULTIPLY: Timing()}
M4_NO_FPU = replace(
    M3, name="cortex-m4+nofp", features=_MAINLINE | Feature.DSP, timings={**M3.timings, **_FAST_PRODUCTS}
)
M4 = replace(
    M4_NO_FPU, name="cortex-m4", features=M4_NO_FPU.features | Feature.FPU, timings={**M4_NO_FPU.timings, **_FPU}
)
M33 = replace(M4, name="cortex-m33")
M33_NO_DSP = replace(M33, name="cortex-m33+nodsp", features=_MAINLINE | Feature.FPU)

_PRODUCTS = Unit.MULTIPLY, Unit.MULTIPLY_ADD, Unit.LONG_MULTIPLY
_FLOATS = Unit.FLOAT, Unit.FLOAT_MULTIPLY_ADD, Unit.FLOAT_DIVIDE
_SECOND_SLOT = Unit.ALU, Unit.SHIFTED, Unit.LOAD, Unit.STORE, Unit.BRANCH, Unit.PREDICATE, *_PRODUCTS, *_FLOATS
# There is one multiplier, one FPU, one shifter, and one port for stores, which shares a register port with products.
_SHARED = [
    *product(_PRODUCTS, (*_PRODUCTS, Unit.STORE)),
    *product(_FLOATS, _FLOATS),
    *product([Unit.SHIFTED], (Unit.SHIFTED, Unit.BITS)),
    (Unit.STORE, Unit.STORE),
    (Unit.FLOAT_MULTIPLY_ADD, Unit.LOAD),
]
_DUAL_ISSUE = frozenset(product((*_SECOND_SLOT, Unit.BITS), _SECOND_SLOT)) - {*_SHARED, *((b, a) for a, b in _SHARED)}

M7 = Core(
    "cortex-m7",
    M4.features,
    {
        **dict.fromkeys(_PRODUCTS, Timing(latency=2)),
        **dict.fromkeys(_MANY, Timing(0.5, latency=2, per_word=0.5)),
        Unit.DIVIDE: Timing(7, 7),
        Unit.FLOAT: Timing(latency=3),
        Unit.FLOAT_MULTIPLY_ADD: Timing(latency=4),
        Unit.FLOAT_DIVIDE: Timing(16, 16),
    },
    taken_branch=0,
    loop_exit=6,
    leads=(1, 0, -1),
    forwarding={(Unit.LOAD, unit): 2 for unit in _PRODUCTS},
    pairs=_DUAL_ISSUE,
)

# A vector takes two cycles, of which the second overlaps an instruction for another pipe.
_HELIUM = {
    Unit.LOOP_END: Timing(0),
    Unit.VECTOR_LOAD: Timing(pipe="memory", held=2),
    Unit.VECTOR_STORE: Timing(pipe="memory", held=2),
    Unit.VECTOR_GATHER: Timing(-1, latency=0, per_word=1, pipe="memory"),  # a cycle for each lane
    Unit.VECTOR_ALU: Timing(pipe="arithmetic", held=2),
    Unit.VECTOR_NARROW: Timing(latency=3, pipe="arithmetic", held=2),
    Unit.VECTOR_MULTIPLY: Timing(latency=2, pipe="multiplier", held=2),
    Unit.VECTOR_SUM: Timing(latency=3, pipe="multiplier", held=2),
}

M55 = Core(
    "cortex-m55",
    M4.features | Feature.HELIUM,
    {
        **dict.fromkeys((*_PRODUCTS, Unit.FLOAT, Unit.FLOAT_MULTIPLY_ADD), Timing(latency=2)),
        **dict.fromkeys(_MANY, Timing(0, per_word=0.5, pipe="memory")),
        Unit.LOAD: Timing(latency=2, pipe="memory", held=1),
        Unit.STORE: Timing(pipe="memory", held=1),
        Unit.DIVIDE: Timing(7, 7),
        Unit.FLOAT_DIVIDE: Timing(14, 14),
        **_HELIUM,
    },
    taken_branch=2,
    leads=(0, 0, -2),
)

# Its scalar side is like the Cortex-M7's. Vector stores have a pipe of their own.
M85 = replace(
    M7,
    name="cortex-m85",
    features=M55.features,
    timings={
        **M7.timings,
        **_HELIUM,
        Unit.VECTOR_STORE: Timing(pipe="store", held=2),
        Unit.VECTOR_NARROW: Timing(latency=2, pipe="arithmetic", held=2),
    },
)

# No manual gives every figure for the small RISC-V cores. These are usual among Hazard3, CV32E40P and Ibex.
RV32IMC = Core(
    "rv32imc",
    Feature.RISCV,
    {
        **{unit: Timing(2 * timing.cycles) for unit, timing in _SOFT_FLOAT.items()},
        Unit.LOAD: Timing(latency=2),
        Unit.MULTIPLY: Timing(latency=2),
        Unit.MULTIPLY_ADD: Timing(2),
        Unit.LONG_MULTIPLY: Timing(2, 2),
        Unit.DIVIDE: Timing(20, 20, per_word=20),
    },
    taken_branch=2,
)
# An estimate: a vector instruction takes a cycle for each 128 bits of its widest operand.
# A gather of bytes takes one for each, and its words include its indices.
_BY_REGISTER = dict.fromkeys(
    (Unit.VECTOR_LOAD, Unit.VECTOR_STORE, Unit.VECTOR_ALU, Unit.VECTOR_MULTIPLY), Timing(0, 0, per_word=0.25)
)
RV32_ZVE32X = replace(
    RV32IMC,
    name="rv32imc-zve32x",
    features=Feature.RISCV | Feature.RISCV_VECTOR,
    timings={**RV32IMC.timings, **_BY_REGISTER, Unit.VECTOR_GATHER: Timing(0, 0, per_word=2)},
)

# A Cortex-M4 stands for the microcontrollers that portable C is built for.
GENERIC = replace(M4, name="generic", features=Feature.NONE)
AARCH64 = replace(M7, name="aarch64", features=Feature.VECTOR)
NATIVE = replace(AARCH64, name="native", is_host=True)

# These stand for whole kinds of devices, and only rank kernels until they are tuned. Loads are from global memory.
OPENCL = Core("opencl", Feature.GPU | Feature.OPENCL, {Unit.LOAD: Timing(0.7)}, taken_branch=1, items=4, lanes=8)
CUDA = Core("cuda", Feature.GPU | Feature.CUDA, {Unit.LOAD: Timing(12)}, taken_branch=2, items=16384)

_MICROCONTROLLERS = M0PLUS, M3, M4, M4_NO_FPU, M7, M33, M33_NO_DSP, M55, M85, RV32IMC, RV32_ZVE32X
CORES = {core.name: core for core in (GENERIC, *_MICROCONTROLLERS, NATIVE, AARCH64, OPENCL, CUDA)}
