"""The meat of Newey and West (1987), for rows that are in the order of time.

With Bartlett's weights, it is the Gram matrix of the moving sums of `lags` + 1 scores.
"""

import numpy as np
lazy from scipy import sparse

from gradfit.errors import OptionError
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats

# The moving sums of a sparse design stay sparse while the lags are under this share of its columns.
SPARSE_LAGS = 0.1
# This many rows times lags are summed at once. More spare p × p products, but take memory.
WINDOW_PLACES = 5_000_000


def checked_lags(lags: int | None, n: int) -> int:
    if lags is None:
        return min(int(4 * (n / 100) ** (2 / 9)), n - 1)
    if lags >= n:
        raise OptionError(f"lags must be under the {n:,} rows, not {int(lags):,}.")
    return int(lags)


def newey_west_meat(data: FittedRows, lags: int) -> Floats:
    stays_sparse = data.rows.entries is not None and lags < SPARSE_LAGS * data.rows.width
    return (_sparse_gram if stays_sparse else _dense_gram)(data, lags) / (lags + 1)


def _dense_gram(data: FittedRows, lags: int) -> Floats:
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


def _sparse_gram(data: FittedRows, lags: int) -> Floats:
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
