"""Standard errors of least squares: classical, White (1980), HC3 and Newey-West (1987)."""

import math
from functools import partial

import numpy as np
lazy from scipy import sparse

from gradfit.errors import OptionError
from gradfit.inference.clusters import Bread, clustered
from gradfit.inference.frame import Estimate, Estimates, Frame, root_of
from gradfit.inference.leverage import ALONE, mark_lone_rows, room_of
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.text import counted

# Beside the columns of a sparse design, the lags up to which its moving sums are sparse.
SPARSE_LAGS = 0.1
# Rows times lags that are summed at once. More spare products of p × p matrices, and take memory.
WINDOW_PLACES = 5_000_000


def least_squares_errors(frame: Frame, se: str, lags: int | None) -> Estimates:
    rows, loss = frame.rows, frame.fits[0].loss
    variance = loss * rows.total_weight / frame.df
    root = frame.information_root
    inverse, usual = root.T @ root, variance / rows.total_weight
    if math.sqrt(loss) <= frame.rounding[0]:
        note = "The fit is perfect, so its errors are zero and there is nothing to test."
        return Estimates([Estimate(np.zeros((rows.width, 1)), [note])], "none needed", frame.df)
    if se == "iid":
        estimate = Estimate(frame.effects * math.sqrt(variance))
        return Estimates([estimate], "classical (iid)", frame.df)
    if rows.clusters:
        return clustered(frame, [Bread(inverse, usual, np.positive)], "clustered (CR1)")

    if se == "hc3":
        method, meat = "robust (HC3)", frame.total(partial(_hc3, frame))
    elif se == "hac":
        lags = min(int(4 * (rows.n / 100) ** (2 / 9)), rows.n - 1) if lags is None else int(lags)
        method, meat = f"Newey-West with {counted(lags, 'lag')}", _newey_west(frame, lags)
    else:
        method, meat = "robust (HC1)", frame.gram(rows, frame.planes[0]) * rows.n / frame.df
    meat_root = root_of(meat)
    estimate = mark_lone_rows(frame, frame.estimate(inverse, meat_root, usual), meat_root)
    return Estimates([estimate], method, frame.df)


def _hc3(frame: Frame, block: Subset) -> Floats:
    room = room_of(frame, block)
    scores = block.weights * frame.residuals(block)[0] / np.where(room < ALONE, np.inf, room)
    return frame.gram_of(block.X, scores**2)


def _newey_west(frame: Frame, lags: int) -> Floats:
    """With Bartlett's weights, the meat is the Gram matrix of the scores' moving sums."""
    if lags >= frame.rows.n:
        raise OptionError(f"lags must be under the {frame.rows.n:,} rows, not {lags:,}.")

    if frame.rows.lends_entries and lags < SPARSE_LAGS * frame.rows.width:
        return _sparse_windows(frame, lags) / (lags + 1)

    def work(block: Subset, _: Indices) -> tuple[Floats, Floats, Floats]:
        """The Gram matrix of the windows inside the block, and the block's two ends."""
        scores = block.X * (block.weights * frame.residuals(block)[0])[:, None]
        return _windows(frame, scores, lags), scores[:lags].copy(), scores[::-1][:lags][::-1].copy()

    before = edge = np.zeros((lags, frame.rows.width))
    meat = np.zeros((frame.rank, frame.rank))
    for inside, head, tail in frame.rows.scan(work):
        meat += inside + _windows(frame, np.vstack([before, head]), lags)
        before = np.vstack([before, tail])[len(tail) :]
    return (meat + _windows(frame, np.vstack([before, edge]), lags)) / (lags + 1)


def _sparse_windows(frame: Frame, lags: int) -> Floats:
    """The Gram matrix of all the moving sums, which are sparse too."""
    whole, n = frame.sample, frame.rows.n
    scores, positions = whole.weights * frame.residuals(whole)[0], whole.positions
    size, meat = max(WINDOW_PLACES // (lags + 1), 1), np.zeros((frame.rank, frame.rank))
    for first in range(0, n + lags, size):
        # A row of `sums` picks out the scores from one position back to `lags` before it.
        ends = np.arange(first, min(first + size, n + lags))
        low, high = positions.searchsorted(ends - lags), positions.searchsorted(ends, "right")
        starts = np.append(0, np.cumsum(high - low))
        places = np.arange(starts[-1]) + (low - starts[:-1]).repeat(high - low)
        sums = sparse.csr_array((scores[places], places, starts), (len(ends), len(whole)))
        meat += frame.gram_of(sums @ whole.X)
    return meat


def _windows(frame: Frame, scores: Floats, lags: int) -> Floats:
    """The Gram matrix of the sums of each `lags` + 1 consecutive rows."""
    if len(scores) <= lags:
        return np.zeros((frame.rank, frame.rank))
    running = np.zeros((len(scores) + 1, scores.shape[1]))
    np.cumsum(scores, axis=0, out=running[1:])
    return frame.gram_of(running[lags + 1 :] - running[: -lags - 1])
