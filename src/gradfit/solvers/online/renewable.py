"""A stream with an automatic rate, where each chunk renews the fit to the rows that are held.

Every row is held until there are too many. They are then thinned to a weighted coreset, which
represents them whatever their order was. A fit to it cannot be checked against the rows that are
gone, so it claims no gap.
"""

import numpy as np

from gradfit.options import Spec
from gradfit.rows import DenseRows, Rows
from gradfit.rows.checks import relative_weights
from gradfit.solvers.descent.pilot import complete_loss
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.fit import Fitted
from gradfit.solvers.online.coreset import thinned
from gradfit.solvers.online.stream import Chunk, Stream
from gradfit.solvers.online.synthetic import synthetic_rows
from gradfit.solvers.solve import criterion_for, solve, solve_small

# A stream holds a number of rows for each column, plus a base. With more, a drifting stream ends
# nearer to the optimum, and each chunk takes longer.
HELD_EACH, HELD_BASE = 250, 1000
# A thinning leaves this share of them. With more, it is needed more often.
KEPT_SHARE = 0.8


class RenewableStream(Stream):
    _held: Chunk | None = None

    def _take(self, chunk: Chunk, rows: Rows, spec: Spec) -> Fitted:
        most, n, earlier = HELD_EACH * rows.width + HELD_BASE, self._n + rows.n, self._held
        kept, random = int(KEPT_SHARE * most), np.random.default_rng([spec.run.seed, n])
        holds_all = self._is_exact and self._n == (len(earlier.y) if earlier else 0)
        if earlier is None and self._fitted:
            earlier = synthetic_rows(
                self._fitted, self._last_gram(), self._weight, rows.has_intercept, kept, random
            )
        held = joined(earlier, chunk, len(spec.model.quantiles))
        rows = _as_rows(held._replace(weights=held.weights.mean(axis=1)), spec)
        fitted = fit_held(held, spec if holds_all else _with_width(spec, rows, n))
        if rows.n > most:
            held = thinned(held, rows, fitted.fits, kept, random)
        self._held, self._n, self._is_exact = held, n, holds_all
        return fitted


def joined(held: Chunk | None, chunk: Chunk, fits: int) -> Chunk:
    """Copy the held rows and then the chunk, with a column of weights for each fit."""
    chunk = chunk._replace(weights=chunk.weights[:, None].repeat(fits, axis=1))
    return Chunk._make(map(np.concatenate, zip(*([held, chunk] if held else [chunk]), strict=True)))


def fit_held(held: Chunk, spec: Spec) -> Fitted:
    """Fit each quantile under its own weights, by the fastest method and with no reports."""
    silent = {"callback": None, "verbose": False, "early_stopping": False}
    results = []
    for quantile, weights in zip(spec.model.quantiles, held.weights.T, strict=True):
        single = spec.replace(quantile=quantile, solver="auto", max_iter=None, tol=None, **silent)
        used = slice(None) if weights.all() else weights > 0
        chunk = Chunk(held.X[used], held.y[used], weights[used])
        small = solve_small(
            chunk.X, chunk.y, relative_weights(chunk.weights, "sample_weight"), single
        )
        results.append(small or solve(_as_rows(chunk, single), single, shortest=True))
    return results[0]._replace(fits=[fitted.fits[0] for fitted in results], basis=None)


def _as_rows(chunk: Chunk, spec: Spec) -> Rows:
    weights = relative_weights(chunk.weights, "sample_weight")
    intercept = bool(spec.model.fit_intercept)
    return DenseRows(chunk.X, chunk.y, weights, intercept=intercept, n_jobs=spec.run.n_jobs)


def _with_width(spec: Spec, rows: Rows, n: int) -> Spec:
    """Set any automatic width for the `n` rows that these rows represent."""
    criterion = criterion_for(spec, spec.model.quantiles[0])
    if not criterion.needs_width:
        return spec
    width = complete_loss(criterion, Sample.for_loss(rows, criterion, spec), n, spec.run.seed).width
    return spec.replace(threshold=width, bandwidth=width)
