"""gradfit's side of the benchmarks, in this working tree and at another commit, taking turns."""

import compileall
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from argparse import Namespace
from io import BytesIO
from pathlib import Path

from benchmarks.revision_jobs import JOBS, write_files
from benchmarks.timing import print_header, print_row, seconds

ROOT = Path(__file__).parents[1]
# Each side runs a job for about this many seconds, in no fewer and no more turns than these.
BUDGET, MIN_TURNS, MAX_TURNS = 2.0, 3, 9


class Worker:
    """A process that has imported gradfit from one folder, and times the jobs that it is sent."""

    def __init__(self, source: Path, files: Path, seed: int) -> None:
        compileall.compile_dir(source, quiet=1)  # An install would do the same.
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.revision_jobs", files, str(seed)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(source)},
            text=True,
        )

    def time(self, job: str) -> float:
        print(job, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()


def _in_turns(job: str, workers: list[Worker]) -> list[float]:
    turns: list[list[float]] = []
    while len(turns) < MIN_TURNS or (len(turns) < MAX_TURNS and sum(map(max, turns)) < BUDGET):
        turns.append([worker.time(job) for worker in workers])
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def extract_source(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(folder)


def run(options: Namespace) -> None:
    jobs = [job for job in JOBS if any(part in job for part in options.inputs or [""])]
    print_header(f"Beside {options.base}", "Job", "Then", "Now", "Times as long")
    with tempfile.TemporaryDirectory() as name:
        extract_source(options.base, folder := Path(name))
        write_files(folder, options.seed)
        workers = [Worker(root / "src", folder, options.seed) for root in (folder, ROOT)]
        ratios = {}
        for job in jobs:
            then, now = _in_turns(job, workers)
            ratios[job] = now / then
            print_row(job, seconds(then), seconds(now), f"{ratios[job]:.2f}")
        for worker in workers:
            worker.close()
    worst = max(ratios, key=ratios.__getitem__)
    print(
        f"\n{len(jobs)} jobs take {statistics.geometric_mean(ratios.values()):.3f} times as long "
        f"in the geometric mean. The worst is {worst}, at {ratios[worst]:.2f}."
    )
