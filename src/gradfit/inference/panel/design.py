"""The columns, weights and units of a panel, which all its quantiles share."""

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.panel.kernels.passes import sums_by_label
from gradfit.rows.effects import residuals_of
from gradfit.rows.local import SAMPLED_TARGETS, LocalRows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import each_of, every, repeated, roots_of
from gradfit.solvers.effects.absorbed import Absorbed
from gradfit.solvers.effects.projection import Projection
from gradfit.solvers.quantile.program import typical_target

# Residuals are clipped at this many times the size of large ones, lest a wild y spread.
OUTLIER = 100.0
# Sizes are taken from about this many observations.
SAMPLE = 5000


class Panel:
    """A unit is a level of the effect that has the most. A singleton has no weight here."""

    def __init__(self, data: FittedRows, rows: LocalRows, absorbed: Absorbed) -> None:
        self.data, self.rows, self.layout = data, rows, absorbed.layout
        within_columns, _, weights = absorbed.within.arrays()
        self.frequencies = rows.frequencies
        weights = np.ones(rows.n) if weights is None else weights
        self.weights = weights / (weights.sum() / rows.observations)
        if absorbed.singletons is not None:
            self.weights[absorbed.singletons] = 0.0
        # A row's score is multiplied by this before it is squared.
        self.score_weights = each_of(self.weights, roots_of(self.frequencies))
        # These are the orthonormal columns less their fit on the effects, one in each row.
        self.X = data.transform @ np.array(within_columns)
        self.noise = _noise(data, rows, absorbed)
        self.units = self.layout.groups.astype(np.int64)
        self.unit_sizes = np.bincount(self.units, repeated(np.sign(self.weights), self.frequencies))
        self.n, self.n_units = data.counts.n, int(np.count_nonzero(self.unit_sizes))
        # Unlike fixest's count, this allows for effects that are nested or fall apart into sets.
        self.df = max(rows.observations - absorbed.rank - data.rank, data.df)
        # The effects use one degree of freedom for this many rows.
        self.periods = max(self.n / (self.n - self.df - data.rank), 2.0)

    def sample(self, values: Floats) -> Floats:
        """Return the values of about `SAMPLE` observations, from all over the rows."""
        return values[every(self.rows.observations // SAMPLE | 1, self.frequencies)]

    def shares(self, labels: Indices, count: int) -> Floats:
        """Return each label's share of what is known about each of the user's terms."""
        moves = self.data.to_user @ self.X
        sums: Floats = sums_by_label(np.square(moves, out=moves), self.weights, labels, count)
        return sums / (sums.sum(axis=1, keepdims=True) + np.finfo(float).tiny)


def _noise(data: FittedRows, rows: LocalRows, absorbed: Absorbed) -> Floats:
    """Return the residuals from the levels' means, at the slopes of the most central quantile."""
    fit = min(data.fits, key=lambda fit: abs(fit.criterion.quantile - 0.5))
    residuals = residuals_of(rows, absorbed.effects, fit.coef, fit.effects)
    sample = every(max(rows.observations // SAMPLED_TARGETS, 1), rows.frequencies)
    large = np.quantile(np.abs(residuals[sample]), 0.9)
    limit = OUTLIER * max(float(large), typical_target(rows)) or np.inf
    projection = Projection(absorbed.layout, rows.weights, rows.n_jobs)
    return np.asarray(projection.of([residuals.clip(-limit, limit)]).residuals[0])


def gram_of(columns: Floats, weights: Floats) -> Floats:
    scaled = columns * np.sqrt(weights)
    return scaled @ scaled.T
