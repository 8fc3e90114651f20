"""The record of a fit, epoch by epoch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from gradfit.runtime.arrays import Floats


class Epoch(NamedTuple):
    """The state at the end of one epoch, in the user's units. A callback is given this."""

    epoch: int
    loss: float
    validation_loss: float  # It is NaN without validation rows.
    step: float
    seconds: float
    intercept: float
    coef: Floats


class Checkpoints(NamedTuple):
    """Some moments of a descent, which may lie within an epoch."""

    epoch: Floats  # The descent had read the rows this many times.
    loss: Floats
    planes: Floats  # Each moment has a row, with the intercept and then the coefficients.


@dataclass(repr=False)
class History(Sequence[Epoch]):
    """A sequence with one `Epoch` for each epoch. A direct solve has one in all.

    Attributes
    ----------
    loss, validation_loss, step, seconds, intercept : arrays with a value for each epoch
    coef : array of shape (epochs, p)
    start : array of shape (p + 1,)
        The intercept and the coefficients before the first epoch.
    start_loss : float
        The loss there. Without `trace` it is NaN where it would have cost a pass over the columns.
    first_epoch : arrays `epoch`, `loss` and `planes`, or None
        With `trace`, the state at widening intervals within the first epoch.
    updates : array of shape (record_updates, p + 1)
        The intercept and the coefficients after each of the first single updates.

    Examples
    --------
    >>> import gradfit
    >>> model = gradfit.LinearRegression(learning_rate=0.25, max_iter=3, tol=0)
    >>> model.fit([[-1], [1]], [0, 4]).history_.loss
    array([2.   , 0.5  , 0.125])
    """

    epochs: list[Epoch]
    start: Floats
    updates: Floats
    names: Sequence[str] | None = None
    start_loss: float = math.nan
    first_epoch: Checkpoints | None = None

    @classmethod
    def of_one(
        cls, loss: float, validation_loss: float, seconds: float, intercept: float, coef: Floats
    ) -> History:
        """Make the record of a direct fit."""
        epoch = Epoch(1, loss, validation_loss, math.nan, seconds, intercept, coef)
        return cls([epoch], np.zeros(len(coef) + 1), np.zeros((0, len(coef) + 1)))

    @classmethod
    def unrecorded(cls, loss: float, intercept: float, coef: Floats, names: list[str]) -> History:
        """Make the history of a fit whose course was not kept. It has the end, and no time."""
        history = cls.of_one(loss, math.nan, math.nan, intercept, coef)
        history.names = names
        return history

    def __len__(self) -> int:
        return len(self.epochs)

    def __getitem__(self, index: int) -> Epoch:  # type: ignore[override]
        return self.epochs[index]

    def __getattr__(self, name: str) -> Floats:
        if name not in Epoch._fields:
            raise AttributeError(name)
        return np.array([getattr(epoch, name) for epoch in self.epochs])

    def __repr__(self) -> str:
        return f"<History of {len(self)} epochs, ending at a loss of {self.epochs[-1].loss:.6g}>"

    @property
    def terms(self) -> list[str]:
        """The names of the intercept and the coefficients."""
        names = [f"x{j}" for j in range(len(self.start) - 1)] if self.names is None else self.names
        return ["Intercept", *names]

    @property
    def planes(self) -> Floats:
        """The intercept and the coefficients, in a row for each epoch."""
        return np.column_stack([self.intercept, self.coef])

    @property
    def curve(self) -> Checkpoints:
        """The arrays `epoch`, `loss` and `planes`: at epoch 0, in `first_epoch`, and after each."""
        start = Checkpoints(np.zeros(1), np.array([self.start_loss]), self.start[None])
        ends = Checkpoints(self.epoch, self.loss, self.planes)
        parts = filter(None, [start, self.first_epoch, ends])
        return Checkpoints._make(map(np.concatenate, zip(*parts, strict=True)))

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each epoch, and a column `coef[term]` for each term."""
        columns = {name: getattr(self, name) for name in Epoch._fields[:5]}
        if np.isnan(columns["validation_loss"]).all():
            del columns["validation_loss"]
        coefs = pd.DataFrame(self.planes, columns=[f"coef[{term}]" for term in self.terms])
        return pd.concat([pd.DataFrame(columns), coefs], axis=1)
