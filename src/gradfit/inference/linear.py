"""Standard errors of least squares: classical, White (1980), HC3 and Newey-West (1987)."""

import math

import numpy as np

from gradfit.arrays import Flags, Floats, Indices
from gradfit.errors import OptionError
from gradfit.inference.clusters import Bread, clustered
from gradfit.inference.frame import Estimate, Estimates, Frame, root_of
from gradfit.rows import Subset
from gradfit.solvers.basis import inverse_root
from gradfit.text import counted

# A row with a leverage this close to 1 is fitted exactly, whatever its noise.
ALONE = 1e-9


def least_squares_errors(frame: Frame, se: str, lags: int | None) -> Estimates:
    rows, loss = frame.rows, frame.fits[0].loss
    variance = loss * rows.total_weight / frame.df
    root = inverse_root(frame.information)
    inverse, usual = root.T @ root, variance / rows.total_weight
    if math.sqrt(loss) <= frame.rounding[0]:
        note = "The fit is perfect, so its errors are zero and there is nothing to test."
        return Estimates([Estimate(np.zeros((rows.width, 1)), [note])], "none needed", frame.df)
    if se == "iid":
        estimate = Estimate(frame.to_user @ root.T * math.sqrt(variance))
        return Estimates([estimate], "classical (iid)", frame.df)
    if rows.clusters:
        return clustered(frame, [Bread(inverse, usual, np.positive)], "clustered (CR1)")

    alone = None
    if se == "hc3":
        method, (meat, alone) = "robust (HC3)", _by_leverage(frame, root)
    elif se == "hac":
        lags = min(int(4 * (rows.n / 100) ** (2 / 9)), rows.n - 1) if lags is None else int(lags)
        method, meat = f"Newey-West with {counted(lags, 'lag')}", _newey_west(frame, lags)
    else:
        method, meat = "robust (HC1)", frame.gram(rows, frame.planes[0]) * rows.n / frame.df
    meat_root = root_of(meat)
    estimate = frame.estimate(inverse, meat_root, usual)
    if alone is None and np.abs(meat_root.diagonal()).min() < 1e-5 * np.abs(meat_root).max():
        alone = _by_leverage(frame, root)[1]
    if alone is not None:
        estimate.blanks["it rests on a single row"] = alone
    return Estimates([estimate], method, frame.df)


def _by_leverage(frame: Frame, root: Floats) -> tuple[Floats, Flags]:
    """The meat of HC3, and the terms that move with a row that is fitted exactly."""
    lines = root @ frame.lines

    def work(block: Subset, _: Indices) -> Floats:
        values = block.X @ lines.T
        room = 1 - block.weights * np.einsum("ij,ij->i", values, values)
        alone = room < ALONE
        scores = block.weights * frame.residuals(block)[0] / np.where(alone, np.inf, room)
        lone = values[alone].T * block.weights[alone] @ values[alone]
        return np.array([frame.gram_of(block.X, scores**2), lone])

    meat, lone = frame.total(work)
    effects = frame.to_user @ root.T
    return meat, (effects @ lone * effects).sum(axis=1) > ALONE * (effects**2).sum(axis=1)


def _newey_west(frame: Frame, lags: int) -> Floats:
    """With Bartlett's weights, the meat is the Gram matrix of the scores' moving sums."""
    if lags >= frame.rows.n:
        raise OptionError(f"lags must be under the {frame.rows.n:,} rows, not {lags:,}.")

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


def _windows(frame: Frame, scores: Floats, lags: int) -> Floats:
    """The Gram matrix of the sums of each `lags` + 1 consecutive rows."""
    if len(scores) <= lags:
        return np.zeros((frame.rank, frame.rank))
    running = np.zeros((len(scores) + 1, scores.shape[1]))
    np.cumsum(scores, axis=0, out=running[1:])
    return frame.gram_of(running[lags + 1 :] - running[: -lags - 1])
