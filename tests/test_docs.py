"""Every example in the manual runs, and the output that is shown is current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.outputs import PAGES, refreshed

ROOT = Path(__file__).parents[1]
NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"


def words_and_numbers(text):
    """Another processor may round a last digit another way, which can also move a column."""
    words = re.sub("─+", "─", re.sub(NUMBER, "#", text)).split()
    return words, [float(number.replace(",", "")) for number in re.findall(NUMBER, text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (words, numbers), shown = map(words_and_numbers, [refreshed(page), page.read_text()])
    assert words == shown[0], "Run: make outputs"
    assert numbers == pytest.approx(shown[1], rel=1e-4, abs=1e-9), "Run: make outputs"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda page: page.name
)
def test_links_and_pictures_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in titles]


@pytest.mark.parametrize("page", ["reference", "options"])
def test_a_generated_page_is_current(page):
    made = subprocess.check_output([sys.executable, ROOT / "docs" / f"{page}.py"], text=True)
    assert made == (ROOT / "docs" / f"{page}.md").read_text(), "Run: make reference"
