"""Runs the manual's examples, in a folder that holds the example model."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import DIGITS, ROOT
from tests.kernels.harness import STRICT
from tvmicro import boards, ctext, projects, rpc, te

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(page):
    """Those on the example model. Others stand for a model or a board that only the reader has."""
    lines = [line for block in blocks(page, "sh") if "digits.tflite" in block for line in block.splitlines()]
    return [words for words in (shlex.split(line, comments=True) for line in lines) if words[1:2] != ["debug"]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return shutil.copytree(DIGITS.parent, tmp_path / "work")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python(page, folder):
    (folder / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=folder, check=True)


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands(page, folder):
    for command in commands(page):
        subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True)


def test_the_c_example_reads_a_seven(folder):
    page = ROOT / "docs" / "getting-started.md"
    subprocess.run([sys.executable, "-m", "tvmicro", "compile", DIGITS, "-o", "."], cwd=folder, check=True)
    image = ctext.initializer(np.load(folder / "seven.npy"))
    main = f"int main(void) {{ start(); return read_digit((const int8_t[]){image}); }}"
    (folder / "main.c").write_text(blocks(page, "c")[0] + main)
    subprocess.run(["cc", *STRICT, *folder.glob("*.c")], cwd=folder, check=True)
    assert subprocess.run([folder / "a.out"]).returncode == 7


@pytest.mark.parametrize(
    ("package", "page"), [(boards, "boards.md"), (projects, "projects.md"), (rpc, "runtime.md"), (te, "kernels.md")]
)
def test_every_exported_name_is_documented(package, page):
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", (ROOT / "docs" / page).read_text("utf-8"), re.S))
    assert set(package.__all__) <= set(re.findall(r"\w+", code))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
