"""Draws docs/report.png again, from the top of the report on a model. It needs Chromium and playwright.

python benchmarks/screenshot.py [MODEL]

The default is MLPerf Tiny's keyword spotter, from the yardstick of mlperf.py.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
WIDTH, MARGIN = 1080, 20


def main() -> None:
    model = sys.argv[1] if sys.argv[1:] else ROOT.parent / "shared" / "models" / "mlperf_kws_int8.tflite"
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "report.html")
        command = ["profile", model, "--chip", "stm32l4r5", "--board", "qemu_m4", "--html", report]
        subprocess.run([sys.executable, "-m", "tvmicro", *command], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 600})
        page.goto(report.as_uri())
        bottom = page.evaluate("arena.getBoundingClientRect().bottom") + MARGIN
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": bottom}
        page.screenshot(path=ROOT / "docs" / "report.png", full_page=True, clip=clip)


if __name__ == "__main__":
    main()
