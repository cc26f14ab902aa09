"""Measures the MLPerf Tiny models beside the peer, and rewrites the tables and the chart that show them.

    python benchmarks/mlperf.py [FOLDER]

FOLDER holds the yardstick: models/, peer_chips.json and tools/. The default is ../shared.
"""

import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
CHIPS = {"stm32l4r5": "Cortex-M4", "stm32f746": "Cortex-M7", "rp2040": "Cortex-M0+", "m55-tcm": "Cortex-M55"}
USUAL = "stm32l4r5"
RUNS = {
    **{chip: ["--chip", chip] for chip in CHIPS},
    **{cpu: ["--cpu", cpu] for cpu in ("rv32imc", "rv32imc-zve32x")},
    "float": ["--chip", USUAL, "mlperf_resnet8_f32"],
    "ram": ["--chip", USUAL, "--", "--optimize", "ram"],
    "flash": ["--chip", USUAL, "--", "--optimize", "flash"],
}
PAGES = {
    DOCS / "performance.md": "mlperf.md.j2",
    DOCS / "riscv.md": "riscv.md.j2",
    HERE.parent / "README.md": "headline.md.j2",
}
OTHER_CACHES = ["--set=line=8", "--set=iways=4", "--set=dways=4", "--set=bus_switch=0"]
TVMICRO = [sys.executable, "-m", "tvmicro"]


def output_of(*command: str | Path) -> dict[str, Any]:
    done = subprocess.run(command, env=os.environ | {"TVMICRO": shlex.join(TVMICRO)}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed: {done.stdout}{done.stderr}")
    return dict(json.loads(done.stdout))


def measure(yardstick: Path, run: str) -> dict[str, Any]:
    """A chip's rows also get tvmicro's own estimate, and those of the usual chip their time with other caches."""
    with tempfile.TemporaryDirectory() as kept:
        result = output_of(sys.executable, yardstick / "tools" / "score", "--json", "--keep", kept, *RUNS[run])
        for model, row in result["models"].items() if run in CHIPS else ():
            target = ["--cpu", "cortex-m55"] if run == "m55-tcm" else RUNS[run]
            inspected = output_of(*TVMICRO, "inspect", yardstick / "models" / f"{model}.tflite", "--json", *target)
            row["estimate"] = inspected["estimated_cycles"]
            if run == USUAL:
                counter = [sys.executable, yardstick / "tools" / "chipcycles", Path(kept, model, "fw.elf"), "model_run"]
                row["other_cycles"] = output_of(*counter, *OTHER_CACHES)["cycles"]
    return result


def main() -> None:
    yardstick = Path(sys.argv[1]) if sys.argv[1:] else HERE.parents[1] / "shared"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = dict(zip(RUNS, pool.map(partial(measure, yardstick), RUNS), strict=True))
    peer = json.loads((yardstick / "peer_chips.json").read_text())["chips"]
    loader = jinja2.FileSystemLoader(HERE)
    templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.globals |= {"results": results, "chips": CHIPS, "usual": USUAL, "peer": peer}
    templates.filters |= {"count": "{:,}".format, "times": "{:.2f}×".format, "mean": statistics.geometric_mean}
    (DOCS / "performance.svg").write_text(templates.get_template("mlperf.svg.j2").render() + "\n", encoding="utf-8")
    for page, template in PAGES.items():
        before, after = re.split(
            r"(?<=<!-- measured -->\n).*(?=<!-- /measured -->)", page.read_text("utf-8"), flags=re.S
        )
        page.write_text(f"{before}{templates.get_template(template).render().rstrip()}\n{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
