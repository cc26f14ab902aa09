"""A compiled model as a library of another ecosystem. See docs/firmware.md."""

from tvmicro.codegen import Program
from tvmicro.errors import UsageError
from tvmicro.resources import render
from tvmicro.targets import Feature

_VERSION = "1.0.0"
_EXAMPLE = {"examples/Run/Run.ino": "sketch.ino"}
# Each file besides the model's own, and its template.
PACKAGES = {
    "arduino": {"library.properties": "library.properties", **_EXAMPLE},
    "platformio": {"library.json": "library.json", **_EXAMPLE},
    "esp-idf": {"idf_component.yml": "idf_component.yml", "CMakeLists.txt": "CMakeLists.txt"},
    "cmsis-pack": {"tvmicro.{}.pdsc": "pack.pdsc"},
}


def package_files(program: Program, kind: str) -> dict[str, str]:
    name, cpu = program.name, program.target.cpu
    if kind not in PACKAGES:
        raise UsageError(f"unknown package {kind!r}. Choose one of {', '.join(PACKAGES)}.")
    if program.target.has(Feature.GPU) or (kind == "esp-idf" and program.target.has(Feature.THUMB)):
        raise UsageError(f"no chip that takes a package for {kind} runs code for {cpu}. Choose another --cpu.")
    if kind in ("arduino", "platformio") and name.lower() in ("arduino", "string", "math", "stdint"):
        raise UsageError(f"a sketch has its own header named like {name!r}. Choose another --name.")
    files = {f"src/{file}": text for file, text in program.files.items() if file.endswith((".c", ".h"))}
    values = {
        "name": name,
        "prefix": name.upper(),
        "model": program.model,
        "version": _VERSION,
        "summary": f"The neural network {name}, compiled for {cpu if program.target.features else 'any 32-bit core'}.",
        "sources": [file for file in files if file.endswith(".c")],
    }
    return files | {file.format(name): render(f"packages/{text}.j2", **values) for file, text in PACKAGES[kind].items()}
