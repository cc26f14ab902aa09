"""Times the whole `tvmicro compile` command, from starting Python to the written files.

python benchmarks/compiling.py MODEL...
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CORES = ["generic", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55"]
REPEATS = 3


def seconds(model: str, cpu: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tvmicro", "compile", model, "--cpu", cpu, "-o", folder]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    print("| Model |", " | ".join(core.removeprefix("cortex-") for core in CORES), "|")
    print("|---|" + "--:|" * len(CORES))
    for model in sys.argv[1:]:
        medians = (statistics.median(seconds(model, cpu) for _ in range(REPEATS)) for cpu in CORES)
        print(f"| {Path(model).stem} |", " | ".join(f"{median:.1f}" for median in medians), "|")


if __name__ == "__main__":
    main()
