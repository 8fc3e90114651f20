"""The objective of a model's first fit, as a surface around its optimum."""

from typing import Any, cast

import numpy as np

from gradfit.design.account import ARRAY_WEIGHTS
from gradfit.errors import OptionError
from gradfit.penalty import Penalty, PenaltyShape
from gradfit.plots.subjects import Estimator, Points, Subject, fits_of, points_of, result_in
from gradfit.results.result import PenaltySettings
from gradfit.rows import rows_for
from gradfit.runtime.arrays import Floats
from gradfit.solvers.solve import optimum_of

# The optimum is found from at most this many values of X.
MAX_VALUES = 10_000_000
# The contours are drawn from at most this many rows.
CONTOUR_ROWS = 10_000


class Surface:
    """The rows are given as in `plot_path`. The model itself may have stopped anywhere."""

    def __init__(self, model: Subject, data: Any, y: Any, weights: Any) -> None:
        fit = fits_of(model)[0]
        settings: Estimator | PenaltySettings
        if result := result_in(model):
            if result.recipe.effects:
                raise OptionError(
                    "The contours cannot be drawn with fixed effects. Use plot_traces, or make "
                    "each effect a term with C(...)."
                )
            if result.recipe.smooths:
                raise OptionError(
                    "A model with s(...) terms is fitted directly, so it has no path to draw. See "
                    "its curves with plot_terms."
                )
            if result.training.criterion is None:
                raise OptionError(
                    "A saved model does not hold its loss function. Plot this right after the fit."
                )
            if weights is None and data is not None:
                weights = result.data.weights or result.data.frequencies
                if result.data.weights and result.data.frequencies:
                    raise OptionError("Give weights as well: the model's, times its frequencies.")
                if weights == ARRAY_WEIGHTS:
                    raise OptionError(
                        "This model's weights were an array, so give weights as well."
                    )
            self._criterion, self._intercept = result.training.criterion, result.recipe.intercept
            settings = result.penalty or PenaltySettings(1.0, False, True)
            factors = result.training.penalty_weights
        else:
            settings = cast(Estimator, model)
            self._criterion, self._intercept = fit.criterion, bool(settings.fit_intercept)
            factors = settings.penalty_weights
        factors = np.ones(len(fit.coef)) if factors is None else np.asarray(factors, float)
        shape = PenaltyShape(settings.l1_ratio, factors, settings.positive, settings.standardize)

        most = max(MAX_VALUES // (len(fit.coef) + 1), CONTOUR_ROWS)
        self._points = points = points_of(model, data, y, weights, most)
        if len(points.y) > CONTOUR_ROWS:
            self._points = points_of(model, data, y, weights, CONTOUR_ROWS)
        self._centre, self._penalty = self._solved(self._points, shape, fit.alpha)
        self.optimum = self._centre
        if all(fit.converged for fit in points.fits) and (data is None or len(points.y) == most):
            self.optimum = fit.full_coef(True)  # The fit saw all the rows, and these are a sample.
        elif len(points.y) > CONTOUR_ROWS:
            self.optimum = self._solved(points, shape, fit.alpha)[0]

    def strongest_pair(self) -> list[int]:
        """Return the two terms that move the predictions most. A lone slope gets the intercept."""
        effects = np.abs(self.optimum[1:]) * self._points.X.std(axis=0)
        order = [*(1 + np.argsort(-effects, kind="stable")).tolist(), *[0] * self._intercept]
        return sorted(order[:2])

    def on_grid(self, pair: list[int], across: Floats, up: Floats) -> Floats:
        """Return the objective at these values of two coefficients, with a row for each of `up`.

        The surface of a sample is moved so that its lowest point is the optimum.
        """
        points, centre, penalty = self._points, self._centre, self._penalty.on(np.array(pair))
        design = np.column_stack([np.ones(len(points.y)), points.X])
        residuals, columns, grid = points.y - design @ centre, design[:, pair], []
        if self._intercept and 0 not in pair:  # The intercept moves to keep the mean prediction.
            columns = columns - np.average(columns, 0, points.weights)
        for value in up:
            steps = np.column_stack([across, np.full(len(across), value)]) - self.optimum[pair]
            losses = self._criterion.values(residuals - steps @ columns.T)
            penalties = [penalty.value(centre[pair] + step) for step in steps]
            grid.append(np.average(losses, 1, points.weights) + penalties)
        return np.array(grid)

    def _solved(self, points: Points, shape: PenaltyShape, alpha: float) -> tuple[Floats, Penalty]:
        """Return the optimum on these rows and the penalty. Each starts with the intercept."""
        rows = rows_for(points.X, points.y, points.weights, intercept=self._intercept)
        coef, penalty = optimum_of(rows, self._criterion, shape, alpha)
        padding = (int(not self._intercept), 0)
        return np.pad(coef, padding), Penalty._make(np.pad(part, padding) for part in penalty)
