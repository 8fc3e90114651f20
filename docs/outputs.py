"""Run the examples of each page, and write their output and pictures into it: `make outputs`.

A `text` block straight after a `python` or `console` block holds what that block prints. A picture
under `pictures/` that a page shows is replaced by any file of that name that its examples save.
"""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import gradfit

DOCS = Path(__file__).resolve().parent
PAGES = [
    page
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
    if re.search("```(python|console)", page.read_text())
]
EXAMPLE = re.compile(r"(?s)(```(python|console)\n(.*?)```\n)(\n```text\n.*?```\n)?")


def printed_by(language, code, names):
    if language == "python":
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        return printed.getvalue()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONUTF8": "1"}
    return "".join(
        subprocess.check_output(line[2:], shell=True, encoding="utf-8", env=environment)
        for line in code.splitlines()
    )


def refreshed(page):
    """Run a page's examples in the current folder, and return the page with their output."""
    gradfit.datasets.homes().to_csv("homes.csv", index=False)
    names = {}

    def run(example):
        source, language, code, output = example.groups()
        lines = printed_by(language, code, names).splitlines()
        plt.close("all")
        shown = "".join(line.rstrip() + "\n" for line in lines)
        return f"{source}\n```text\n{shown}```\n" if output else source

    return EXAMPLE.sub(run, page.read_text())


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(refreshed(page))
            for name in re.findall(r"pictures/([\w-]+\.png)", page.read_text()):
                if Path(name).exists():
                    shutil.copy(name, DOCS / "pictures")
