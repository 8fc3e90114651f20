"""The default errors of quantiles on rounded, heaped and counted targets."""

import tempfile
import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np
from scipy import stats

import gradfit
from benchmarks.inputs import Floats
from benchmarks.tied_targets import HELD_OUT, TUNING, Population
from benchmarks.timing import in_R, print_header, print_row

QUANTILES = [0.1, 0.5, 0.9]
# For each number of rows, these are the shares of the simulations that gradfit and quantreg fit,
# and quantreg's draws.
SIZES = {200: (1.0, 0.5, 200), 2_000: (0.6, 0.1, 100), 20_000: (0.3, 0.0, 50)}
# An interval covers if it does so this often, and a value this close to a limit is inside it.
COVERS, ROUNDING = 0.92, 1e-9


def sampled(population: Population, n: int, random: np.random.Generator) -> Population:
    X, y, weights, size = population
    rows = (size * random.integers(len(y) // size, size=(n // size, 1)) + np.arange(size)).ravel()
    return Population(X[rows], y[rows], None if weights is None else weights[rows], size)


def fitted(table: Population, **options: object) -> gradfit.Model:
    X, y, weights, size = table
    cluster = np.arange(len(y)) // size if size > 1 and "se" not in options else None
    return gradfit.fit(
        X, y, quantile=QUANTILES, weights=weights, cluster=cluster, n_jobs=1, **options
    )


def _columns(model: gradfit.Model, *names: str) -> Floats:
    return model.tidy()[list(names)].to_numpy().T.reshape(len(names), len(QUANTILES), -1)


def _quantreg(samples: list[Population], draws: int) -> Floats | None:
    """Return the limits of the bootstrap's intervals, as samples × 2 × quantiles × terms."""
    if not samples or samples[0].cluster_rows > 1:
        return None
    n, p = samples[0].X.shape
    with tempfile.TemporaryDirectory() as folder:
        tables = [[y, np.ones(n) if w is None else w, *X.T] for X, y, w, _ in samples]
        np.array(tables).tofile(path := Path(folder) / "samples")
        script = Path(__file__).with_suffix(".R")
        found = in_R(
            script, path, n, p, len(samples), draws, *QUANTILES, patience=10 * len(samples)
        )
    if found is None:
        return None
    estimates, errors = np.reshape(found, (len(samples), -1, 2, p + 1)).transpose(2, 0, 1, 3)
    margins = stats.t(n - p - 1).ppf(0.975) * errors
    return np.stack([estimates - margins, estimates + margins], axis=1)


def _rates(limits: Floats, truth: Floats) -> Floats:
    return ((limits[:, 0] <= truth + ROUNDING) & (truth - ROUNDING <= limits[:, 1])).mean(axis=0)


def _width_ratio(ours: Floats, theirs: Floats, truth: Floats) -> str:
    """Average, over the coefficients that quantreg covers, the ratio of the mean widths."""
    own, other = (
        np.nanmean(np.diff(one, axis=1)[:, 0], axis=0) for one in (ours[: len(theirs)], theirs)
    )
    counted = (_rates(theirs, truth) >= COVERS) & (np.maximum(own, other) > ROUNDING)
    if not counted.any():
        return ""
    relative = np.maximum(own, other)[counted]
    return f"{(own[counted] / relative).sum() / (other[counted] / relative).sum():.2f}"


def coverage(options: Namespace) -> None:
    warnings.simplefilter("ignore", gradfit.InferenceWarning)
    count = options.simulations // 5
    for title, designs in ("used for tuning", TUNING), ("held out", HELD_OUT):
        print_header(
            f"Default 95% intervals in up to {count:,} samples, on designs {title}",
            "Target",
            "Rows",
            *(f"Coverage at {level}" for level in QUANTILES),
            "Least for a term",
            "Resampled",
            "quantreg's coverage",
            "Width ÷ quantreg's",
        )
        for name, design in designs.items():
            if options.inputs and not any(part in name for part in options.inputs):
                continue
            population = design(random := np.random.default_rng(options.seed))
            (truth,) = _columns(fitted(population, se=None), "estimate")
            for n, (share, peer_share, draws) in SIZES.items():
                samples = [sampled(population, n, random) for _ in range(round(share * count))]
                models = [fitted(sample) for sample in samples]
                ours = np.array([_columns(model, "conf_low", "conf_high") for model in models])
                rates = 100 * _rates(ours, truth)
                fits = [fit for model in models for fit in model.result.inference.fits]
                theirs = _quantreg(samples[: round(peer_share * count)], draws)
                peer = ["", ""]
                if theirs is not None:
                    peer = [
                        f"{100 * _rates(theirs, truth).mean():.1f}",
                        _width_ratio(ours, theirs, truth),
                    ]
                print_row(
                    name,
                    f"{n:,}",
                    *(f"{rate:.1f}" for rate in [*rates.mean(axis=1), rates.min()]),
                    f"{np.mean([bool(fit.confidence) for fit in fits]):.0%}",
                    *peer,
                )
