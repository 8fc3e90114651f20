"""A model for each group of rows, which predicts, scores, explains and saves itself as one."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
lazy import pandas as pd

from gradfit.api.model import Model, tidy_frame
from gradfit.api.predictor import Evaluation, Predictor, Scored, Work, interval_frame, score_frame
from gradfit.design.new_rows import NewRows
from gradfit.design.terms.recipe import Matrix
from gradfit.errors import GradfitError
from gradfit.results.prediction import interval_at, interval_names
from gradfit.results.result import GroupsRecord, Record
from gradfit.results.routing import Router
from gradfit.runtime.arrays import Floats
from gradfit.runtime.files import refuse_overwriting
from gradfit.tables.column import label
from gradfit.tables.files.grid import as_text
from gradfit.tables.table import Table
from gradfit.text import counted, distinct_from, group_named, listed, shown
lazy from gradfit.display.groups import summarise_groups
lazy from gradfit.display.regression import Style
lazy from gradfit.display.report import write_sections
lazy from gradfit.display.summary import RegressionSummary
lazy from gradfit.results.file_format.storage import write_record


class GroupedModel(Predictor, Mapping[Any, Model]):
    """What `gradfit.fit` returns with `by`: a read-only mapping from each group to its `Model`.

    A label is text, or a number if all of its column's are. With several columns it is a tuple.
    Predictions and scores send each row to the model of its group.

    Attributes
    ----------
    by : list of str
        The columns that mark the groups.
    failed : mapping
        From each group that could not be fitted to the reason.
    target, quantiles, converged_, data
        As in a `Model`. The last two are for all the groups.

    Examples
    --------
    >>> import gradfit
    >>> homes = gradfit.datasets.homes()
    >>> models = gradfit.fit(homes, "price ~ area", by="district")
    >>> list(models), models["North"].terms
    (['Centre', 'Harbour', 'North', 'West'], ['area'])
    >>> models.predict(homes).shape
    (5000,)
    """

    def __init__(
        self,
        record: GroupsRecord,
        fresh: Mapping[int, Model] | None = None,
        inputs: Sequence[Path] = (),
    ) -> None:
        self._record, self._inputs, self._router = record, inputs, Router(record)
        self._recipe, self._example = self._router.recipe, record.models[0]
        self.by, self.target, self.quantiles = (
            record.by,
            self._example.target,
            self._example.quantiles,
        )
        groups = list(enumerate(record.groups))
        self._columns = list(map(_typed, zip(*(group.label for _, group in groups), strict=True)))
        self._labels = [own if len(own) > 1 else own[0] for own in zip(*self._columns, strict=True)]
        self._places = {own: k for k, own in enumerate(self._labels)}
        self._models = fresh or {k: Model(group.model) for k, group in groups if group.model}
        self.failed: Mapping[Any, str] = MappingProxyType(
            {self._labels[k]: group.failure for k, group in groups if group.failure is not None}
        )
        self.converged_ = all(model.converged_ for model in self._models.values())
        self.data = record.data

    def __getitem__(self, group: Any) -> Model:
        if (k := self._places.get(group)) is None:
            k = self._router.place_of(
                tuple(map(_spelt, group if isinstance(group, tuple) else [group]))
            )
        if k is None:
            raise KeyError(f"There is no group {shown(group)}. The groups are {listed(self)}.")
        if k not in self._models:
            own = self._record.groups[k]
            raise KeyError(f"{group_named(self.by, own.label)} could not be fitted: {own.failure}")
        return self._models[k]

    def __iter__(self) -> Iterator[Any]:
        return (self._labels[k] for k in self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (name.endswith("_") or hasattr(Model, name)):
            raise AttributeError(
                f"Each group has its own {name}. Use models[{next(iter(self))!r}].{name}, or "
                "tidy() for the coefficients of all."
            )
        raise AttributeError(f"'GroupedModel' object has no attribute {name!r}")

    def __repr__(self) -> str:
        levels = f" at quantile {', '.join(map(str, self.quantiles))}" if self.quantiles else ""
        size = counted(len(self), "group") + f", {len(self.failed):,} failed" * bool(self.failed)
        return f"<GroupedModel of {self.target!r} by {listed(self.by)}{levels}: {size}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupedModel, (self._record,)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def scores(self) -> pd.DataFrame:
        """Each group's train and test scores, for a fit with a holdout."""
        each = {k: model._record.scores for k, model in self._models.items()}
        frame = score_frame([score for scores in each.values() for score in scores])
        return self._labelled(frame, {k: len(scores) for k, scores in each.items()})

    def summary(
        self,
        level: float = 0.95,
        *,
        detail: bool = False,
        terms: Any = None,
        digits: int | None = None,
    ) -> RegressionSummary:
        """Up to twelve groups side by side, or for more the spread of each coefficient.

        `detail` gives each fit a full table. The other options and the exports are a `Model`'s.
        """
        return summarise_groups(self._record, Style(level, detail, terms, digits), self._inputs)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The columns of `by`, and then those of `Model.tidy`, for each group that was fitted."""
        records = {k: model._record for k, model in self._models.items()}
        sizes = {
            k: len(own.fits) * (len(own.terms) + own.recipe.intercept) for k, own in records.items()
        }
        return self._labelled(tidy_frame(list(records.values()), level), sizes)

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        by_group: bool = False,
        weights: Any = None,
        unseen: str = "error",
        **reading: Any,
    ) -> pd.DataFrame:
        """The scores of `Model.evaluate` on all the rows together, or `by_group`."""
        found = self._evaluated(data, y, weights, unseen, reading, by_group=by_group)
        frame = score_frame([score for own in found for score in own.scores])
        return self._for_groups(frame, found)

    def evaluate_interval(
        self,
        data: Any,
        level: float | None = None,
        *,
        by_group: bool = False,
        y: Any = None,
        unseen: str = "error",
        **reading: Any,
    ) -> pd.DataFrame:
        """The scores of `Model.evaluate_interval` on all the rows together, or `by_group`."""
        found = self._evaluated(data, y, None, unseen, reading, self._level(level), by_group)
        return self._for_groups(interval_frame(found), found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the groups' models as one JSON file, which `gradfit.load` reads."""
        refuse_overwriting(path, self._inputs)
        write_record(self._record, path)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the summary as one self-contained HTML page. Each group's own report has plots."""
        refuse_overwriting(path, self._inputs)
        write_sections(self.summary().sections, path)

    def _values(self, rows: NewRows, unseen: str, work: Work) -> Callable[[Table], Floats]:
        return partial(self._router.values, unseen == "error", work)

    def _scored(self, rows: NewRows, unseen: str, work: Scored) -> list[tuple[int, Any]]:
        return rows.scored_by(partial(self._router.scored, unseen == "error", work))

    def _intervals(self, level: float | None, kind: str, unseen: str) -> Work:
        work: Work = partial(interval_at, level=level, kind=kind)
        self._router.able(work)
        return work if unseen == "error" else partial(_if_able, work, kind)

    def _for_groups(self, frame: pd.DataFrame, found: list[Evaluation]) -> pd.DataFrame:
        sizes = {own.group: len(frame) // len(found) for own in found if own.group is not None}
        return self._labelled(frame, sizes) if sizes else frame

    def _labelled(self, frame: pd.DataFrame, sizes: dict[int, int]) -> pd.DataFrame:
        """With the labels in front, given the rows that each group has in it."""
        places = np.repeat(list(sizes), list(sizes.values())).tolist()
        names = distinct_from(self.by, list(frame))
        for j, (name, column) in enumerate(zip(names, self._columns, strict=True)):
            frame.insert(j, name, [column[k] for k in places])
        return frame


def _if_able(work: Work, kind: str, record: Record, X: Matrix, n: int) -> Floats:
    """A small group may lack the rows that an interval needs."""
    try:
        return work(record, X, n)
    except GradfitError:
        return np.full((n, len(interval_names(record, kind))), np.nan)


def _typed(levels: Sequence[str]) -> list[Any]:
    """One column's labels: as numbers if each is written just as a number would be."""
    try:
        numbers = list(map(float, levels))
    except ValueError:
        return list(levels)
    if not np.isfinite(numbers).all() or [label("number", x) for x in numbers] != list(levels):
        return list(levels)
    return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers


def _spelt(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return label("flag", float(value))
    return as_text(value)
