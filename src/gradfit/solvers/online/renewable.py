"""A stream with an automatic rate: the fit is renewed for each chunk, on the rows that are held.

Every row is held until there are too many. They are then thinned to a weighted coreset, which
stands in for them whatever their order was. A fit to it cannot be checked against the rows that are
gone, so it claims no gap.
"""

from dataclasses import replace

import numpy as np

from gradfit.options import Options
from gradfit.rows import DenseRows, Rows
from gradfit.rows.checks import relative_weights
from gradfit.solvers.descent import fit as descents
from gradfit.solvers.online.base import Chunk, Stream, unchecked
from gradfit.solvers.online.coreset import thinned
from gradfit.solvers.online.synthetic import as_if_normal
from gradfit.solvers.solve import Fitted, criterion_for, fit_rows, fit_small

# The most rows that are held: so many for each column, and a few more. The excess loss of a
# drifting stream falls with their number, and each chunk's time rises with it.
HELD_EACH, HELD_MORE = 250, 1000
# The share of them that a thinning leaves. More means that it is needed more often.
KEPT_SHARE = 0.8


class RenewableStream(Stream):
    _held: Chunk | None = None  # Its weights have a column for each quantile.

    def _take(self, chunk: Chunk, rows: Rows, options: Options) -> Fitted:
        most, n = HELD_EACH * rows.width + HELD_MORE, self.n + rows.n
        count, random = int(KEPT_SHARE * most), np.random.default_rng([options.seed, n])
        earlier = self._held
        complete = self.n == (0 if earlier is None else len(earlier[1])) and self._is_exact
        if earlier is None and self.fitted is not None:
            fitted = self.fitted._replace(gram=self._gram())
            earlier = as_if_normal(fitted, self.weight, rows.has_intercept, count, random)
        held = joined(earlier, chunk, len(options.quantiles))
        rows = _rows_of((*held[:2], held[2].mean(axis=1)), options)
        fitted = fit_held(held, options if complete else _with_width(options, rows, n))
        if rows.n > most:
            held = thinned(held, rows, fitted.fits, count, random)
        self._held, self.n, self._is_exact = held, n, complete
        return fitted if complete else unchecked(fitted)


def joined(held: Chunk | None, chunk: Chunk, fits: int) -> Chunk:
    """A copy of the held rows and then the chunk, with a column of weights for each fit."""
    parts = [(*chunk[:2], chunk[2][:, None].repeat(fits, axis=1))]
    X, y, weights = map(np.concatenate, zip(*([] if held is None else [held]), *parts, strict=True))
    return X, y, weights


def fit_held(held: Chunk, options: Options) -> Fitted:
    """Fit each quantile under its own weights, by the fastest route, and report to no one."""
    each = []
    for quantile, weights in zip(options.quantiles, held[2].T, strict=True):
        own = replace(
            options,
            quantile=quantile,
            solver="auto",
            max_iter=None,
            tol=None,
            random_state=options.seed,
            callback=None,
            verbose=False,
            early_stopping=False,
        )
        used = slice(None) if weights.all() else weights > 0
        X, y, weights = held[0][used], held[1][used], weights[used]
        fitted = fit_small(X, y, relative_weights(weights, "sample_weight"), own)
        each.append(fitted or fit_rows(_rows_of((X, y, weights), own), own, shortest=True))
    return each[0]._replace(fits=[fitted.fits[0] for fitted in each], basis=None)


def _rows_of(chunk: Chunk, options: Options) -> Rows:
    weights, intercept = relative_weights(chunk[2], "sample_weight"), bool(options.fit_intercept)
    return DenseRows(*chunk[:2], weights, intercept=intercept, n_jobs=options.n_jobs)


def _with_width(options: Options, rows: Rows, n: int) -> Options:
    """The options with any automatic width set for the `n` rows that these stand in for."""
    criterion = criterion_for(options, options.quantiles[0])
    if not criterion.needs_width:
        return options
    sample = descents.draw_sample(rows, criterion, options, True)
    width = descents.completed(criterion, n, sample, options.seed).width
    return replace(options, threshold=width, bandwidth=width, random_state=options.seed)
