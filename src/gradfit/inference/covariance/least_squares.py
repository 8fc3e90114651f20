"""The covariance of least squares: classical, White (1980), HC3, or Newey and West (1987)."""

import math

import numpy as np
lazy from scipy import sparse

from gradfit.errors import OptionError
from gradfit.inference.covariance.clustered import clustered
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import (
    FULL_LEVERAGE,
    Bread,
    Covariance,
    Covariances,
    empirical_sandwich,
    leverages,
)
from gradfit.rows import Effects, Subset, target_only
from gradfit.runtime.arrays import Floats
from gradfit.text import counted

CLASSICAL, HC1, CR1 = "classical (iid)", "robust (HC1)", "clustered (CR1)"
# The moving sums of a sparse design stay sparse while the lags are under this share of its columns.
SPARSE_LAGS = 0.1
# This many rows times lags are summed at once. More spare p × p products, but take memory.
WINDOW_PLACES = 5_000_000


def least_squares_covariance(
    data: FittedRows, se: str, lags: int | None, effects: Effects | None
) -> Covariances:
    """If there are `effects`, the rows have had them absorbed."""
    rows, loss = data.rows, data.fits[0].loss
    if math.sqrt(loss) <= data.residual_rounding[0]:
        note = "The fit is perfect, so its errors are zero and there is nothing to test."
        return Covariances([Covariance(np.zeros((rows.width, 1)), [note])], "none needed", data.df)
    variance = loss * rows.total_weight / data.df
    if se == "iid":
        classical = Covariance(data.influence * math.sqrt(variance))
        return Covariances([classical], CLASSICAL, data.df)
    root = data.information_root
    bread = Bread(root.T @ root, variance / rows.total_weight, np.positive)
    if data.clusters:
        return clustered(data, [bread], CR1)
    if se == "hac":
        lags = min(int(4 * (rows.n / 100) ** (2 / 9)), rows.n - 1) if lags is None else int(lags)
        method, meat = f"Newey-West with {counted(lags, 'lag')}", _newey_west_meat(data, lags)
    elif se == "hc3":
        method, meat = "robust (HC3)", _hc3_meat(data, effects)
    else:
        method, meat = HC1, data.gram(rows, data.coefs[0]) * data.counts.n / data.df
    return Covariances([empirical_sandwich(data, bread, meat)], method, data.df)


def _hc3_meat(data: FittedRows, effects: Effects | None) -> Floats:
    """An effect adds a row's share of its level's weight to the row's leverage."""
    shares = None
    if effects and len(effects.codes) > 1:
        raise OptionError(
            "se='hc3' needs the leverage of each row, which is not known with more than one fixed "
            "effect. Use se='robust', or cluster."
        )
    if effects:
        (codes,), whole = effects.codes, target_only(data.rows).materialise()
        shares = whole.single_weights / np.bincount(codes, whole.weights)[codes]

    def work(block: Subset) -> Floats:
        shrinkage = 1 - leverages(data, block) - (0 if shares is None else shares[block.positions])
        shrinkage[shrinkage < FULL_LEVERAGE] = np.inf
        squares = (data.residuals(block)[0] / shrinkage) ** 2
        return data.gram_of(block.X, block.squared_weights * squares)

    return data.total(work)


def _newey_west_meat(data: FittedRows, lags: int) -> Floats:
    """With Bartlett's weights, this is the Gram matrix of the moving sums of `lags` + 1 scores."""
    if lags >= data.rows.n:
        raise OptionError(f"lags must be under the {data.rows.n:,} rows, not {lags:,}.")
    stays_sparse = data.rows.entries is not None and lags < SPARSE_LAGS * data.rows.width
    return (_sparse_moving_gram if stays_sparse else _dense_moving_gram)(data, lags) / (lags + 1)


def _dense_moving_gram(data: FittedRows, lags: int) -> Floats:
    def gram_of_moving_sums(scores: Floats) -> Floats:
        if len(scores) <= lags:
            return np.zeros((data.rank, data.rank))
        running = np.zeros((len(scores) + 1, scores.shape[1]))
        np.cumsum(scores, axis=0, out=running[1:])
        return data.gram_of(running[lags + 1 :] - running[: -lags - 1])

    def work(block: Subset) -> tuple[Floats, Floats, Floats]:
        """Sum the windows inside the block, and return its two ends for those that cross them."""
        scores = block.X * (block.weights * data.residuals(block)[0])[:, None]
        return gram_of_moving_sums(scores), scores[:lags].copy(), scores[::-1][:lags][::-1].copy()

    before = padding = np.zeros((lags, data.rows.width))
    gram = np.zeros((data.rank, data.rank))
    for inside, head, tail in data.rows.map_blocks(work):
        gram += inside + gram_of_moving_sums(np.vstack([before, head]))
        before = np.vstack([before, tail])[len(tail) :]
    return gram + gram_of_moving_sums(np.vstack([before, padding]))


def _sparse_moving_gram(data: FittedRows, lags: int) -> Floats:
    whole, n = data.sample, data.rows.n
    scores, positions = whole.weights * data.residuals(whole)[0], whole.positions
    size, gram = max(WINDOW_PLACES // (lags + 1), 1), np.zeros((data.rank, data.rank))
    for first in range(0, n + lags, size):
        # A row of `sums` picks out the scores from one position back to `lags` before it.
        ends = np.arange(first, min(first + size, n + lags))
        low, high = positions.searchsorted(ends - lags), positions.searchsorted(ends, "right")
        starts = np.append(0, np.cumsum(high - low))
        places = np.arange(starts[-1]) + (low - starts[:-1]).repeat(high - low)
        sums = sparse.csr_array((scores[places], places, starts), (len(ends), len(whole)))
        gram += data.gram_of(sums @ whole.X)
    return gram
