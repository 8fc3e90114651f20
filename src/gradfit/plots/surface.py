"""The objective of a model's first fit, as a surface around its optimum."""

from typing import Any

import numpy as np

from gradfit.api.model import Model
from gradfit.design.prepared import ARRAY_WEIGHTS
from gradfit.errors import OptionError
from gradfit.penalty import Penalty
from gradfit.plots.common import Points, points_of
from gradfit.rows import DenseRows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.fit import ROUGH_TOLERANCE, SMOOTH_TOLERANCE
from gradfit.solvers.path.fit import Penalised
from gradfit.solvers.problem import Shape

# The most values of X that the optimum is found from, and the most rows that draw the contours.
MOST_VALUES, CONTOUR_ROWS = 10_000_000, 10_000


class Surface:
    """The rows are given as in `plot_path`. The model itself may have stopped anywhere."""

    def __init__(self, model: Any, data: Any, y: Any, weights: Any) -> None:
        self._criterion, is_model = model._criterion(), isinstance(model, Model)
        if is_model and weights is None and data is not None:
            weights = model.data.weights
            if weights == ARRAY_WEIGHTS:
                raise OptionError("This model's weights were an array, so give weights as well.")
        most = max(MOST_VALUES // (np.shape(model.coef_)[-1] + 1), CONTOUR_ROWS)
        self._points = points = points_of(model, data, y, weights, most)
        if len(points.y) > CONTOUR_ROWS:
            self._points = points_of(model, data, y, weights, CONTOUR_ROWS)
        self._has_intercept = model._record.recipe.intercept if is_model else model.fit_intercept
        self._centre, self._penalty = _solved(model, self._points, bool(self._has_intercept))
        self.optimum = self._centre
        if model.converged_ and (data is None or len(points.y) == most):
            self.optimum = points.planes[0]  # The fit saw all the rows, and these are a sample.
        elif len(points.y) > CONTOUR_ROWS:
            self.optimum = _solved(model, points, bool(self._has_intercept))[0]

    def on_grid(self, pair: list[int], across: Floats, up: Floats) -> Floats:
        """The objective at these values of two coefficients, with a row for each of `up`.

        The surface of a sample is moved so that its lowest point is the optimum.
        """
        points, centre, penalty = self._points, self._centre, self._penalty.on(np.array(pair))
        design = np.column_stack([np.ones(len(points.y)), points.X])
        residuals, columns, lines = points.y - design @ centre, design[:, pair], []
        if self._has_intercept and 0 not in pair:  # It moves so as to keep the mean prediction.
            columns = columns - np.average(columns, 0, points.weights)
        for value in up:
            steps = np.column_stack([across, np.full(len(across), value)]) - self.optimum[pair]
            losses = self._criterion.values(residuals - steps @ columns.T)
            penalties = [penalty.value(centre[pair] + step) for step in steps]
            lines.append(np.average(losses, 1, points.weights) + penalties)
        return np.array(lines)


def _solved(model: Any, points: Points, intercept: bool) -> tuple[Floats, Penalty]:
    """The optimum on these rows and the penalty, each with a first entry for the intercept."""
    criterion = model._criterion()
    if isinstance(model, Model):
        settings, weights = model._record.penalty, model._penalty_weights
    else:
        settings, weights = model, model.penalty_weights
    weights = np.ones(points.X.shape[1]) if weights is None else np.asarray(weights, float)
    shape = Shape(1.0, weights, False, True)
    if settings is not None:
        shape = Shape(settings.l1_ratio, weights, settings.positive, settings.standardize)
    rows = DenseRows(points.X, points.y, points.weights, intercept=intercept)
    tol = ROUGH_TOLERANCE if criterion.user and criterion.has_kink else SMOOTH_TOLERANCE
    solver, alpha = Penalised(rows, criterion, shape, 0, tol), float(np.ravel(model.alpha_)[0])
    plane = rows.uncentred(next(solver.path([alpha])).coef)
    padding = (int(not intercept), 0)
    penalty = Penalty._make(np.pad(own, padding) for own in solver.problem.unit.times(alpha))
    return np.pad(plane, padding), penalty
