"""The first fit with an empty cache, beside the same at `--base`, and after `gradfit compile`.

The environment must have the dependencies of that commit too.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import gradfit
from benchmarks.revision import ROOT, extract_source
from benchmarks.timing import print_header, print_row, seconds

FIT = "fit homes.csv price -q 0.1,0.5,0.9"
ROUNDS = 3


def _time(arguments: str, root: Path, folder: Path, cache: str) -> float:
    path = os.pathsep.join(filter(None, [str(root / "src"), os.environ.get("PYTHONPATH")]))
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "gradfit", *arguments.split()],
        check=True,
        capture_output=True,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "NUMBA_CACHE_DIR": cache},
    )
    return time.perf_counter() - start


def _cold(arguments: str, root: Path, folder: Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return _time(arguments, root, folder, cache)


def run(options: Namespace) -> None:
    print_header("The first run", "Job", "Rows", "Now", f"Empty cache at {options.base}", "Ratio")
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as filled:
        extract_source(options.base, folder := Path(name))
        for root in folder, ROOT:
            compileall.compile_dir(root / "src", quiet=1)  # An install would do the same.
        print_row("`gradfit compile`", "", seconds(_time("compile", ROOT, folder, filled)), "", "")
        for rows in 5_000, 50_000:
            gradfit.datasets.homes(rows, options.seed).to_csv(folder / "homes.csv", index=False)
            rounds = [
                (
                    _cold(FIT, folder, folder),
                    _cold(FIT, ROOT, folder),
                    _cold(f"{FIT} --n-jobs 1", ROOT, folder),
                    _time(FIT, ROOT, folder, filled),
                )
                for _ in range(ROUNDS)
            ]
            then, *times = map(statistics.median, zip(*rounds, strict=True))
            jobs = "Empty cache", "Empty cache, one core", "After `gradfit compile`"
            for job, now in zip(jobs, times, strict=True):
                print_row(job, f"{rows:,}", seconds(now), seconds(then), f"{then / now:.2f}×")
