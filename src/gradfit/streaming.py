"""Fit rows that arrive in chunks, in memory that does not grow.

With an automatic rate, this is renewable estimation (Luo and Song 2020). Rows gather until there
are enough to measure the loss's curvature, and are then folded into a quadratic around the fit.
Each chunk is fitted together with that quadratic, so nothing needs scaling. It is exact for least
squares, and for other losses as efficient as a fit to all the rows, in the limit.

With a given rate, a chunk is one textbook epoch, on columns standardised by all the rows so far.
"""

import time
from dataclasses import dataclass, field, replace
from statistics import NormalDist

import numpy as np

from gradfit.arrays import Floats
from gradfit.errors import OptionError
from gradfit.fitting import Fit, Fitted, as_fit, checked_start, criterion_for, fit_rows
from gradfit.losses.criterion import Criterion
from gradfit.options import Options
from gradfit.rows import DenseRows, Rows
from gradfit.rows.base import Columns
from gradfit.solvers.basis import UNRESOLVED
from gradfit.solvers.iterative import fit as descents
from gradfit.solvers.iterative.batch import batch
from gradfit.solvers.iterative.driver import Run, drive
from gradfit.solvers.iterative.objective import IN_SPAN, Objective, Prior, Sample
from gradfit.solvers.iterative.textbook import stepping_rows
from gradfit.solvers.kernels.cholesky import orthogonalise

# Rows that gather before they are folded: so many for each column, and a few more.
FOLD_EACH, FOLD_MORE = 100, 1000
# Epochs on one chunk. The quadratic makes a handful enough.
CHUNK_EPOCHS = 100

Chunk = tuple[Floats, Floats, Floats]  # X, y and weights


@dataclass
class Stream:
    """All that is kept of the rows so far."""

    fitted: Fitted | None = None
    n: int = 0  # Rows that are no longer held, and their weight.
    weight: float = 0.0
    held: Chunk | None = None
    priors: list[Prior] = field(default_factory=list)  # With the curvature of the summed loss.
    epochs: int = 0
    moments: Floats | None = None  # Summed values and squares, for standardising.
    velocities: Floats | None = None

    def update(self, chunk: Chunk, options: Options, names: list[str] | None) -> Fitted:
        """Take in a chunk whose weights are not all zero. An error leaves the stream as it was."""
        if self.fitted is not None and [fit.quantile for fit in self.fitted.fits] != list(
            options.quantiles
        ):
            raise OptionError(
                "quantile has changed since the last chunk. Start again with a new model."
            )
        rows = self._rows(chunk, options, names)
        descents.checked_columns(
            rows
        )  # Before any rows are joined, so that an error has its place.
        with np.errstate(all="ignore"):
            if options.learning_rate != "auto":
                self.fitted = self._take_epoch(rows, options)
                return self.fitted
            if self.held is not None:
                X, y, weights = (
                    np.concatenate(parts) for parts in zip(self.held, chunk, strict=True)
                )
                chunk = X, y, weights
                rows = self._rows(chunk, options, names)
            self.fitted = (
                self._renew(rows, options)
                if self.n
                else fit_rows(rows, _quiet(options), shortest=True)
            )
            if rows.n < FOLD_EACH * rows.width + FOLD_MORE:
                self.held = (chunk[0].copy(), chunk[1].copy(), chunk[2].copy())
            else:
                self._fold(rows, self.fitted, options)
        return self.fitted

    def _rows(self, chunk: Chunk, options: Options, names: list[str] | None) -> Rows:
        rows = DenseRows(
            *chunk, intercept=options.fit_intercept, names=names, n_jobs=options.n_jobs
        )
        if self.fitted is None or not self.n:
            return rows
        return rows.recentred(self.fitted.centres, self.fitted.y_centre)

    def _renew(self, rows: Rows, options: Options) -> Fitted:
        assert self.fitted is not None
        began, fits = time.perf_counter(), []
        self.priors = self.priors or [self._prior_of(fit, rows) for fit in self.fitted.fits]
        sample = Sample(rows, descents.SAMPLE_EACH * rows.width, options.seed, None, True)
        for fit, prior in zip(self.fitted.fits, self.priors, strict=True):
            criterion, coef = fit.criterion, _plane(fit, rows)
            if criterion.has_kink:
                deviation = (
                    sample.spread(sample.residuals(coef)) if rows.n > 20 else _deviation(fit)
                )
                criterion = criterion.softened(
                    descents.bandwidth(deviation, self.n + rows.n, rows.width)
                )
            objective = Objective(
                rows, sample, criterion, Prior(prior.coef, prior.curvature / rows.total_weight)
            )
            tol = descents.SMOOTH_TOLERANCE
            run = Run(batch(objective, coef, criterion, 0.0, tol), coef, CHUNK_EPOCHS, tol)
            solution = drive(run, objective, _quiet(options), None)
            loss = rows.evaluate(fit.criterion, rows.centred(solution.coef), fit.criterion)[0]
            tol = descents.tolerance(fit.criterion, options)
            fits.append(
                as_fit(
                    replace(solution, loss=loss), rows, fit.quantile, fit.criterion, tol, 0, began
                )
            )
        return self.fitted._replace(fits=fits)

    def _fold(self, rows: Rows, fitted: Fitted, options: Options) -> None:
        few, priors = rows.sample(descents.SAMPLE_EACH * rows.width, options.seed), []
        for k, fit in enumerate(fitted.fits):
            coef = _plane(fit, rows)
            sizes = np.abs(few.y - few.X @ coef)
            span = float(np.quantile(sizes, min(IN_SPAN * rows.width / rows.n, 0.3)))
            span = max(span, 1e-6 * sizes.mean()) or 1.0
            curvature = rows.curvature(fit.criterion, coef, span) * rows.total_weight
            priors.append(Prior(coef, curvature + (self.priors[k].curvature if self.priors else 0)))
        floors = UNRESOLVED * priors[0].curvature.diagonal()
        redundant = (orthogonalise(priors[0].curvature, floors)[1] <= floors)[rows.has_intercept :]
        self.fitted = Fitted(fitted.fits, redundant, None, rows.centres, rows.y_centre)
        self.priors, self.held = priors, None
        self.n, self.weight = self.n + rows.n, self.weight + rows.total_weight

    def _prior_of(self, fit: Fit, rows: Rows) -> Prior:
        """The quadratic for a model from `fit`, whose rows are gone, as if they were normal."""
        assert self.fitted is not None
        if self.fitted.gram is None:
            raise OptionError(
                "partial_fit cannot go on from this fit with learning_rate='auto', since it had "
                "more "
                "columns than rows or a given rate. Start again with a new model."
            )
        deviation = _deviation(fit)
        residuals, span = deviation * _normal_residuals(fit.criterion), deviation / 5
        rises = fit.criterion.slopes(residuals + span) - fit.criterion.slopes(residuals - span)
        return Prior(
            _plane(fit, rows),
            self.fitted.gram[:-1, :-1] * (self.weight * rises.mean() / (2 * span)),
        )

    def _take_epoch(self, rows: Rows, options: Options) -> Fitted:
        began, earlier, fits = time.perf_counter(), self.fitted, []
        moments = np.array(rows.columns()[:2]) * rows.total_weight
        weight = self.weight + rows.total_weight
        if self.moments is not None:
            moments += self.moments
        elif earlier is not None and earlier.gram is not None and self.n:
            moments += np.array([earlier.gram[0], earlier.gram.diagonal()]) * self.weight
        else:
            weight = rows.total_weight
        columns = Columns(moments[0] / weight, moments[1] / weight, np.empty(0))
        stepping, scales = stepping_rows(rows, columns if options.standardize else None)
        sample = Sample(stepping, descents.SAMPLE_MORE, options.seed, True, True)
        velocities = np.zeros((len(options.quantiles), rows.width))
        velocities += 0 if self.velocities is None else self.velocities
        epoch = range(self.epochs + 1, self.epochs + 2)
        for k, quantile in enumerate(options.quantiles):
            if earlier is None:
                criterion = descents.completed(
                    criterion_for(options, quantile), stepping, sample, options.seed
                )
                start = checked_start(options.start, rows)
            else:
                criterion, start = (
                    earlier.fits[k].criterion,
                    rows.uncentred(_plane(earlier.fits[k], rows)),
                )
            objective = Objective(stepping, sample, criterion)
            solution = descents.fixed_rate_descent(
                objective, scales, options, start, None, velocities[k], epoch
            )
            fits.append(
                as_fit(
                    solution,
                    rows,
                    quantile,
                    criterion,
                    descents.tolerance(criterion, options),
                    0,
                    began,
                )
            )
        self.moments, self.velocities, self.epochs = moments, velocities, self.epochs + 1
        self.n, self.weight, self.priors, self.held = self.n + rows.n, weight, [], None
        return Fitted(fits, (scales == 0)[rows.has_intercept :], None, rows.centres, rows.y_centre)


def _quiet(options: Options) -> Options:
    """The options for one chunk, which takes the fastest route and reports to no one."""
    return replace(
        options,
        solver="auto",
        max_iter=None,
        tol=None,
        callback=None,
        verbose=False,
        early_stopping=False,
        random_state=options.seed,
    )


def _plane(fit: Fit, rows: Rows) -> Floats:
    return rows.centred(np.append(fit.intercept, fit.coef)[not rows.has_intercept :])


def _normal_residuals(criterion: Criterion) -> Floats:
    normal = NormalDist()
    return np.array([normal.inv_cdf((k + 0.5) / 500) for k in range(500)]) - normal.inv_cdf(
        criterion.quantile
    )


def _deviation(fit: Fit) -> float:
    """The standard deviation at which normal noise would give this fit's loss."""
    residuals, low, high = _normal_residuals(fit.criterion), -100.0, 100.0
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (
            (middle, high)
            if fit.criterion.values(10**middle * residuals).mean() < fit.loss
            else (low, middle)
        )
    return 10**high
