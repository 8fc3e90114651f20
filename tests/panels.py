"""Seeded synthetic panels with every awkward feature, and their optima by other means."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from gradfit.rows import Effects, rows_for
from tests.oracles import pinball_loss


class Panel(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    effects: Effects

    @property
    def rows(self):
        return rows_for(self.X, self.y, self.weights)

    @property
    def row_weights(self):
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def dummies(self):
        rows = np.arange(len(self.y))
        ones = np.ones(len(rows))
        return sparse.hstack([sparse.csr_array((ones, (rows, c))) for c in self.effects.codes])

    def residuals(self, fit):
        levels = zip(fit.effects, self.effects.codes, strict=True)
        return self.y - self.X @ fit.coef - sum(values[codes] for values, codes in levels)


def effects_of(*labels):
    codes = tuple(np.unique(one, return_inverse=True)[1].astype(np.int32) for one in labels)
    return Effects(codes, tuple(int(one.max()) + 1 for one in codes))


def random_panel(seed, most_workers=120):
    """It may have singletons, disconnected sets, nested effects, ties, weights and wild scales."""
    random = np.random.default_rng(seed)
    workers, periods = random.integers(5, most_workers), random.integers(2, 9)
    firms = random.integers(2, max(workers // 2, 3))
    worker, year = np.arange(workers).repeat(periods), np.tile(np.arange(periods), workers)
    moves = (random.random(len(year)) < random.choice([0.03, 0.2, 0.9])) | (year == 0)
    firm = random.integers(firms, size=len(year))[np.flatnonzero(moves)][moves.cumsum() - 1]
    labels = np.array(
        [worker, firm, year, firm % 3 * periods + year, worker // 4, random.permutation(firm)]
    )
    if random.random() < 0.5:
        labels = labels[:, random.random(len(year)) < 0.7]
    if random.random() < 0.5:
        labels = random.permutation(labels, axis=1)
    chosen = [0, *1 + random.permutation(5)[: random.integers(4)]]
    effects, n = effects_of(*labels[random.permutation(chosen)]), labels.shape[1]

    def of_effects():
        return sum(random.normal(size=count)[c] for c, count in zip(*effects, strict=True))

    X = random.normal(size=(n, random.choice([0, 1, 2, 3, 11]))) + of_effects()[:, None]
    if X.shape[1] and random.random() < 0.3:
        X[:, 0] = X[:, 0] > 0.5
    y = X.sum(axis=1) + of_effects() + random.standard_t(random.choice([1, 4]), n)
    if random.random() < 0.3:
        y = y.round()
    if X.shape[1] > 1 and random.random() < 0.3:
        X[:, -1] = of_effects() + random.integers(2) * X[:, 0]
    weights = None if random.random() < 0.6 else np.exp(random.normal(size=n) * 2)
    X = (X + random.choice([0, 0, 1e3])) * 10.0 ** random.integers(-6, 7, X.shape[1])
    return Panel(
        X, (y + random.choice([0, 0, 1e3])) * 10.0 ** random.integers(-6, 7), weights, effects
    )


def _scaled_design(panel):
    X = panel.X - panel.X.mean(axis=0)
    spreads = X.std(axis=0)
    X = X[:, spreads > 1e-12 * np.abs(panel.X).max(axis=0)]
    return sparse.hstack([X / X.std(axis=0), panel.dummies], format="csr")


def least_squares_residuals(panel):
    """They come from the singular values of the design with a column for each level."""
    roots, design = np.sqrt(panel.row_weights), _scaled_design(panel).toarray()
    y = panel.y - panel.y.mean()
    return y - design @ np.linalg.lstsq(design * roots[:, None], y * roots, rcond=1e-10)[0]


def least_pinball_loss(panel, quantile):
    """The summed loss at HiGHS's solution, with a column for each level."""
    design, y, weights = _scaled_design(panel), panel.y - np.median(panel.y), panel.row_weights
    scale = np.median(np.abs(y)) or 1.0
    solved = linprog(
        -y / scale,
        A_eq=design.T,
        b_eq=np.zeros(design.shape[1]),
        bounds=np.outer(weights, [quantile - 1, quantile]),
        options={"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9},
    )
    return pinball_loss(y + design @ solved.eqlin.marginals * scale, quantile, weights)
