"""How often intervals cover, and how often tests reject, in seeded simulations."""

import warnings
from argparse import Namespace
from importlib.util import find_spec

import numpy as np
from scipy import stats

import gradfit
from benchmarks.inputs import Floats
from benchmarks.timing import print_header, print_row

ROWS, CLUSTER_ROWS, QUANTILES = 2_000, 20, [0.1, 0.5, 0.9]
# The default test goes on for this many times the simulations, as a rate near 5% needs them.
LONGER = 10
NOISES = ("normal", "t(3)", "heteroscedastic", "clustered")


def simulated(noise: str, random: np.random.Generator, n: int = ROWS) -> tuple[dict, Floats]:
    """Three columns and y, and the true coefficients at each quantile."""
    X, errors = random.normal(size=(n, 3)), random.normal(size=n)
    clusters, truth = np.arange(n) // CLUSTER_ROWS, np.ones((len(QUANTILES), 4))
    truth[:, 0] = (stats.t(3) if noise == "t(3)" else stats.norm).ppf(QUANTILES)
    if noise == "t(3)":
        errors = random.standard_t(3, n)
    elif noise == "heteroscedastic":
        X[:, 0] = random.uniform(0, 4, n)
        errors *= 1 + X[:, 0]
        truth[:, 1] += truth[:, 0]
    elif noise == "clustered":  # Half the variance of each column and of the noise is shared.
        shared = random.normal(size=(clusters[-1] + 1, 4))[clusters]
        X, errors = (X + shared[:, 1:]) / 2**0.5, (errors + shared[:, 0]) / 2**0.5
    table = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": X.sum(axis=1) + errors}
    return table | ({"group": clusters} if noise == "clustered" else {}), truth


def fitted(table: dict, **options: object) -> gradfit.Model:
    cluster = "group" if "group" in table else None
    return gradfit.fit(table, "y", quantile=QUANTILES, cluster=cluster, **options)


def covers(model: gradfit.Model, truth: Floats) -> Floats:
    low, high = model.tidy()[["conf_low", "conf_high"]].to_numpy().T.reshape(2, *truth.shape)
    return (low <= truth) & (truth <= high)


def _statsmodels_covers(table: dict, truth: Floats) -> Floats:
    from statsmodels.regression.quantile_regression import QuantReg

    model = QuantReg(table["y"], np.column_stack([np.ones(ROWS), *map(table.get, "abc")]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        low, high = np.array([model.fit(level).conf_int() for level in QUANTILES]).transpose(
            2, 0, 1
        )
    return (low <= truth) & (truth <= high)


def run(options: Namespace) -> None:
    count, kinds = options.simulations, ("robust", "nid", "kernel", "bootstrap")
    peers = ["statsmodels"] * bool(find_spec("statsmodels"))
    print_header(
        f"Coverage of 95% intervals in {count:,} simulations: the mean, and the range over terms",
        "Noise",
        "Quantile",
        *kinds,
        *peers,
    )
    rejections = {}
    for noise in NOISES:
        random, hits, p_values = np.random.default_rng(options.seed), [], []
        for seed in range(count):
            table, truth = simulated(noise, random)
            models = [fitted(table, se=se, random_state=seed) for se in kinds]
            theirs = [_statsmodels_covers(table, truth) for _ in peers]
            hits.append([covers(model, truth) for model in models] + theirs)
            p_values.append([model.test_equal_slopes().p_value for model in models])
        for level, rates in zip(QUANTILES, 100 * np.mean(hits, axis=0).swapaxes(0, 1), strict=True):
            cells = (f"{own.mean():.1f} ({own.min():.1f} to {own.max():.1f})" for own in rates)
            print_row(noise, level, *cells)
        more = (fitted(simulated(noise, random)[0]) for _ in range((LONGER - 1) * count))
        longer = [own[0] for own in p_values] + [one.test_equal_slopes().p_value for one in more]
        rejections[noise] = [*np.less(p_values, 0.05).mean(axis=0), np.less(longer, 0.05).mean()]
    print_header(
        "Equal slopes rejected at 5%", "Noise", "Slopes", *kinds, f"robust, in {LONGER * count:,}"
    )
    for noise, rates in rejections.items():
        slopes = "differ" if noise == "heteroscedastic" else "equal"
        print_row(noise, slopes, *(f"{rate:.1%}" for rate in rates))
    _intervals(options.seed)


def _intervals(seed: int) -> None:
    random = np.random.default_rng(seed)
    print_header("Calibrated 90% intervals on 100,000 fresh rows", "Model", "Coverage", "Width")
    table, fresh = (simulated("heteroscedastic", random, n)[0] for n in (10_000, 100_000))
    for name, levels in ("Quantiles 0.05 and 0.95", [0.05, 0.95]), ("Least squares", None):
        model = gradfit.fit(table, "y", quantile=levels, calibrate=0.2)
        low, high = model.predict_interval(fresh, 0.9).to_numpy().T
        inside = np.mean((low <= fresh["y"]) & (fresh["y"] <= high))
        print_row(name, f"{inside:.1%}", f"{np.mean(high - low):.2f}")
