"""The bootstrap by random weights, which unlike resampling never loses a rare level.

Each row, or each cluster, gets an exponential weight (Rubin 1981), and the model is fitted again.
All the quantiles share each draw, which gives their joint covariance. A weight depends only on the
draw's key and the row's label, so neither threads nor storage change it.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat

import numpy as np

from gradfit.inference.covariance.clustered import JOINT_VALUES, score_sums
from gradfit.inference.covariance.clusters import ways_of
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.powell import NORMAL, Density
from gradfit.inference.covariance.quantile import FEW_ROWS, quantile_bread
from gradfit.inference.covariance.sandwich import (
    STEPS,
    Covariance,
    Covariances,
    Refusal,
    inverse_of,
)
from gradfit.inference.kernels.sums import multipliers
from gradfit.losses.families import PINBALL
from gradfit.options import Spec
from gradfit.rows import Band, BandQuery, DualCheck, Effects, Subset, sum_over_blocks
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.progress import Advance, progress_bar
from gradfit.runtime.threads import serial_blas
from gradfit.solvers.linalg.basis import ILL_CONDITIONED, find_basis
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.collapse import solve_collapsed
from gradfit.solvers.quantile.grid import fits_at_once
from gradfit.solvers.quantile.lockstep import Lockstep, Task
from gradfit.solvers.quantile.program import QuantileProblem
from gradfit.solvers.quantile.smoothing import JITTER, Collapsed, Guess, error_probes
from gradfit.solvers.solve import solve
from gradfit.solvers.two_stage import ProjectedBasis, refitted
from gradfit.text import counted
lazy from gradfit.inference.covariance.percentiles import FROM_PERCENTILES, HELD, with_percentiles
lazy from gradfit.solvers.effects.absorb import absorb

# For each fit, by its place, each draw gives a change to the coefficients.
type Draws = dict[int, Iterator[Floats | None]]
# The band reaches this many times a draw's usual move to each side. Less brings back more rows.
REACH = 4.5
# This many draws have their multipliers held at once, and this many are summed in one pass.
CHUNK, DRAWS_IN_A_PASS = 16, 1024
# These tables hold equally likely values with a variance of 1: exponential, normal and Mammen's.
_MIDDLES = (np.arange(256) + 0.5) / 256
EXPONENTIAL = -np.log1p(-_MIDDLES)
EXPONENTIAL[-1] += 0.44  # This makes up for the spread within the last stretch.
EXPONENTIAL /= EXPONENTIAL.mean()
NORMALS = np.array(list(map(NORMAL.inv_cdf, _MIDDLES)))
NORMALS /= NORMALS.std()
_HIGH = (5 + math.sqrt(5)) / 10 < _MIDDLES
MAMMEN = (_HIGH - _HIGH.mean()) / _HIGH.std()


def bootstrap(
    data: FittedRows,
    spec: Spec,
    sandwich: Covariances,
    densities: list[Density | Refusal],
    effects: Effects | None = None,
) -> Covariances:
    """The `sandwich` says which terms can have errors.

    Only exact quantiles with no `effects` have `densities`. Each draw fits the effects again.
    """
    draws, clusters = int(spec.errors.draws), data.clusters
    keys = np.random.default_rng(data.seed).integers(2**63, size=draws)
    places = [k for k, fit in enumerate(sandwich.fits) if fit.root is not None]
    bands = {
        k: _BandBootstrap(data, k, density, root)
        for k, density in enumerate(densities)
        if isinstance(density, Density)
        and not data.rows.traits.dense_is_costly
        and (root := sandwich.fits[k].root) is not None
    }
    progress = partial(progress_bar, "Bootstrap", draws * len(places), bool(spec.run.verbose))
    method, changes = "wild gradient bootstrap", None
    if clusters and bands and len(bands) == len(places):
        with progress() as advance:
            changes = _collect({k: band.wild_gradient(keys) for k, band in bands.items()}, advance)
    if changes is None:  # A wild draw has no optimum if a rare level cannot balance its gradient.
        is_by_row = not (clusters or data.rows.has_frequencies)
        refits = {
            k: _refits(data, k, spec, bands.get(k) if is_by_row else None, keys, effects)
            for k in places
        }
        with progress() as advance:
            method, changes = "bootstrap", _collect(refits, advance)
    assert changes is not None

    # Random weights, like White's errors, miss the degrees of freedom that a smooth fit uses up.
    is_exact = data.fits[0].criterion.family is PINBALL
    factor = 1 if is_exact else data.counts.n / data.counts.clustered_df
    factor *= clusters / (clusters - 1) if clusters else 1
    scale = math.sqrt(factor / (draws - 1))
    deviations = [(sample - sample.mean(axis=0)) * scale for sample in changes.values()]
    size = len(places) * data.rows.width
    if joint := 0 < size * min(size, draws) <= JOINT_VALUES:
        roots = np.split(_compressed(np.hstack(deviations)).T, len(places))
    else:
        roots = [_compressed(sample).T for sample in deviations]
    fits = list(sandwich.fits)
    method += f" with {counted(draws, 'draw')}"
    method += f", in {counted(clusters, 'cluster')}" if clusters else ""
    with_ties = f"percentiles of the {method}, since the target has ties"
    for k, root in zip(places, roots, strict=True):
        notes = [note for note in fits[k].notes if note not in (FEW_ROWS, STEPS, HELD)]
        rounding = data.zero_residual[k] * np.linalg.norm(data.to_user, axis=1)
        stuck = np.median(np.abs(changes[k]), axis=0) < rounding
        fits[k] = Covariance(root, notes, fits[k].withheld, fits[k].cautions)
        if is_exact and (
            stuck.any() or STEPS in sandwich.fits[k].notes or (densities and densities[k].is_lumpy)
        ):
            fits[k] = with_percentiles(data, k, fits[k], changes[k] * math.sqrt(factor))
            fits[k].method = with_ties + FROM_PERCENTILES
    return Covariances(
        fits,
        method,
        min(sandwich.df, draws - 1),
        np.ones((len(fits), len(fits))) if joint else None,
        min(clusters or draws, draws),
    )


def _compressed(samples: Floats) -> Floats:
    """Return rows with the same Gram matrix, and no more of them than there are columns."""
    tall = len(samples) > samples.shape[1]
    return np.asarray(np.linalg.qr(samples, mode="r")) if tall else samples


def _collect(draws: Draws, advance: Advance) -> dict[int, Floats] | None:
    """Stack each fit's draws, or return None as soon as one fails."""
    changes: dict[int, list[Floats]] = {k: [] for k in draws}
    for k, fit_draws in draws.items():
        for change in fit_draws:
            if change is None:
                return None
            changes[k].append(change)
            advance(1)
    return {k: np.array(sample) for k, sample in changes.items()}


def _refits(
    data: FittedRows,
    k: int,
    spec: Spec,
    band: _BandBootstrap | None,
    keys: Indices,
    effects: Effects | None,
) -> Iterator[Floats | None]:
    """Yield each draw's change: from the band if that succeeds, and otherwise from a whole fit."""
    fit, basis = data.fits[k], data.basis
    start, width = fit.full_coef(True), fit.criterion.width or "auto"
    plain = Spec.of(
        quantile=fit.quantile,
        smoothing=spec.model.smoothing,
        loss=spec.model.loss,
        bandwidth=width,
        threshold=width,
        random_state=data.seed,
    )
    for key, change in zip(keys, band.reweighted(keys) if band else repeat(None), strict=False):
        if change is None:
            rows = data.rows.reweighted(
                partial(_drawn_by_cluster if data.clusters else drawn_weights, key)
            )
            if isinstance(basis, ProjectedBasis):
                refit = fit.with_coef(refitted(rows, effects, basis.roles))
            elif effects:
                (refit,) = absorb(rows, effects, plain, is_refit=True).fitted.fits
            else:
                (refit,) = solve(rows, plain, shortest=False, starts=start[None]).fits
            change = (refit.full_coef(True) - start)[not rows.has_intercept :]
            if len(basis.null):  # The draw may have left other columns at zero than the fit did.
                change = change - change[basis.redundant] @ data.uncentred(basis.null)
        yield change


class _BandBootstrap:
    """Draws for quantile `k` from the rows near it (Chernozhukov, Fernández-Val and Melly 2022).

    A draw moves the fit so little that only a band of rows can change sides, and the sandwich's
    `root` says how wide. The others enter through their summed score, and one pass shows for many
    draws at once that none of them has crossed. A draw that fails here gives None.
    """

    def __init__(self, data: FittedRows, k: int, density: Density, root: Floats) -> None:
        self._data, self._k, self._density, self._root = data, k, density, root
        rows, basis, coef, transform = data.rows, data.basis, data.coefs[k], data.transform
        # The draws are solved on the columns `self._columns @ x`, which `transform` makes
        # orthonormal and `inverse` restores.
        if basis.gram is None or basis.condition > ILL_CONDITIONED:
            rows, self._columns = rows.transformed(transform, coef), transform
            basis, coef = find_basis(rows), np.zeros(data.rank)
            transform = inverse = np.eye(data.rank)
        else:
            self._columns, inverse = np.eye(rows.width), basis.inverse
        usual = density.total * rows.total_weight / rows.observations
        hessian = density.hessian + 1e-3 * usual * np.eye(data.rank)
        self._rows, self._inverse_hessian = rows, transform.T @ inverse_of(hessian) @ transform
        probes = error_probes(inverse_root(hessian), usual) @ transform
        size = density.typical_residual
        self._guess = Guess(
            coef, inverse @ hessian @ inverse.T, density.total, probes, size, JITTER * size
        )
        self._problem = QuantileProblem(rows, basis, data.quantiles[k])

    def reweighted(self, keys: Indices) -> Iterator[Floats | None]:
        """Give each row an exponential weight."""
        band, near = self._band()
        positions, quantile = near.positions, self._problem.quantile

        def far_scores(keys: Indices) -> Floats:
            def work(block: Subset) -> Floats:
                labels, residuals = block.units, block.y - block.X @ band.coef
                residuals += band.jitter * block.noise
                factors = block.weights * (quantile - (residuals <= 0))
                first, last = positions.searchsorted([labels[0], labels[-1] + 1])
                factors[positions[first:last] - labels[0]] = 0
                scores = block.X * factors[:, None]
                chunks = (multipliers(labels, part, EXPONENTIAL) for part in _split(keys, CHUNK))
                return np.vstack([chunk @ scores for chunk in chunks])

            return np.asarray(sum_over_blocks(self._rows, work))

        def draw(key: int, far_score: Floats) -> Task[Candidate | None]:
            def reweigh(rows: Subset) -> None:
                rows.weights[:] = drawn_weights(key, rows.weights, rows.positions)

            reweigh(drawn := Subset(near.table.copy()))
            return self._solve(band, drawn, far_score, reweigh)

        parts = _split(keys, DRAWS_IN_A_PASS)
        tasks = (task for part in parts for task in map(draw, part, far_scores(part), strict=True))
        yield from self._run(tasks, len(near))

    def wild_gradient(self, keys: Indices) -> Iterator[Floats | None]:
        """Add each cluster's score, times a random number, to the gradient (Hagemann 2017)."""
        (band, near), quantile = self._band(), self._problem.quantile
        bread = quantile_bread(self._data, self._k, self._density)
        (clusters,) = ways_of(self._data.rows)
        sums = score_sums(self._data, {self._k: bread}, clusters)[:, 0, :-1] @ self._columns.T
        check = DualCheck(band, quantile, 0, band.coef, near.positions, np.zeros(len(near)), 0.0)
        far_score, labels = self._rows.check_duals([check])[0].imbalance, np.arange(len(sums))
        scores = (far_score + multipliers(labels, key[None], MAMMEN)[0] @ sums for key in keys)
        tasks = (self._solve(band, Subset(near.table.copy()), score, None) for score in scores)
        yield from self._run(tasks, len(near))

    def _band(self) -> tuple[Band, Subset]:
        data, guess, quantile = self._data, self._guess, self._problem.quantile
        raw = data.sample.X[:: len(data.sample) // 500 + 1] + data.rows.centres
        move = float(np.median(np.linalg.norm(raw @ self._root, axis=1)))
        count = max(2 * REACH * move * guess.density, 20.0 * data.rank)
        band = guess.band(count, data.rank)
        (found,) = self._rows.query_bands(
            [BandQuery(band, quantile, int(min(2 * count, data.rows.n)))]
        )
        if len(found.near) < found.count:
            (found,) = self._rows.query_bands([BandQuery(band, quantile, found.count)])
        return band, found.near

    def _solve(
        self, band: Band, near: Subset, far_score: Floats, reweigh: Callable[[Subset], None] | None
    ) -> Task[Candidate | None]:
        """Solve one draw, starting from a Newton step."""
        near_score = (near.weights * (self._problem.quantile - (near.residuals <= 0))) @ near.X
        step = self._inverse_hessian @ (far_score + near_score)
        guess = self._guess._replace(coef=band.coef + step)
        return solve_collapsed(
            self._problem, Collapsed(band, near, far_score), guess, len(near), reweigh
        )

    def _run(self, tasks: Iterator[Task[Candidate | None]], size: int) -> Iterator[Floats | None]:
        """Solve draws in batches that share their passes, and yield each one's change."""
        at_once = fits_at_once(self._rows, size)
        while batch := dict(enumerate(islice(tasks, at_once))):
            draws = Lockstep[int, Candidate | None](self._rows)
            with serial_blas():
                draws.start(batch)
                found = draws.finish()
            for draw in map(found.get, batch):
                step = None if draw is None else (draw.coef - self._guess.coef) @ self._columns
                yield None if step is None else self._data.uncentred(step[None])[0]


def _split(keys: Indices, size: int) -> list[Indices]:
    return np.split(keys, range(size, len(keys), size))


def drawn_weights(
    key: int, weights: Floats, labels: Indices, frequencies: Floats | None = None
) -> Floats:
    """Multiply each weight by its label's exponential number in one draw.

    A row of several observations gets the mean of as many such numbers. That has a gamma
    distribution, whose cube root is close to normal (Wilson and Hilferty 1931).
    """
    factors = multipliers(labels, np.array([key]), EXPONENTIAL)[0]
    if frequencies is not None:
        normals, variances = multipliers(labels, np.array([key]), NORMALS)[0], 1 / (9 * frequencies)
        gammas = (1 - variances + normals * np.sqrt(variances)) ** 3
        factors = np.where(frequencies > 1, gammas, factors)
    return weights * factors


def _drawn_by_cluster(key: int, weights: Floats, clusters: Indices, _: object) -> Floats:
    return drawn_weights(key, weights, clusters)
