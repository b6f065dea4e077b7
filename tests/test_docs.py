"""Runs the examples in the docs: each page's Python blocks, in order, as one script."""

import re
from pathlib import Path

import pytest

import mtc
from tests.scripts import run_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name
)
def test_the_examples_run(page, tmp_path):
    _, errors = run_script(tmp_path, "\n".join(BLOCK.findall(page.read_text())))
    assert "Traceback" not in errors


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_option_of_the_command_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    source = "".join(file.read_text() for file in (ROOT / "mtc" / "cli").glob("*.py"))
    options = re.findall(r'["/](--[a-z-]+)', source)
    assert options
    assert [option for option in options if not re.search(rf"{option}\b", text)] == []


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [public for public in mtc.__all__ if not re.search(rf"\b{public}\b", text)] == []
