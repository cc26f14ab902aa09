"""Compiles many graphs into one program for the host, and runs it under sanitizers."""

import io
import subprocess
import tempfile
from pathlib import Path

import jinja2
import numpy as np

from tvmicro.codegen import compile_model
from tvmicro.targets import find_target


def run_compiled(jobs, sanitizers="address,undefined"):
    """A job is a graph and each run's inputs. Gives each job's outputs, run by run."""
    models = {f"model{index}": job for index, job in enumerate(jobs)}
    main = jinja2.Template(Path(__file__).with_name("host_main.c.j2").read_text()).render(models=models)
    constants, sources = "", {"main.c": main}
    for name, (graph, _) in models.items():
        sources |= compile_model(graph, find_target("generic"), name).files
        constants += sources.pop(f"{name}_constants.c", "")
    sources = {name: text for name, text in sources.items() if name.endswith((".c", ".h"))} | {"constants.c": constants}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text)
        flags = ["-Wall", "-Wextra", "-Werror", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-pipe"]
        files = [name for name in sources if name.endswith(".c")]
        built = subprocess.run(["cc", *flags, *files, "-lm", "-o", "run"], cwd=folder, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        script = b"".join(array.tobytes() for _, runs in jobs for inputs in runs for array in inputs)
        done = subprocess.run(["./run"], cwd=folder, input=script, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    stream = io.BytesIO(done.stdout)
    return [
        [[np.frombuffer(stream.read(t.nbytes), t.dtype).reshape(t.shape) for t in graph.outputs] for _ in runs]
        for graph, runs in jobs
    ]
