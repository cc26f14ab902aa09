"""A Linux program whose kernels run on a GPU, through OpenCL or CUDA."""

import json
from collections.abc import Iterator
from typing import Self

import pydantic

from tvmicro.boards.access import Route
from tvmicro.boards.connection import open_session
from tvmicro.boards.firmware import build_firmware
from tvmicro.boards.platform import Finding
from tvmicro.boards.posix import Posix, PosixBoard
from tvmicro.boards.tools import can_include
from tvmicro.errors import Error
from tvmicro.machine.render.gpu import dialect
from tvmicro.machine.render.launches import Host
from tvmicro.module import Function, Module
from tvmicro.targets import Feature

_LISTING = 'void list_devices(void)\n{\n    gpu_choose();\n    printf("%s. In use: %s\\n", gpu_devices, gpu.name);\n}\n'


class GpuBoard(PosixBoard):
    device: str = ""  # its digit in the list, or a part of its name
    toolkit: str = "/usr/local/cuda"

    @pydantic.model_validator(mode="after")
    def _is_gpu(self) -> Self:
        if not self.target.has(Feature.GPU):
            raise ValueError(f"the platform gpu needs opencl or cuda as its cpu, not {self.cpu}")
        return self

    @property
    def patience(self) -> float:
        """The device's watchdog stands still while kernels are built, which can take minutes."""
        return 900


def _flags(board: GpuBoard) -> tuple[list[str], list[str]]:
    """For compiling, and for linking."""
    common = [
        "-DTVMICRO_GPU_BOARD",
        "-DTVMICRO_GPU_FAIL=tvmicro_gpu_fail",
        f"-DTVMICRO_DEVICE={json.dumps(board.device)}",
    ]
    if board.target.has(Feature.OPENCL):
        return common, ["-lOpenCL"]
    folder = f"{board.toolkit}/lib64"
    libraries = [f"-L{folder}", f"-L{folder}/stubs", f"-Wl,-rpath,{folder}", "-lcuda", "-lnvrtc"]
    return [*common, f"-I{board.toolkit}/include"], libraries


def _headers(board: GpuBoard) -> Finding:
    header, advice = "CL/cl.h", "apt install ocl-icd-opencl-dev"
    if board.target.has(Feature.CUDA):
        header, advice = f"{board.toolkit}/include/nvrtc.h", "install NVIDIA's CUDA toolkit, or set the key `toolkit`"
    found = can_include(board.compiler, header)
    return found if found.ok else Finding(header, False, advice)


class Gpu(Posix):
    board_type = GpuBoard

    def flags(self, board: PosixBoard) -> tuple[list[str], list[str]]:
        assert isinstance(board, GpuBoard)
        (compiling, linking), (more_compiling, more_linking) = super().flags(board), _flags(board)
        return compiling + more_compiling, linking + more_linking

    def examine(self, board: PosixBoard) -> Iterator[Finding]:
        assert isinstance(board, GpuBoard)
        yield from super().examine(board)
        yield _headers(board)

    def inquire(self, board: PosixBoard, route: Route) -> Iterator[Finding]:
        runtime = Host(dialect(board.target.features)).runtime(arena_bytes=16)
        module = Module({"devices.c": runtime + _LISTING}, (Function("list_devices", "list_devices", ()),))
        name = f"devices of {board.name}"
        try:
            with open_session(build_firmware(module, board), route) as session:
                session.function("list_devices", timeout=60)()
                yield Finding(name, True, session.log[-1])
        except Error as error:
            yield Finding(name, False, str(error))


PLATFORM = Gpu()
