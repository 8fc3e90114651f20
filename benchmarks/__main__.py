"""Run the benchmarks and print Markdown tables: `python -m benchmarks --help`."""

from argparse import ArgumentParser
from importlib import import_module

from benchmarks.timing import describe_machine, restart_with_free_blas

SUITES = {
    "tables": ("tables", "run"),
    "quantile": ("quantile", "run"),
    "square": ("square", "run"),
    "variety": ("variety", "run"),
    "small-fits": ("variety", "small_fits"),
    "groups": ("groups", "run"),
    "doors": ("doors", "run"),
    "features": ("features", "run"),
    "least-squares": ("core", "least_squares"),
    "effects": ("effects", "run"),
    "effects-scaling": ("effects", "scaling"),
    "effects-command": ("effects", "bare_flights"),
    "instruments": ("instruments", "run"),
    "curves": ("curves", "run"),
    "curves-fresh": ("curves", "fresh"),
    "curves-small": ("curves", "small"),
    "curves-ames": ("curves", "ames"),
    "smooths": ("smooths", "run"),
    "smooths-scaling": ("smooths", "scaling"),
    "smooths-bands": ("smooths", "bands"),
    "nist": ("nist", "run"),
    "inference": ("inference", "run"),
    "margins": ("margins", "run"),
    "rank": ("rank", "run"),
    "coverage": ("coverage", "run"),
    "panel-coverage": ("coverage", "panels"),
    "ties-coverage": ("ties", "coverage"),
    "ties-panels": ("ties", "panels"),
    "ties-tables": ("ties", "public_tables"),
    "ties-cost": ("ties", "cost"),
    "penalties": ("penalties", "run"),
    "descent": ("descent", "run"),
    "convergence": ("convergence", "run"),
    "deploying": ("deploying", "run"),
    "files": ("files", "run"),
    "text-columns": ("text_columns", "run"),
    "streaming": ("scale", "files"),
    "identifiers": ("scale", "identifiers"),
    "cluster": ("scale", "cluster"),
    "gpu": ("gpu", "run"),
    "resources": ("core", "resources"),
    "first-run": ("first_run", "run"),
    "revision": ("revision", "run"),
}


def main() -> None:
    parser = ArgumentParser(
        prog="python -m benchmarks", description="Time gradfit beside its peers."
    )
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"any of {', '.join(SUITES)}; default all but the last",
    )
    parser.add_argument(
        "--inputs",
        nargs="*",
        help="only these inputs: by name, by rows for doors, or by any part of a name for revision",
    )
    parser.add_argument(
        "--base", default="HEAD", help="the commit that revision and first-run compare with"
    )
    parser.add_argument("--simulations", type=int, default=1000, help="of the coverage suite")
    parser.add_argument("--seed", type=int, default=0, help="for the synthetic inputs")
    parser.add_argument(
        "--patience",
        type=float,
        default=5,
        help="seconds to wait for a peer that is not the fastest",
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    restart_with_free_blas()
    import_module("sklearn.linear_model")  # Loads the BLAS libraries that are described.
    print(describe_machine())
    for suite in options.suites or [name for name in SUITES if name != "revision"]:
        module, function = SUITES[suite]
        getattr(import_module(f"benchmarks.{module}"), function)(options)


if __name__ == "__main__":  # A cluster's workers import this file.
    main()
