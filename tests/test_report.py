import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import tvmicro
from tests.codegen.networks import LINEAR, Network
from tvmicro.job import Job
from tvmicro.report import html_report

HOSTILE = '"></title></svg><img src=x onerror="document.title=1"><script>document.title=2</script>'


@pytest.fixture(scope="module")
def job():
    net = Network(name=HOSTILE)
    data = net.convolve(net.input((1, 16, 16, 3), np.int8, name=HOSTILE, **LINEAR), 8, name=HOSTILE)
    return Job.of(net.build(net.classify(net.filter(data, stride=2))), None, "qemu_m4", None)


@pytest.mark.parametrize("measured", [False, True])
def test_the_page_in_a_browser(job, measured, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with tvmicro.connect(job.build()) as session:
        profile, program, tradeoffs = session.profile() if measured else None, session.program, job.tradeoffs()
    (tmp_path / "report.html").write_text(html_report(program, tradeoffs, profile), encoding="utf-8")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri(), timeout=300_000)
        assert len(requests) == 1
        assert page.title().startswith(HOSTILE)
        assert page.inner_text("h1").startswith(HOSTILE)
        assert page.locator("script, img").count() == 0
        assert page.locator("#layers tr").count() == 1 + 3
        assert page.locator("#operators tr").count() > 1 and page.locator("#reasons tr").count() > 1
        assert ("emulated instructions" if measured else "estimated cycles") in page.inner_text("dl")
        assert page.locator("#tradeoffs tr").count() == 1 + len(tradeoffs)
        frame, *boxes = (shape.bounding_box() for shape in page.locator("#arena, #arena rect").all())
        assert len(boxes) == len(program.plan.memory.regions)
        for box in boxes:
            assert frame["x"] <= box["x"] < box["x"] + box["width"] <= frame["x"] + frame["width"]
            assert frame["y"] <= box["y"] < box["y"] + box["height"] <= frame["y"] + frame["height"]
