"""Every example in the manual runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import gradfit

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    gradfit.datasets.homes().to_csv("homes.csv", index=False)
    names = {}
    for language, code in re.findall(r"```(python|console)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                assert subprocess.run(line.removeprefix("$ "), shell=True).returncode == 0
    plt.close("all")
    assert "gradfit" in names


@pytest.mark.parametrize("page", ["reference", "options"])
def test_a_generated_page_is_current(page):
    made = subprocess.check_output([sys.executable, ROOT / "docs" / f"{page}.py"], text=True)
    assert made == (ROOT / "docs" / f"{page}.md").read_text(), "Run: make reference"
