"""Timing and printing shared by the benchmarks."""

import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# These hold OpenBLAS to an old core type on some machines, which would slow the peers.
BLAS_LIMITS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def restart_with_free_blas() -> None:
    """Run this command again without the limits, since BLAS reads them as it loads."""
    if any(name in os.environ for name in BLAS_LIMITS):
        environment = {key: value for key, value in os.environ.items() if key not in BLAS_LIMITS}
        os.execve(sys.executable, sys.orig_argv, environment)


def describe_machine() -> str:
    from threadpoolctl import threadpool_info

    from gradfit.runtime.threads import usable_cores

    blas = sorted(
        {str(pool.get("architecture")) for pool in threadpool_info() if pool["user_api"] == "blas"}
    )
    machine = f"{usable_cores()} cores, {platform.machine()}, Python {platform.python_version()}"
    return f"{machine}, BLAS kernels {', '.join(blas)}"


def timed(run: Callable[[], Any], budget: float = 1.0, most: int = 200) -> tuple[float, Any]:
    """The median seconds of as many warm runs as fit the budget, and the last result.

    A first run that alone passes the budget is the measurement: warming up would not change it.
    """
    time.sleep(0.15)  # Lets the last contestant's BLAS threads stop spinning.
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) <= most):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), result


def in_turns(*runs: Callable[[], Any], rounds: int = 15) -> list[float]:
    """The median seconds of each, taking turns so that the machine's drift falls on all alike."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds + 1):
        for run, own in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def in_R(script: Path, *arguments: object, patience: float) -> list[float] | None:
    """The numbers that a script prints, or None if R is absent, fails or takes too long."""
    if not shutil.which("Rscript"):
        return None
    command = list(map(str, ["Rscript", script, *arguments]))
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=patience)
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else list(map(float, done.stdout.split()))


def seconds(value: float) -> str:
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def print_row(*cells: object) -> None:
    """A row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n### {title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))
