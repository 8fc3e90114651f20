"""The frozen record of a fit, which is all that predictions, summaries and plots read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from gradfit.design.account import Account
from gradfit.design.matrix import Design, Selection
from gradfit.design.terms.inverse import Inverse
from gradfit.design.terms.recipe import Recipe
from gradfit.design.training_rows import RowChoices
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.records import Calibration, Inference
from gradfit.inference.scores import Score
from gradfit.losses.function import LossFunction
from gradfit.results.column_sizes import ColumnSizes
from gradfit.results.coverage import Coverage
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.fit import Fit
from gradfit.tables.block_store import Blocks

type SolverName = Literal["direct", "auto", "batch", "sgd", "minibatch"]


@dataclass(frozen=True)
class PenaltySettings:
    l1_ratio: float
    positive: bool
    standardize: bool


@dataclass(frozen=True, eq=False)
class Spread:
    """How the training rows of a model with curves lie along its terms."""

    shares: Floats  # Each coefficient of a curve has this share of the rows' weight.
    deviations: Floats  # Each fit has the standard deviation of each term that is no curve.


@dataclass(frozen=True)
class Retransformation:
    """What undoing a transform of the target needs to know of the training rows."""

    residuals: tuple[float, ...] = ()  # For a mean, these few points stand for the residuals.
    weights: tuple[float, ...] = ()  # Each point has one, and they add up to one.
    is_ambiguous: bool = False  # If this is true, the transform lost the sign of some value.


@dataclass(frozen=True)
class Training:
    """What a model knows only in the process that fitted it. No file or pickle holds any of it."""

    inputs: tuple[Path, ...] = ()  # No output may overwrite these files.
    samples: dict[str, Design] = field(default_factory=dict)  # Each role has a few rows, with no X.
    criterion: LossFunction | None = None  # The first fit's loss keeps the user's code here.
    penalty_weights: Floats | None = None
    rows: Blocks[Selection] | None = None  # These are all the fitted rows, and are not a copy.

    def __reduce__(self) -> tuple[type[Training], tuple[()]]:
        return Training, ()


@dataclass(frozen=True, eq=False)
class Result:
    version: str  # This release of gradfit made the fit.
    target: str
    loss: str
    solver: SolverName
    terms: list[str]  # These name the coefficients, as the recipe does.
    redundant: list[str]  # These terms were left at zero, as combinations of others.
    unidentified: list[str]  # The values of these terms serve only to predict.
    fits: list[Fit]
    scores: list[Score]
    data: Account
    recipe: Recipe
    inference: Inference | None
    calibration: Calibration | None
    coverage: Coverage | None
    penalty: PenaltySettings | None
    training: Training = field(default_factory=Training)
    retransformation: Retransformation = field(default_factory=Retransformation)
    inverse: Inverse | None = None  # Only `on_original_scale` sets this, and no file holds it.
    spread: Spread | None = None
    row_choices: RowChoices | None = None  # A model file before format 6 has none.
    # Saving adds the sparse gradient of each input's average effects, if those need the rows.
    averages: Mapping[str, tuple[Indices, Floats]] = frozendict()
    column_sizes: ColumnSizes | None = None
    labels: Mapping[str, str] = frozendict()  # The training file described these columns.

    @property
    def results(self) -> dict[int, Result]:
        """Code that also serves a `GroupedResult` sees this as one group."""
        return {0: self}

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.training.inputs

    @property
    def fitted_target(self) -> str:
        """The target on the scale of the coefficients."""
        return f"{self.recipe.scale.name}({self.target})" if self.recipe.scale else self.target

    @property
    def quantiles(self) -> list[float]:
        return quantiles_of(self.fits)

    @property
    def predicted_fits(self) -> list[Fit]:
        """The fit behind each column of predictions. A decreasing inverse turns τ into 1 − τ."""
        if not (self.inverse and self.inverse.is_decreasing):
            return self.fits
        return [
            replace(fit, quantile=fit.quantile and round(1 - fit.quantile, 15))
            for fit in reversed(self.fits)
        ]

    @property
    def coefficients(self) -> Coefficients:
        names, skip = ["Intercept", *self.terms], not self.recipe.intercept
        estimates = np.array([fit.full_coef(True) for fit in self.fits])
        if self.redundant or self.unidentified:
            estimates[:, 1:][:, np.isin(self.terms, self.redundant)] = np.nan
            estimates[:, np.isin(names, self.unidentified)] = np.nan
        quantiles = [fit.quantile for fit in self.fits]
        return Coefficients(
            names[skip:],
            quantiles,
            estimates[:, skip:],
            self.inference,
            frozenset(self.redundant),
            frozenset(effect.text for effect in self.recipe.effects),
        )

    def labelled(self, labels: Mapping[str, str], by: Sequence[str] = ()) -> Result:
        """Keep the labels of those of a file's columns that a table of this result may name."""
        clusters = self.inference.cluster_names if self.inference else ()
        used = {*self.recipe.variables, *clusters, *by, self.data.weights, self.data.frequencies}
        kept = {name: text for name, text in labels.items() if name in used}
        return replace(self, labels=kept) if kept else self

    def sample(self, role: str) -> Design | None:
        """Return a few of the training or the held-out rows, which a loaded model does not have."""
        if (sample := self.training.samples.get(role)) is None:
            return None
        X, _ = self.recipe.design(sample.columns, len(sample.y), sample.place)
        return replace(sample, X=X)


def quantiles_of(fits: list[Fit]) -> list[float]:
    return [fit.quantile for fit in fits if fit.quantile is not None]
