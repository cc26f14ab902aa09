"""Stands in for west: notes its arguments, and then does what west.json in the Zephyr tree says."""

import json
import os
import signal
import sys
from pathlib import Path

base, arguments = Path(os.environ["ZEPHYR_BASE"]), sys.argv[1:]
with (base / "calls").open("a") as calls:
    print(json.dumps(arguments), file=calls)
script = json.loads((base / "west.json").read_text())
if failure := script.get(arguments[0]):
    sys.exit(failure)
if arguments[0] == "debugserver":
    signal.pause()
if arguments[0] == "build":
    build = Path(arguments[arguments.index("--build-dir") + 1])
    (build / "zephyr").mkdir(parents=True, exist_ok=True)
    (build / "build.ninja").touch()
    with (build / "CMakeCache.txt").open("a") as cache:
        print("configured", file=cache)
    (build / "zephyr" / "zephyr.elf").write_text(" ".join(sorted(p.name for p in Path(arguments[-1], "src").iterdir())))
    (build / "zephyr" / "runners.yaml").write_text(json.dumps({"runners": script["runners"], "config": {}}))
