"""The model file: readable JSON, with a format number. `docs/model-files.md` describes it.

A change to these records, or to those that they hold, needs a new format number and a migration.
"""

import os
from dataclasses import dataclass, replace
from typing import Literal

from gradfit.errors import DataError, GradfitError
from gradfit.files import expanded, replacing
from gradfit.scores import Score
from gradfit.tables.prepare import Account
from gradfit.tables.recipe import MAX_LEVELS, MAX_WIDTH, Recipe

KIND, FORMAT = "gradfit model", 1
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


@dataclass(frozen=True)
class _Stamp:
    kind: str = ""
    format: int = 0


def write_record(record: Record, path: str | os.PathLike[str]) -> None:
    import msgspec

    def encoded(record: Record) -> bytes:
        return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"

    if len(content := encoded(record)) > MAX_FILE_BYTES:
        content = encoded(replace(record, fits=[replace(fit, history=None) for fit in record.fits]))
    if len(content) > MAX_FILE_BYTES:
        raise GradfitError(
            f"The model would take {len(content) >> 20} MB, and the limit is "
            f"{MAX_FILE_BYTES >> 20}. Fit fewer quantiles."
        )
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_record(path: str | os.PathLike[str]) -> Record:
    import msgspec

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
        if stamp.kind != KIND or stamp.format < 1:
            raise ValueError(f"its kind is not {KIND!r}, or it has no format number")
        if stamp.format <= FORMAT:
            record = msgspec.json.decode(content, type=Record)
            _check(record)
            return record
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged or is not a gradfit model file: {error}") from None
    raise DataError(
        f"{path} is in format {stamp.format}, from a newer gradfit. This one reads up to format "
        f"{FORMAT}: upgrade it."
    )


def _check(record: Record) -> None:
    """Raise unless the parts of a record agree with one another."""
    recipe = record.recipe
    for k, factor in enumerate([*recipe.factors, *filter(None, [recipe.target])]):
        if set(factor.columns) - recipe.variables.keys() or factor.count(False) > MAX_LEVELS:
            raise ValueError(f"an unknown column, or too many levels - at `$.recipe.factors[{k}]`")
        if (
            factor.is_column
            and factor.levels is None
            and (recipe.variables[factor.text].kind == "date") != (factor.origin is not None)
        ):
            raise ValueError(f"a date without its origin - at `$.recipe.factors[{k}]`")
    for k, term in enumerate(recipe.terms):
        if not term or not all(0 <= use.factor < len(recipe.factors) for use in term):
            raise ValueError(f"an unknown factor - at `$.recipe.terms[{k}]`")
    if (
        len(recipe.terms) > MAX_WIDTH
        or recipe.width > MAX_WIDTH
        or recipe.width != len(record.terms)
    ):
        raise ValueError("the terms are not those of the recipe - at `$.terms`")
    if not record.fits:
        raise ValueError("no fits - at `$.fits`")
    for k, fit in enumerate(record.fits):
        if len(fit.coef) != len(record.terms) or (
            fit.quantile is not None and not 0 < fit.quantile < 1
        ):
            raise ValueError(
                f"a wrong number of coefficients, or a wrong quantile - at `$.fits[{k}]`"
            )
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
