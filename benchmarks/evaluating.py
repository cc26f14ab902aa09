"""Times `tvmicro evaluate` on `host` with 10,000 digits, in each form of data.

python benchmarks/evaluating.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLE, COUNT = Path(__file__).parents[1] / "examples" / "digits", 10_000


def write_sets(folder: Path) -> list[Path]:
    rows = np.resize(np.loadtxt(EXAMPLE / "samples.csv", delimiter=",", skiprows=1), (COUNT, 65))
    labels, images = rows[:, 0].astype(int), rows[:, 1:].reshape(-1, 8, 8)
    np.savez(folder / "all.npz", input0=images, labels=labels)
    np.savetxt(folder / "all.csv", rows, "%g", ",")
    for index, (label, image) in enumerate(zip(labels, images, strict=True)):
        table, picture = (folder / kind / str(label) / f"{index}.{kind}" for kind in ("csv", "png"))
        for path in (table, picture):
            path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(table, image, "%g", ",")
        Image.fromarray(np.uint8(image * 255 + 0.5)).save(picture)
    return [folder / name for name in ("all.npz", "all.csv", "csv", "png")]


def processor_time() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    print("| Data | Seconds | Of the processor |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for data in write_sets(Path(folder)):
            start, used = time.monotonic(), processor_time()
            command = ["evaluate", EXAMPLE / "digits.tflite", "--data", data, "--min-accuracy", "97%"]
            subprocess.run([sys.executable, "-m", "tvmicro", *command], capture_output=True, check=True)
            print(f"| {data.name} | {time.monotonic() - start:.0f} | {processor_time() - used:.0f} |", flush=True)


if __name__ == "__main__":
    main()
