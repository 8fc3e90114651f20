"""Fit a small design, or many groups of rows in one design, in two compiled calls."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from gradfit.api.quantile_notes import notes_on_quantiles, with_uniqueness
from gradfit.api.short_panels import MIN_LEVELS
from gradfit.design.account import TRAIN
from gradfit.design.matrix import Design
from gradfit.design.prepared import Prepared
from gradfit.design.terms.recipe import Recipe
from gradfit.inference.records import Inference
from gradfit.inference.small import NO_LABELS, SmallErrors
from gradfit.inference.tails import warn_of_thin_tails
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.options import Spec
from gradfit.rows import Rows, rows_for
from gradfit.rows.checks import relative_weights
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.fit import Fitted
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.small import SmallRows, is_small
from gradfit.solvers.solve import criterion_for, fits_of, may_be_small, solve_groups

# A finished fit comes with its errors and its notes.
type Outcome = tuple[Fitted, Inference | None, list[str]]


def suits(recipe: Recipe, n: int, spec: Spec) -> bool:
    """Tell whether one kernel can find the optimum for so many rows."""
    width, is_squared = recipe.intercept + recipe.width, spec.model.family is SQUARED
    return is_small(n, width, is_squared) and may_be_small(spec) and not recipe.effects


def has_plain_errors(spec: Spec) -> bool:
    """Tell whether any errors are the default ones of single, independent rows."""
    is_independent = spec.table.cluster is None and spec.table.frequencies is None
    return is_independent and spec.errors.se in (None, "robust")


def _labels_for_kernel(prepared: Prepared, spec: Spec) -> Indices:
    """Return the clusters of a single fit with default errors, if they are many and of one way."""
    is_single = len(spec.model.quantiles) == 1 and spec.table.frequencies is None
    if spec.table.cluster is None or spec.errors.se != "robust" or not is_single:
        return NO_LABELS
    rows = prepared.rows(TRAIN)
    assert isinstance(rows, LocalRows)
    is_plain = len(rows.labels) == 1 and rows.label_counts[0] > rows.width + 1
    return rows.labels[0] if is_plain else NO_LABELS


def _scaled_by_group(weights: Floats | None, edges: Indices | None) -> Floats | None:
    """Each group gets the scale that it would have alone, or its sums might underflow."""
    if weights is None or edges is None:
        return relative_weights(weights, "weights")
    scaled = np.ones(len(weights))
    for start, stop in pairwise(edges.tolist()):
        if (own := relative_weights(weights[start:stop], "weights")) is not None:
            scaled[start:stop] = own
    return scaled


class SmallDesign:
    """Some of its groups are `solved`. Those that are `finished` need no other method at all."""

    def __init__(
        self,
        design: Design,
        recipe: Recipe,
        spec: Spec,
        edges: Indices | None = None,
        labels: Indices = NO_LABELS,
    ) -> None:
        """A group runs from one of the `edges` to the next. Without them there is one.

        That one may have `labels` from `_labels_for_kernel`.
        """
        self._recipe, self._spec = recipe, spec
        weights = _scaled_by_group(design.weights, edges)
        rows = SmallRows.of(design.X.toarray(), design.response, weights, recipe.intercept, edges)
        self._criteria = [criterion_for(spec, quantile) for quantile in spec.model.quantiles]
        self.found = solve_groups(rows, self._criteria, spec)
        self.solved, self.errors = self.found.groups, None
        may_be_panel = rows.width >= MIN_LEVELS and any(one.levels for one in recipe.factors)
        self.finished = self.solved if len(labels) or has_plain_errors(spec) else []
        if spec.errors.se and may_be_panel and spec.model.is_quantile:
            self.finished = []
        if spec.errors.se and self.finished:
            self.errors = SmallErrors.of(self.found, self._criteria, spec, labels)
            self.finished = self.errors.groups

    @classmethod
    def of(cls, prepared: Prepared, spec: Spec) -> Self | None:
        """Fit a table's training rows as one group, if they are few and in memory."""
        design, recipe = prepared.held, prepared.recipe
        if not (design and suits(recipe, len(design.y), spec)):
            return None
        return cls(design, recipe, spec, labels=_labels_for_kernel(prepared, spec))

    def warn(self, n: int) -> None:
        """Give the warnings of a finished group of this size."""
        if self.errors and self._criteria[0].family is PINBALL:
            warn_of_thin_tails(n, self.found.rows.width, [one.quantile for one in self._criteria])

    def arrays(self) -> tuple[Floats, Floats, Indices]:
        """Return the finished groups' coefficients, their errors and their degrees of freedom."""
        rows, groups = self.found.rows, self.finished
        coefs = np.stack([one.coefs[groups] for one in self.found.solutions], axis=1)
        if self.errors is None:
            return coefs, np.full(coefs.shape, np.nan), np.ones(len(groups), np.int64)
        errors = self.errors.std_errors[:, groups].swapaxes(0, 1)
        return coefs, errors, np.diff(rows.edges)[groups] - rows.width

    def fitted_on(self, rows: Rows, group: int = 0) -> Fitted:
        """Return a solved group's fits as `solve` would have made them from its rows."""
        fits = fits_of(self.found, group, self._criteria, self._spec, math.nan)
        basis, flat = find_basis(rows), self.found.flat(group, rows.centres)
        redundant = basis.redundant[rows.has_intercept :]
        return Fitted(fits, redundant, basis.gram, rows.centres, rows.y_centre, basis, flat=flat)

    @cached_property
    def _spreads(self) -> tuple[Floats, Floats]:
        return self.found.spreads()

    @cached_property
    def _rows_at_ends(self) -> list[int]:
        """The number of each group's rows that have its least or its greatest y."""
        y, edges = self.found.rows.y, self.found.rows.edges
        starts, sizes = edges[:-1], edges[1:] - edges[:-1]
        is_at_end = y == np.minimum.reduceat(y, starts).repeat(sizes)
        is_at_end |= y == np.maximum.reduceat(y, starts).repeat(sizes)
        return list(np.add.reduceat(is_at_end, starts, dtype=np.int64).tolist())

    def outcome(self, group: int = 0) -> Outcome:
        """Return a finished group's fits, their errors, and the notes on them."""
        found, spec = self.found, self._spec
        means, deviations = self._spreads[0][group], self._spreads[1][group]
        fits, notes = fits_of(found, group, self._criteria, spec, math.nan), list[str]()
        redundant, flat = np.zeros(self._recipe.width, bool), found.flat(group, means[:-1])
        fitted = Fitted(
            fits, redundant, None, means[:-1], means.item(-1), flat=flat, sizes=deviations[:-1]
        )
        if spec.model.is_quantile:
            fitted = with_uniqueness(fitted)
            if any(map(len, flat)) or self._rows_at_ends[group] > 2:
                rows = rows_for(*found.rows.of_group(group), intercept=self._recipe.intercept)
                on_rows = fitted
                if spec.table.by is None:  # Only a lone fit's note needs a basis, to name terms.
                    on_rows = self.fitted_on(rows, group)._replace(fits=fitted.fits)
                notes += notes_on_quantiles(rows, on_rows, self._recipe, spec, None)
        return fitted, self.errors.inference(group) if self.errors else None, notes
