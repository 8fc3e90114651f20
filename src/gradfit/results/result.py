"""What a fitted model and a grouped model consist of."""

from collections import Counter
from dataclasses import astuple, dataclass, field, replace
from typing import Literal

import numpy as np

from gradfit.design.prepared import Account
from gradfit.design.terms.recipe import Recipe
from gradfit.history import Epoch, History
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.records import Calibration, Inference, packed, unpacked
from gradfit.inference.scores import Score
from gradfit.solvers.path.record import Path
from gradfit.tables.column import Conventions


@dataclass(frozen=True)
class SavedHistory:
    """One entry for each epoch. A plane is its intercept and then its coefficients."""

    loss: list[float]
    validation_loss: list[float | None]
    step: list[float | None]
    seconds: list[float]
    planes: list[list[float]]
    start: list[float]
    updates: list[list[float]]


@dataclass(frozen=True)
class SavedPenalty:
    l1_ratio: float
    positive: bool
    standardize: bool


@dataclass(frozen=True)
class SavedCoverage:
    """How the calibrated intervals did on the held-out rows."""

    level: float
    rows: int
    coverage: float
    width: float  # The mean.

    def described(self, rows: str) -> str:
        return (
            f"The {100 * self.level:g}% intervals cover {self.coverage:.1%} of {rows}, and are "
            f"{self.width:,.6g} wide on average."
        )


@dataclass(frozen=True)
class SavedPath:
    """One entry for each alpha."""

    alphas: list[float]
    losses: list[float]
    gaps: list[float | None]
    validation_losses: list[float]
    validation_errors: list[float]
    planes: bytes  # A row for each alpha: the intercept, and then the coefficients.

    @classmethod
    def of(cls, path: Path) -> SavedPath:
        curve = np.array([path.validation_losses, path.validation_errors]).tolist()
        gaps = [gap if gap < np.inf else None for gap in path.gaps.tolist()]
        planes = packed(np.column_stack([path.intercepts, path.coefs]))
        return cls(path.alphas.tolist(), path.losses.tolist(), gaps, curve[0], curve[1], planes)

    def restored(self, alpha: float, terms: list[str]) -> Path:
        alphas, losses, gaps, means, errors = np.array(astuple(self)[:-1], np.float64)
        planes = unpacked(self.planes, len(alphas))
        return Path(alphas, planes[:, 1:], planes[:, 0], losses, gaps, means, errors, alpha, terms)


@dataclass(frozen=True)
class SavedFit:
    quantile: float | None
    intercept: float
    coef: list[float]
    loss: float
    gap: float | None  # None if it is not finite.
    converged: bool
    n_iter: int
    width: float | None  # The bandwidth, or Huber's threshold.
    history: SavedHistory | None  # None for a direct fit, or if it would not fit in the file.
    # Format 1 has none of these.
    alpha: float = 0.0
    penalty: float = 0.0  # What it adds to the loss.
    path: SavedPath | None = None  # If cross-validation chose alpha.

    def restored_history(self, terms: list[str]) -> History:
        if (saved := self.history) is None:
            one = History.of_one(self.loss, np.nan, np.nan, self.intercept, np.array(self.coef))
            return replace(one, names=terms)
        numbers = np.array([saved.loss, saved.validation_loss, saved.step, saved.seconds], float)
        epochs = [
            Epoch._make([k, *values, plane[0], np.array(plane[1:])])
            for k, (values, plane) in enumerate(
                zip(numbers.T.tolist(), saved.planes, strict=True), 1
            )
        ]
        updates = np.array(saved.updates).reshape(-1, len(saved.start))
        return History(epochs, np.array(saved.start), updates, terms)


@dataclass(frozen=True)
class Record:
    """All that a model is."""

    gradfit_version: str
    target: str
    loss: Literal[
        "squared", "absolute", "huber", "custom", "pinball", "uniform", "gaussian", "sigmoid"
    ]
    solver: Literal["direct", "auto", "batch", "sgd", "minibatch"]
    terms: list[str]  # The names of the coefficients. The recipe gives the same.
    redundant: list[str]
    fits: list[SavedFit]
    scores: list[Score]
    data: Account
    recipe: Recipe
    # Format 1 has none of these.
    inference: Inference | None = None
    calibration: Calibration | None = None
    penalty: SavedPenalty | None = None
    # Format 2 has neither of these.
    unidentified: list[str] = field(default_factory=list)  # Their values serve only to predict.
    coverage: SavedCoverage | None = None

    @property
    def quantiles(self) -> list[float]:
        return [fit.quantile for fit in self.fits if fit.quantile is not None]

    @property
    def coefficients(self) -> Coefficients:
        names, skip = ["Intercept", *self.terms], not self.recipe.intercept
        estimates = np.array([[fit.intercept, *fit.coef] for fit in self.fits])
        estimates[:, 1:][:, np.isin(self.terms, self.redundant)] = np.nan
        estimates[:, np.isin(names, self.unidentified)] = np.nan
        quantiles = [fit.quantile for fit in self.fits]
        return Coefficients(
            names[skip:], quantiles, estimates[:, skip:], self.inference, frozenset(self.redundant)
        )


@dataclass(frozen=True)
class SavedGroup:
    label: list[str]  # A level of each column of `by`.
    model: Record | None
    failure: str | None  # Why there is no model.


@dataclass(frozen=True)
class GroupsRecord:
    """All that a grouped model is."""

    gradfit_version: str
    by: list[str]
    source: str
    rows_ungrouped: int  # They lack a value in a column of `by`.
    notes: list[str]  # On reading the table.
    groups: list[SavedGroup]
    # The rows that are in no model's account, by their reason. Format 1 does not count them.
    skipped: dict[str, int] = field(default_factory=dict)
    # For the columns of `by` and those of every group's model.
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def models(self) -> list[Record]:
        return [group.model for group in self.groups if group.model]

    @property
    def data(self) -> Account:
        """The totals of all the rows. Those with no group are among the dropped."""
        each = [model.data for model in self.models]
        missing, skipped = Counter[str](), Counter[str]()
        for own in each:
            missing.update(own.missing)
            skipped.update(own.skipped)
        missing[" or ".join(self.by)] += self.rows_ungrouped
        skipped.update(self.skipped)
        everywhere = set.intersection(*(set(own.left_out.items()) for own in each))
        return Account(
            self.source,
            sum(own.rows for own in each),
            sum(own.rows_held_out for own in each),
            sum(own.rows_dropped for own in each) + self.rows_ungrouped,
            dict(+missing),
            dict(pair for pair in each[0].left_out.items() if pair in everywhere),
            each[0].weights,
            self.notes,
            sum(own.rows_calibration for own in each),
            dict(skipped),
        )

    @property
    def coverage(self) -> SavedCoverage | None:
        """On the held-out rows of all the groups that have intervals."""
        if not (each := [model.coverage for model in self.models if model.coverage]):
            return None
        rows = [own.rows for own in each]
        share, width = np.average([(own.coverage, own.width) for own in each], 0, rows).tolist()
        return SavedCoverage(each[0].level, sum(rows), share, width)
