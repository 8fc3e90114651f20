"""Draw the training rows that the terms are chosen on.

A row's lot follows from its place in the table, so the sample does not depend on the blocks.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.design.account import TRAIN
from gradfit.design.matrix import detached, joined_rows
from gradfit.design.roles import Usable
from gradfit.design.survey import Survey
from gradfit.design.terms.sources import Columns, Source
from gradfit.runtime.arrays import Floats
from gradfit.tables.column import Column

# The sample has about so many rows and values at most. More would show finer detail, more slowly.
ROWS, VALUES = 24_000, 1_000_000
# Multiples of this spread evenly over the unit interval, whatever period the rows have.
GOLDEN = (math.sqrt(5) - 1) / 2


class TrainingSample(NamedTuple):
    columns: Columns
    y: Floats
    weights: Floats
    least: float  # This is the least y of all the training rows, sampled or not.
    greatest: float
    is_transformed: bool = False  # If this is true, the user has chosen the scale of y.

    @property
    def indicators(self) -> list[Floats]:
        """Each different pattern of filled values."""
        filled = (column.filled for column in self.columns.values())
        patterns = {rows.tobytes(): rows for rows in filled if rows is not None and rows.any()}
        return [rows.astype(np.float64) for rows in patterns.values()]


def training_sample(survey: Survey, seed: int) -> TrainingSample:
    """Leave out any row with an infinity, which the fit will name."""
    target = survey.planned.plan.target
    if target and target.learns:  # In blocks it learns at a later step, so a few rows stand in.
        target = target.learn(survey.census.examples or {}).source
    rows = min(ROWS, VALUES / max(len(survey.planned.uses), 1))
    share, offset = rows / survey.census.counts.used[TRAIN], np.random.default_rng(seed).random()
    pieces = [one for one in survey.usable.map(partial(_piece, target, share, offset)) if one]
    return TrainingSample(
        joined_rows([piece.columns for piece in pieces]),
        np.concatenate([piece.y for piece in pieces]),
        np.concatenate([piece.weights for piece in pieces]),
        min(piece.least for piece in pieces),
        max(piece.greatest for piece in pieces),
        target is not None and not target.is_column,
    )


def _piece(
    target: Source | None, share: float, offset: float, usable: Usable
) -> TrainingSample | None:
    training, places = usable.in_role(TRAIN), usable.rows[TRAIN]
    if not training.n:
        return None
    y = target.value(training.columns) if target else training.extras["target"]
    values = y.values if isinstance(y, Column) else np.full(training.n, np.nan)
    places = usable.assigned.start + (np.arange(training.n) if places is None else places)
    rows = np.flatnonzero((offset + GOLDEN * places) % 1 < share)
    is_finite = np.isfinite(values[rows])
    for column in training.columns.values():
        is_finite &= ~np.isinf(column.values[rows])
    kept = training.at(rows := rows[is_finite])
    weights = kept.extras["weights"].values if "weights" in kept.extras else np.ones(kept.n)
    ends = float(values.min()), float(values.max())
    return TrainingSample(detached(kept.columns), values[rows], weights, *ends)
