"""The model file: readable JSON, with a format number. `docs/model-files.md` describes it.

A change to these records, or to those that they hold, needs a new format number and a migration.
"""

import os
from collections import Counter
from dataclasses import astuple, dataclass, field, replace
from typing import Literal

import numpy as np
lazy import msgspec

from gradfit.errors import DataError, GradfitError
from gradfit.files import expanded, replacing
from gradfit.history import Epoch, History
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.records import Calibration, Inference, packed, unpacked
from gradfit.paths import Path
from gradfit.scores import Score
from gradfit.tables.column import Conventions
from gradfit.tables.prepared import Account
from gradfit.tables.recipe import MAX_LEVELS, MAX_WIDTH, Recipe

KIND, FORMAT = "gradfit model", 3
GROUPS_KIND, GROUPS_FORMAT = "gradfit grouped model", 2
MAX_FILE_BYTES = 256 << 20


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

    kind: str
    format: int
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
class _Stamp:
    kind: str = ""
    format: int = 0


@dataclass(frozen=True)
class SavedGroup:
    label: list[str]  # A level of each column of `by`.
    model: Record | None
    failure: str | None  # Why there is no model.


@dataclass(frozen=True)
class GroupsRecord:
    """All that a grouped model is."""

    kind: str
    format: int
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


def _upgraded(record: Record) -> Record:
    """In the present format, with what an earlier one left unsaid."""
    rows = record.calibration.rows if record.calibration else 0
    return replace(record, format=FORMAT, data=replace(record.data, rows_calibration=rows))


def _without_histories(record: Record) -> Record:
    return replace(record, fits=[replace(fit, history=None, path=None) for fit in record.fits])


def _without_covariances(record: Record) -> Record:
    if record.inference is None:
        return record
    fits = [replace(fit, root=None) for fit in record.inference.fits]
    return replace(record, inference=replace(record.inference, fits=fits))


def write_record(record: Record | GroupsRecord, path: str | os.PathLike[str]) -> None:
    def encoded() -> bytes:
        return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"

    content = encoded()
    for lighter in _without_histories, _without_covariances:
        if len(content) <= MAX_FILE_BYTES:
            break
        if isinstance(record, Record):
            record = lighter(record)
        else:
            groups = [replace(own, model=own.model and lighter(own.model)) for own in record.groups]
            record = replace(record, groups=groups)
        content = encoded()
    if len(content) > MAX_FILE_BYTES:
        raise GradfitError(
            f"The model would take {len(content) >> 20} MB, and the limit is "
            f"{MAX_FILE_BYTES >> 20}. Fit fewer quantiles{' or groups' * (record.kind != KIND)}."
        )
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_record(path: str | os.PathLike[str]) -> Record | GroupsRecord:
    try:
        file = expanded(path)
        if file.stat().st_size > MAX_FILE_BYTES:
            raise DataError(
                f"{path} is larger than {MAX_FILE_BYTES >> 20} MB, the limit for a model file."
            )
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise DataError(
            f"The model file {path} cannot be read: {error.strerror or error}."
        ) from None
    try:
        stamp = msgspec.json.decode(content, type=_Stamp)
        if stamp.kind not in (KIND, GROUPS_KIND) or stamp.format < 1:
            raise ValueError(f"its kind is not {KIND!r}, or it has no format number")
        newest = FORMAT if stamp.kind == KIND else GROUPS_FORMAT
        if stamp.format <= newest and stamp.kind == KIND:
            record = msgspec.json.decode(content, type=Record)
            _check(record)
            return _upgraded(record)
        if stamp.format <= newest:
            groups = msgspec.json.decode(content, type=GroupsRecord)
            _check_groups(groups)
            each = [replace(own, model=own.model and _upgraded(own.model)) for own in groups.groups]
            return replace(groups, format=GROUPS_FORMAT, groups=each)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged or is not a gradfit model file: {error}") from None
    raise DataError(
        f"{path} is in format {stamp.format}, from a newer gradfit. This one reads up to format "
        f"{newest}: upgrade it."
    )


def _check_groups(record: GroupsRecord) -> None:
    if not (models := record.models) or not 0 < len(record.by) == len(set(record.by)):
        raise ValueError("no model, or no distinct columns for the groups - at `$.by`")
    first, seen = models[0], set[tuple[str, ...]]()
    for k, group in enumerate(record.groups):
        at, model = f"`$.groups[{k}]", group.model
        if len(group.label) != len(record.by) or tuple(group.label) in seen:
            raise ValueError(f"a label that is repeated, or of the wrong length - at {at}.label`")
        seen.add(tuple(group.label))
        if (model is None) == (group.failure is None):
            raise ValueError(f"not just one of a model and a failure - at {at}`")
        if model is None:
            continue
        if model.kind != KIND or not 1 <= model.format <= FORMAT:
            raise ValueError(f"an unknown kind or format - at {at}.model`")
        if (model.target, model.quantiles) != (first.target, first.quantiles):
            raise ValueError(f"another target or other quantiles - at {at}.model`")
        try:
            _check(model)
        except ValueError as error:
            raise ValueError(str(error).replace("`$", f"{at}.model")) from None


def _check(record: Record) -> None:
    """Raise unless the parts of a record agree with one another."""
    recipe = record.recipe
    for k, factor in enumerate([*recipe.factors, *filter(None, [recipe.target])]):
        if set(factor.columns) - recipe.variables.keys() or factor.count(False) > MAX_LEVELS:
            raise ValueError(f"an unknown column, or too many levels - at `$.recipe.factors[{k}]`")
        if factor.is_flag and len(factor.levels or ()) != 2:
            raise ValueError(f"a flag without its two levels - at `$.recipe.factors[{k}]`")
        if factor.parts is not None and (factor.origin is not None or factor.levels is not None):
            raise ValueError(f"parts beside levels or a date - at `$.recipe.factors[{k}]`")
        if (
            factor.is_column
            and factor.levels is None
            and (recipe.variables[factor.text].kind == "date") != (factor.origin is not None)
        ):
            raise ValueError(f"a date without its origin - at `$.recipe.factors[{k}]`")
    for k, term in enumerate(recipe.terms):
        if not term or not all(0 <= use.factor < len(recipe.factors) for use in term):
            raise ValueError(f"an unknown factor - at `$.recipe.terms[{k}]`")
        reduced = (recipe.factors[use.factor] for use in term if use.reduced)
        if not all(own.levels or own.parts for own in reduced):
            raise ValueError(f"a factor with no column to leave out - at `$.recipe.terms[{k}]`")
    if (
        len(recipe.terms) > MAX_WIDTH
        or recipe.width > MAX_WIDTH
        or recipe.width != len(record.terms)
    ):
        raise ValueError("the terms are not those of the recipe - at `$.terms`")
    if len(record.fits) != max(len(record.quantiles), 1):
        raise ValueError("no fits, or several that are not quantiles - at `$.fits`")
    if record.inference:
        record.inference.check(len(record.fits), len(record.terms) + recipe.intercept)
    if record.coverage and record.coverage.rows < 1:
        raise ValueError("a coverage of no rows - at `$.coverage`")
    if record.calibration:
        record.calibration.check(len(record.fits))
    for k, fit in enumerate(record.fits):
        if len(fit.coef) != len(record.terms) or (
            fit.quantile is not None and not 0 < fit.quantile < 1
        ):
            raise ValueError(
                f"a wrong number of coefficients, or a wrong quantile - at `$.fits[{k}]`"
            )
        if fit.path and (
            {len(values) for values in astuple(fit.path)[:-1]}
            != {len(fit.path.planes) / (8 * len(fit.coef) + 8)}
            or not fit.path.alphas
        ):
            raise ValueError(f"lists of different lengths - at `$.fits[{k}].path`")
        if (history := fit.history) is None:
            continue
        epochs = {
            len(values)
            for values in (
                history.loss,
                history.validation_loss,
                history.step,
                history.seconds,
                history.planes,
            )
        }
        sizes = {len(plane) for plane in (history.start, *history.planes, *history.updates)}
        if len(epochs) > 1 or not history.loss or sizes != {len(fit.coef) + 1}:
            raise ValueError(f"lists of different lengths - at `$.fits[{k}].history`")
