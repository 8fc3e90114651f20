"""What is kept from chunk to chunk. The learning rate and the loss choose among three streams."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.errors import OptionError, interruptible
from gradfit.losses.families import SQUARED
from gradfit.options import Method, ModelOptions, Spec
from gradfit.rows import ColumnStats, DenseRows, Rows, centre_coef, uncentre_coef
from gradfit.rows.checks import relative_weights
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import serial_blas_for
from gradfit.solvers.descent.driver import tolerance
from gradfit.solvers.descent.objective import Objective
from gradfit.solvers.descent.pilot import NORMAL_MEDIAN_SIZE, PilotSample, complete_loss
from gradfit.solvers.descent.textbook import Resumption, standardised, textbook_descent
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.linalg.basis import UNRESOLVED, refuse_unusable, rounding
from gradfit.solvers.linalg.cholesky import cholesky
from gradfit.solvers.linalg.redundancy import idle_part
from gradfit.solvers.online.coreset import StreamChunk, centred_coef, synthetic_rows, thinned
from gradfit.solvers.solution import Solution, relative_gap
from gradfit.solvers.solve import checked_start, checked_stats, criterion_for, solve, solve_small

# A stream holds a number of rows for each column, plus a base. With more, a drifting stream ends
# nearer to the optimum, and each chunk takes longer.
HELD_EACH, HELD_BASE = 250, 1000
# A thinning leaves this share of them. With more, it is needed more often.
KEPT_SHARE = 0.8
# Least squares holds only this many for each column, plus the base, and then summarises them.
SQUARED_HELD_EACH = 2
# A combination from one Gram matrix counts as zero up to this many times the columns' rounding.
NULL_MARGIN = 100.0
# The running deviation of the residuals remembers about this many rows.
MEMORY_ROWS = 200
# The loss of fewer rows than this is erratic, so it must be this many times larger to diverge.
FEW_ROWS, ERRATIC_FACTOR = 30, 1e6


def new_stream(spec: Spec, fitted: Fitted | None = None, n: int = 0, weight: float = 0.0) -> Stream:
    """Start a stream, or go on from a fit that `solve` made to `n` rows of this total weight."""
    if spec.method is Method.TEXTBOOK:
        return EpochStream(spec, fitted, n, weight)
    kind = SquaredStream if spec.model.family is SQUARED else RenewableStream
    return kind(spec, fitted, n, weight)


class Stream(ABC):
    """All that is kept of the rows so far."""

    def __init__(self, spec: Spec, fitted: Fitted | None, n: int, weight: float) -> None:
        self._first_options = spec.model, spec.method
        self._fitted, self._n, self._weight = fitted, n, weight
        # This says whether what is kept gives the exact loss of every row so far. A descent may
        # have stopped short of the optimum, and its Gram matrix may be a sample's.
        self._is_exact = fitted is None or spec.method is Method.DIRECT

    def update(
        self, arrays: tuple[Floats, Floats, Floats], spec: Spec, names: list[str] | None
    ) -> Fitted:
        """Take in X, y and weights above zero. An error leaves the stream as it was."""
        before, now = _fixed_options(*self._first_options), _fixed_options(spec.model, spec.method)
        if changed := [name for name in now if now[name] != before[name]]:
            raise OptionError(
                f"{changed[0]} has changed since the last rows. Start again with a new model."
            )
        intercept, n_jobs = bool(spec.model.fit_intercept), spec.run.n_jobs
        rows: Rows = DenseRows(*arrays, intercept=intercept, names=names, n_jobs=n_jobs)
        if self._fitted is not None and self._n:
            rows = rows.recentred(self._fitted.centres, self._fitted.y_centre)
        with np.errstate(all="ignore"), interruptible():
            fitted = self._take(StreamChunk(*arrays), rows, spec)
        if not self._is_exact:  # A fit cannot be checked against rows that are gone.
            fits = [replace(fit, gap=math.inf, converged=False) for fit in fitted.fits]
            fitted = fitted._replace(fits=fits)
        self._fitted = fitted
        return fitted

    @abstractmethod
    def _take(self, chunk: StreamChunk, rows: Rows, spec: Spec) -> Fitted:
        """Fit one more chunk, of which `rows` is a view about the stream's centres.

        Its values must be checked before it is joined to other rows, so an error has its place.
        """

    def _last_gram(self) -> Floats:
        """Return the mean Gram matrix of the fit that this stream goes on from."""
        if self._fitted is None or self._fitted.gram is None:
            raise OptionError(
                "partial_fit cannot go on from a fit with more columns than rows. Give those rows "
                "to partial_fit too."
            )
        return self._fitted.gram


class RenewableStream(Stream):
    """Any other loss at an automatic rate, where each chunk renews the fit to the held rows.

    Every row is held until there are too many. They are then thinned to a weighted coreset, which
    represents them whatever their order was.
    """

    _held: StreamChunk | None = None

    def _take(self, chunk: StreamChunk, rows: Rows, spec: Spec) -> Fitted:
        checked_stats(rows)
        most, n, earlier = HELD_EACH * rows.width + HELD_BASE, self._n + rows.n, self._held
        kept, random = int(KEPT_SHARE * most), np.random.default_rng([spec.run.seed, n])
        holds_all = self._is_exact and self._n == (len(earlier.y) if earlier else 0)
        if earlier is None and self._fitted:
            earlier = synthetic_rows(
                self._fitted, self._last_gram(), self._weight, rows.has_intercept, kept, random
            )
        held = _joined(earlier, chunk, len(spec.model.quantiles))
        rows = _as_rows(held._replace(weights=held.weights.mean(axis=1)), spec)
        fitted = _fit_held(held, spec if holds_all else _with_width(spec, rows, n))
        if rows.n > most:
            held = thinned(held, rows, fitted.fits, kept, random)
        self._held, self._n, self._is_exact = held, n, holds_all
        return fitted


class SquaredStream(Stream):
    """Least squares, where the loss of the earlier rows is exactly a quadratic.

    The first rows are held and fitted whole. Once they have been summarised by the quadratic, each
    chunk costs one Gram matrix and one Newton step.
    """

    _held: StreamChunk | None = None
    _hessian: Floats | None = None  # This belongs to the summed loss of the earlier rows.

    def _take(self, chunk: StreamChunk, rows: Rows, spec: Spec) -> Fitted:
        if self._fitted and self._n:
            with serial_blas_for(rows.n, rows.width):
                return self._newton_step(self._fitted.fits[0], rows, spec)
        checked_stats(rows)
        held = _joined(self._held, chunk, 1)
        fitted = _fit_held(held, spec)
        self._held = held
        if len(held.y) >= SQUARED_HELD_EACH * rows.width + HELD_BASE:
            self._held, self._n, self._weight = None, len(held.y), float(held.weights.sum())
        return fitted

    def _newton_step(self, last: Fit, rows: Rows, spec: Spec) -> Fitted:
        began, criterion, coef = time.perf_counter(), last.criterion, centred_coef(last, rows)
        weight, total, earlier = rows.total_weight, self._weight + rows.total_weight, self._hessian
        is_exact = self._is_exact
        if earlier is None:
            earlier = 2 * self._weight * self._last_gram()[:-1, :-1]
            is_exact &= last.converged
        gram = rows.gram()
        refuse_unusable(rows, np.sqrt(gram.diagonal() / weight))
        gram = 2 * gram[:-1]
        hessian = earlier + gram[:, :-1]
        floors = UNRESOLVED * hessian.diagonal()
        factor = cholesky(hessian, floors, rows.n_jobs)
        redundant, step = factor.pivots <= floors, factor.solve(gram @ np.append(-coef, 1))

        # The residuals themselves correct for the rounding in those products.
        found = rows.evaluate(criterion, coef + step, criterion)
        neg_gradient = weight * found.neg_gradient - (undone := earlier @ step)
        correction, rise = factor.solve(neg_gradient), max(float(step @ undone), 0.0) / 2
        loss = (self._weight * last.loss + rise + weight * found.loss) / total
        coef = coef + step + correction
        zero_loss = rows.y_centre**2 + float(coef @ hessian @ coef) / (2 * total) + loss
        gap = relative_gap(abs(float(correction @ neg_gradient)) / (2 * total), loss, zero_loss)

        raw = uncentre_coef(rows, coef)
        if redundant.any():
            null, mean_gram = factor.gram_schmidt()[redundant], hessian / (2 * total)
            raw = raw - idle_part(rows, mean_gram, null, redundant, raw, spec.solver.standardize)
            # A column that is too close to others for these products may not be their combination.
            sizes = (rows.transformed(null).gram().diagonal()[:-1] / total) ** 0.5
            noise = NULL_MARGIN * rounding(null, mean_gram.diagonal() ** 0.5, rows.centres)
            is_exact &= bool((sizes <= noise).all())
        tol, seconds = tolerance(criterion, spec.solver), time.perf_counter() - began
        fit = Fit.exact(Solution(raw, loss, gap), rows, None, criterion, tol, seconds=seconds)
        self._hessian, self._is_exact = hessian, is_exact
        self._n, self._weight = self._n + rows.n, total
        return Fitted([fit], redundant[rows.has_intercept :], None, rows.centres, rows.y_centre)


class _Progress(NamedTuple):
    """What the descent on one loss carries from chunk to chunk."""

    velocity: Floats
    zero_loss: float = 0.0  # This is the largest that any chunk has had.
    deviation: float = 0.0


class EpochStream(Stream):
    """A given rate, where each chunk is one textbook epoch.

    Columns are standardised by all the rows so far, and a width follows the latest residuals.
    """

    _chunks = 0
    _sums: Floats | None = None  # Its two rows sum the columns' values and their squares.
    _progress: Sequence[_Progress] = ()

    def _take(self, chunk: StreamChunk, rows: Rows, spec: Spec) -> Fitted:
        if spec.solver.schedule == "cosine" and spec.solver.max_iter is None:
            raise OptionError("A cosine schedule in a stream needs max_iter: the number of chunks.")
        sums, weight = self._sums_with(rows)
        stats = ColumnStats(sums[0] / weight, sums[1] / weight, np.empty(0))
        stepped, scales = standardised(rows, stats if spec.solver.standardize else None)
        sample, count = PilotSample(stepped, spec.run.seed), len(spec.model.quantiles)
        results = [self._epoch(k, stepped, scales, sample, spec) for k in range(count)]
        self._progress, self._chunks = [progress for _, progress in results], self._chunks + 1
        self._sums, self._n, self._weight = sums, self._n + rows.n, weight
        self._is_exact = self._fitted is None
        constant = (scales == 0)[rows.has_intercept :]
        return Fitted([fit for fit, _ in results], constant, None, rows.centres, rows.y_centre)

    def _epoch(
        self, k: int, rows: Rows, scales: Floats, sample: PilotSample, spec: Spec
    ) -> tuple[Fit, _Progress]:
        quantile, n = spec.model.quantiles[k], self._n + rows.n
        last = self._fitted.fits[k] if self._fitted else None
        before = self._progress[k] if self._progress else _Progress(np.zeros(rows.width))
        if last:
            start: Floats | None = last.full_coef(rows.has_intercept)
        else:
            start = checked_start(spec.solver.start, rows)
        coef = np.zeros(rows.width) if start is None else centre_coef(rows, start)
        share = min(rows.n / min(n, MEMORY_ROWS), 1) if before.deviation else 1
        latest = sample.spread(sample.residuals(coef)) / NORMAL_MEDIAN_SIZE
        deviation = share * latest + (1 - share) * before.deviation
        criterion = criterion_for(spec, quantile)
        if criterion.needs_width:
            criterion = criterion.with_automatic_width(deviation, n, rows.width)
        elif last:
            criterion = last.criterion
        else:
            criterion = complete_loss(criterion, sample, n, spec.run.seed)
        objective, velocity = Objective(rows, criterion, sample), before.velocity.copy()
        zero_loss = max(before.zero_loss, abs(objective.zero_loss))
        reference = zero_loss * (ERRATIC_FACTOR if n < FEW_ROWS else 1) or math.inf
        resumption = Resumption(velocity, self._chunks, reference)
        descent = textbook_descent(objective, scales, start, spec, resumption=resumption)
        fit = descent.as_fit(quantile, tolerance(criterion, spec.solver))
        return fit, _Progress(velocity, zero_loss, deviation)

    def _sums_with(self, rows: Rows) -> tuple[Floats, float]:
        """Return the sums so far with these rows added, and the weight that they cover."""
        stats, earlier = checked_stats(rows), self._sums
        sums = np.array([stats.means, stats.mean_squares]) * rows.total_weight
        if earlier is None and self._fitted and (gram := self._fitted.gram) is not None:
            earlier = np.array([gram[0], gram.diagonal()]) * self._weight
        if earlier is None:
            return sums, rows.total_weight
        return sums + earlier, self._weight + rows.total_weight


def _joined(held: StreamChunk | None, chunk: StreamChunk, fits: int) -> StreamChunk:
    """Copy the held rows and then the chunk, with a column of weights for each fit."""
    chunk = chunk._replace(weights=chunk.weights[:, None].repeat(fits, axis=1))
    return StreamChunk._make(
        map(np.concatenate, zip(*([held, chunk] if held else [chunk]), strict=True))
    )


def _fit_held(held: StreamChunk, spec: Spec) -> Fitted:
    """Fit each quantile under its own weights, by the fastest method and with no reports."""
    silent = {"callback": None, "verbose": False, "early_stopping": False}
    results = []
    for quantile, weights in zip(spec.model.quantiles, held.weights.T, strict=True):
        single = spec.replace(quantile=quantile, solver="auto", max_iter=None, tol=None, **silent)
        used = slice(None) if weights.all() else weights > 0
        chunk = StreamChunk(held.X[used], held.y[used], weights[used])
        relative = relative_weights(chunk.weights, "sample_weight")
        small = solve_small(chunk.X, chunk.y, relative, single)
        results.append(small or solve(_as_rows(chunk, single), single, shortest=True))
    return results[0]._replace(fits=[fitted.fits[0] for fitted in results], basis=None)


def _as_rows(chunk: StreamChunk, spec: Spec) -> Rows:
    weights = relative_weights(chunk.weights, "sample_weight")
    intercept = bool(spec.model.fit_intercept)
    return DenseRows(chunk.X, chunk.y, weights, intercept=intercept, n_jobs=spec.run.n_jobs)


def _with_width(spec: Spec, rows: Rows, n: int) -> Spec:
    """Set any automatic width for the `n` rows that these rows represent."""
    criterion = criterion_for(spec, spec.model.quantiles[0])
    if not criterion.needs_width:
        return spec
    width = complete_loss(
        criterion, PilotSample.for_loss(rows, criterion, spec), n, spec.run.seed
    ).width
    return spec.replace(threshold=width, bandwidth=width)


def _fixed_options(model: ModelOptions, method: Method) -> dict[str, object]:
    """Return the options that cannot change in a stream."""
    return {
        "quantile": model.quantiles,
        "smoothing": model.smoothing,
        "bandwidth": model.bandwidth,
        "threshold": model.threshold,
        "fit_intercept": model.fit_intercept,
        "loss": model.family,
        "learning_rate": method is Method.TEXTBOOK,
    }
