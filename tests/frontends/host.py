"""Compiles many graphs into one program for the host, and runs it under sanitizers."""

import io
import re
import subprocess
import tempfile
from pathlib import Path

import jinja2
import numpy as np

from tvmicro.codegen import compile_model
from tvmicro.graph import Graph
from tvmicro.targets import find_target


def _with_own_names(source, prefix):
    """Starting the C compiler costs more than a small model does, so all models share one file."""
    private = set(re.findall(r"\bstatic [\w *]*?(\w+)[(\[]", source))
    return re.sub(r"\w+", lambda word: f"{prefix}_{word[0]}" if word[0] in private else word[0], source)


def side_by_side(graphs):
    """One graph, so that the C compiler runs once."""
    parts = ("inputs", "outputs", "nodes", "states")
    return Graph("all", *(tuple(item for graph in graphs for item in getattr(graph, part)) for part in parts))


def run_compiled(jobs, sanitizers="address,undefined"):
    """A job is a graph and each run's inputs. Gives each job's outputs, run by run."""
    models = {f"model{index}": job for index, job in enumerate(jobs)}
    main = jinja2.Template(Path(__file__).with_name("host_main.c.j2").read_text()).render(models=models)
    with tempfile.TemporaryDirectory() as folder:
        sources = [main]
        for name, (graph, _) in models.items():
            files = compile_model(graph, find_target("generic"), name).files
            Path(folder, f"{name}.h").write_text(files[f"{name}.h"])
            sources += [_with_own_names(text, name) for file, text in files.items() if file.endswith(".c")]
        Path(folder, "all.c").write_text("\n".join(sources))
        flags = ["-Wall", "-Wextra", "-Werror", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-pipe"]
        built = subprocess.run(["cc", *flags, "all.c", "-lm", "-o", "run"], cwd=folder, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        script = b"".join(array.tobytes() for _, runs in jobs for inputs in runs for array in inputs)
        done = subprocess.run(["./run"], cwd=folder, input=script, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    stream = io.BytesIO(done.stdout)
    return [
        [[np.frombuffer(stream.read(t.nbytes), t.dtype).reshape(t.shape) for t in graph.outputs] for _ in runs]
        for graph, runs in jobs
    ]
