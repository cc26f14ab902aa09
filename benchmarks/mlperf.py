"""Measures the MLPerf Tiny models beside the peer, and rewrites the tables and the chart of docs/performance.md.

    python benchmarks/mlperf.py [FOLDER]

FOLDER holds the yardstick: models/, peer.json and tools/score. The default is ../shared.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
CORES = ["cortex-m4", "cortex-m55", "cortex-m3", "cortex-m0plus"]
RUNS = {
    **{core: ["--cpu", core] for core in CORES},
    "float": ["mlperf_resnet8_f32"],
    "ram": ["--", "--optimize", "ram"],
    "flash": ["--", "--optimize", "flash"],
}


def score(yardstick: Path, arguments: list[str]) -> dict[str, Any]:
    command = [sys.executable, yardstick / "tools" / "score", "--json", *arguments]
    tvmicro = shlex.join([sys.executable, "-m", "tvmicro"])
    done = subprocess.run(command, env=os.environ | {"TVMICRO": tvmicro}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"score {shlex.join(arguments)} failed: {done.stdout}{done.stderr}")
    return dict(json.loads(done.stdout))


def main() -> None:
    yardstick = Path(sys.argv[1]) if sys.argv[1:] else HERE.parents[1] / "shared"
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = dict(zip(RUNS, pool.map(lambda arguments: score(yardstick, arguments), RUNS.values()), strict=True))
    loader = jinja2.FileSystemLoader(HERE)
    templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.globals |= {"results": results, "cores": CORES, "peer": json.loads((yardstick / "peer.json").read_text())}
    templates.filters |= {"count": "{:,}".format, "times": "{:.2f}×".format}
    (DOCS / "performance.svg").write_text(templates.get_template("mlperf.svg.j2").render() + "\n", encoding="utf-8")
    for page, template in ((DOCS / "performance.md", "mlperf.md.j2"), (HERE.parent / "README.md", "headline.md.j2")):
        before, after = re.split(
            r"(?<=<!-- measured -->\n).*(?=<!-- /measured -->)", page.read_text("utf-8"), flags=re.S
        )
        page.write_text(f"{before}{templates.get_template(template).render().rstrip()}\n{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
