"""Files that are larger than the memory budget, and a Dask cluster."""

import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

import gradfit
from benchmarks.inputs import synthetic
from benchmarks.timing import in_turns, print_header, print_row, seconds, timed

FILES, ROWS_EACH, COLUMNS = 10, 3_000_000, 20
# The command line, which says at its end how many passes it made and how much memory it took.
COUNTING = """
import atexit, json, sys
from gradfit.runtime.blocks.store import Store
from gradfit.cli import main
passes, counted = [], Store._counted
Store._counted = lambda *given: passes.append(1) or counted(*given)
def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
atexit.register(lambda: print(json.dumps([len(passes), peak()]), file=sys.stderr))
main()
"""
READING = """
import glob, sys, pyarrow.parquet as pq
for path in glob.glob(sys.argv[1]):
    for batch in pq.ParquetFile(path).iter_batches(): pass
"""
JOBS = {
    "Quantile 0.9 with errors": "--quantile 0.9",
    "Median with errors": "--quantile 0.5",
    "Least squares, iid errors": "--se iid",
    "Least squares, robust errors": "",
    "3 quantiles with errors": "--quantile 0.1,0.5,0.9",
    "Cross-validated lasso": "--alpha cv",
}


def _process(script: str, *given: object) -> tuple[float, str]:
    command = [sys.executable, "-c", script, *map(str, given)]
    run = partial(subprocess.run, command, check=True, capture_output=True, text=True)
    run()  # Brings the files into the page cache.
    took, done = timed(run, budget=8)
    return took, done.stderr


def files(options: Namespace) -> None:
    print_header(
        "Parquet with `--memory 1GB`",
        "Job",
        "Rows",
        "Time",
        "Passes",
        "Peak memory",
        "Time over a tenth's",
    )
    with tempfile.TemporaryDirectory() as folder:
        X, y = synthetic(FILES * ROWS_EACH, COLUMNS, options.seed)
        for k in range(FILES):
            rows = slice(k * ROWS_EACH, (k + 1) * ROWS_EACH)
            columns = {f"x{j}": X[rows, j] for j in range(COLUMNS)}
            pq.write_table(pa.table(columns | {"y": y[rows]}), Path(folder, f"{k}.parquet"))
        del X, y, columns
        for job, flags in JOBS.items():
            times = []
            for name, count in ("0", 1), ("*", FILES):
                path = Path(folder, f"{name}.parquet")
                took, said = _process(COUNTING, "fit", path, "y", "--memory=1GB", *flags.split())
                passes, peak = json.loads(said.splitlines()[-1])
                times.append(took)
                growth = f"{took / times[0]:.1f}×" * (count > 1)
                print_row(
                    job,
                    f"{count * ROWS_EACH:,}",
                    seconds(took),
                    passes,
                    f"{peak / 1e6:.0f} MB",
                    growth,
                )
        took = _process(READING, Path(folder, "*.parquet"))[0]
        print_row(
            "Only reading them, with Arrow", f"{FILES * ROWS_EACH:,}", seconds(took), 1, "", ""
        )


def identifiers(options: Namespace) -> None:
    """Time a table whose identifier has to be recognised, and then with that column dropped."""
    titles = "Table", "Fit", "Time", "With `drop`", "Times as long"
    print_header("A text identifier in 4,000,000 rows", *titles)
    X, y = synthetic(4_000_000, 10, options.seed)
    numbers = pd.Series(np.random.default_rng(options.seed).permutation(len(y)))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y).round(5)
    frame["order"] = "ORD-" + numbers.astype(str).str.zfill(8)
    with tempfile.TemporaryDirectory() as folder:
        table, csv_path, parquet = pa.table(frame), Path(folder, "a.csv"), Path(folder, "a.parquet")
        csv.write_csv(table, csv_path)
        pq.write_table(table, parquet)
        for name, data in (
            ("CSV in blocks", csv_path),
            ("Parquet in blocks", parquet),
            ("Frame", frame),
        ):
            for quantile in None, 0.9:
                memory = None if data is frame else "500MB"
                fit = partial(gradfit.fit, data, "y", quantile=quantile, memory=memory)
                found, told = in_turns(fit, partial(fit, drop="order"), rounds=3)
                print_row(
                    name, quantile or "Mean", seconds(found), seconds(told), f"{found / told:.2f}"
                )


def _traffic(run: object) -> tuple[int, int, int]:
    """The passes, and the bytes of the results that come back and of the work that leaves."""
    from distributed import Client

    from gradfit.runtime.blocks.collections import _length
    from gradfit.runtime.blocks.store import Store

    gather, submit, counted, mapped = Client.gather, Client.map, Store._counted, Store.map
    passes, lengths, back, out = [], [], [], []

    def each(store: Store, work: object, *given: object, **named: object) -> object:
        lengths.append(work is _length)  # Asking the partitions for their lengths reads no row.
        return mapped(store, work, *given, **named)

    def gathering(*given: object, **named: object) -> object:
        results = gather(*given, **named)
        back.append(len(pickle.dumps(results)))
        return results

    def mapping(
        client: object, task: object, blocks: list, *lists: list, **named: object
    ) -> object:
        out.extend(len(own) for values in lists for own in values if isinstance(own, bytes))
        return submit(client, task, blocks, *lists, **named)

    with (
        patch.object(Client, "gather", gathering),
        patch.object(Client, "map", mapping),
        patch.object(Store, "map", each),
        patch.object(Store, "_counted", lambda *given: passes.append(1) or counted(*given)),
    ):
        run()
    return len(passes) - sum(lengths), sum(back), sum(out)


def cluster(options: Namespace) -> None:
    import dask.array as da
    from dask_ml.linear_model import LinearRegression
    from distributed import Client, LocalCluster, wait

    print_header(
        "Two Dask workers",
        "Job",
        "Rows",
        "On the cluster",
        "In memory",
        "Times as long",
        "Passes",
        "To the client",
        "From it",
    )
    jobs = {
        "`LinearRegression`": lambda X, y: gradfit.LinearRegression().fit(X, y),
        "`QuantileRegression(0.9)`": lambda X, y: gradfit.QuantileRegression(0.9).fit(X, y),
        "`gradfit.fit`, least squares": lambda X, y: gradfit.fit(X, y),
        "`gradfit.fit`, median": lambda X, y: gradfit.fit(X, y, quantile=0.5),
    }
    local = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with local, Client(local) as client:
        for n in 1_000_000, 10_000_000:
            X, y = synthetic(n, COLUMNS, options.seed)
            lazy = []
            for values in X, y:
                parts = client.scatter(np.split(values, 10), hash=False)
                shape = (n // 10, *values.shape[1:])
                lazy.append(
                    da.concatenate([da.from_delayed(own, shape, float) for own in parts]).persist()
                )
            wait(lazy)
            for job, fit in jobs.items():
                fit(*lazy), fit(X, y)
                there, here = (timed(partial(fit, *own), budget=4)[0] for own in (lazy, (X, y)))
                passes, back, out = _traffic(partial(fit, *lazy))
                share = f"{back / 1e6:.3g} MB, {back / (X.nbytes + y.nbytes):.2%}"
                print_row(
                    job,
                    f"{n:,}",
                    seconds(there),
                    seconds(here),
                    f"{there / here:.2f}",
                    passes,
                    share,
                    f"{out / 1e6:.2g} MB",
                )
        print_header(
            "Least squares on that cluster",
            "dask-ml's solver",
            "Time",
            "Ratio",
            "Loss above the optimum",
        )
        own, model = timed(partial(jobs["`LinearRegression`"], *lazy), budget=3)
        for solver in "newton", "admm":  # Its "lbfgs" does not run with the current SciPy.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                peer = LinearRegression(solver=solver, C=1e12)
                theirs, _ = timed(partial(peer.fit, *lazy), budget=3)
            excess = np.mean((y - X @ peer.coef_ - peer.intercept_) ** 2) / model.loss_ - 1
            print_row(solver, seconds(theirs), f"{theirs / own:.0f}×", f"{max(excess, 0):.0e}")
