"""Groups of instructions that a core may have, and a kernel may need."""

import enum


class Feature(enum.Flag):
    """Portable C needs none."""

    NONE = 0
    THUMB = enum.auto()
    THUMB2 = enum.auto()
    DSP = enum.auto()
    FPU = enum.auto()
    HELIUM = enum.auto()
    RISCV = enum.auto()  # RV32IMC
    RISCV_VECTOR = enum.auto()  # Zve32x, with a VLEN of 128 or more
    VECTOR = enum.auto()  # an application processor, whose C compiler has vector types
    GPU = enum.auto()  # kernels run on a device, and the C only launches them
    OPENCL = enum.auto()
    CUDA = enum.auto()
