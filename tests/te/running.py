"""Builds functions for the host, under the sanitizers and strict warnings, and calls them."""

import subprocess

import numpy as np

from tvmicro import te

FLAGS = ["-std=c99", "-O0", "-Wall", "-Wextra", "-Werror", "-fno-sanitize-recover=all"]
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"


def run_all(folder, jobs):
    """Each job is a definition and an array for each placeholder. Gives each job's computed arguments."""
    source, main, given, layouts = "#include <stdio.h>\n#include <stdlib.h>\n", "", b"", []
    for n, (definition, inputs) in enumerate(jobs):
        source += "".join(te.lower(f"f{n}", definition).files.values())
        tensors = te.bind(definition, {}).arguments
        given += b"".join(np.asarray(array).tobytes() for array in inputs)
        layouts.append([tensor for tensor in tensors if not tensor.is_placeholder])
        main += "{"
        for i, tensor in enumerate(tensors):
            main += f"void *a{i} = malloc({tensor.nbytes});"
            main += f"if (fread(a{i}, 1, {tensor.nbytes}, stdin) != {tensor.nbytes}) abort();\n" * tensor.is_placeholder
        main += f"te_f{n}({', '.join(f'a{i}' for i in range(len(tensors)))});"
        for i, tensor in enumerate(tensors):
            main += f"fwrite(a{i}, 1, {tensor.nbytes}, stdout);" * (not tensor.is_placeholder) + f"free(a{i});"
        main += "}\n"
    (folder / "main.c").write_text(f"{source}int main(void) {{\n{main}return 0; }}\n")
    subprocess.run(["cc", *FLAGS, SANITIZERS, "main.c", "-lm", "-o", "main"], cwd=folder, check=True)
    output = subprocess.run([folder / "main"], input=given, stdout=subprocess.PIPE, check=True).stdout
    results = []
    for tensors in layouts:
        results.append([])
        for tensor in tensors:
            results[-1].append(np.frombuffer(output, tensor.dtype, tensor.size).reshape(tensor.shape))
            output = output[tensor.nbytes :]
    return results


def assert_same(got, wanted, what=""):
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, err_msg=what)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=what)


def check_all(folder, cases):
    """Each case is a definition, its inputs, and what NumPy gives. Both the C and the interpreter must agree."""
    for (definition, inputs, wanted), got in zip(cases, run_all(folder, [case[:2] for case in cases]), strict=True):
        for compiled, interpreted, want in zip(got, te.evaluate(definition, *inputs), wanted, strict=True):
            assert_same(compiled, want, f"C of {definition}")
            assert_same(interpreted, want, f"NumPy of {definition}")
