"""A model for each group of rows, as one mapping."""

import os
from collections.abc import Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Never

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from gradfit.api.base_model import BaseModel, Groups
from gradfit.api.model import Model
from gradfit.options import PredictionOptions
from gradfit.results.grouped_result import GroupedResult
from gradfit.tables.cells.objects import as_text
from gradfit.tables.column import label
from gradfit.text import counted, distinct_from, listed, shown
lazy import gradfit.plots.groups as plots
lazy from gradfit.display.report import write_report
lazy from gradfit.plots.axes import Panels


class GroupedModel(BaseModel[GroupedResult], Mapping[Hashable, Model]):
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

    def __init__(self, result: GroupedResult) -> None:
        super().__init__(result)
        self.by = result.by
        self._keys = [key if len(key) > 1 else key[0] for key in result.typed_labels]
        self._groups: dict[Hashable, int] = {key: k for k, key in enumerate(self._keys)}
        self._models: dict[int, Model] = {}  # Each is made when it is first asked for.
        self.failed = MappingProxyType({self._keys[k]: why for k, why in result.failures.items()})

    def __getitem__(self, group: Hashable) -> Model:
        result, router = self.result, self.predictor.router
        if (k := self._groups.get(group)) is None and router:
            levels = group if isinstance(group, tuple) else [group]
            k = router.group_of(tuple(map(_as_level, levels)))
        if k is None:
            raise KeyError(f"There is no group {shown(group)}. The groups are {listed(self)}.")
        if k in result.failures:
            raise KeyError(f"{result.name_of(k)} could not be fitted: {result.failures[k]}")
        if k not in self._models:
            self._models[k] = Model(result.results[k])
        return self._models[k]

    def __iter__(self) -> Iterator[Hashable]:
        return (self._keys[k] for k in self.result.results)

    def __len__(self) -> int:
        return len(self.result.results)

    def __getattr__(self, name: str) -> Never:
        if not name.startswith("_") and (name.endswith("_") or hasattr(Model, name)):
            raise AttributeError(
                f"Each group has its own {name}. Use models[{next(iter(self))!r}].{name}, or "
                "tidy() for the coefficients of all."
            )
        raise AttributeError(f"'GroupedModel' object has no attribute {name!r}")

    def __repr__(self) -> str:
        size = counted(len(self), "group") + f", {len(self.failed):,} failed" * bool(self.failed)
        about = f"{self.target!r} by {listed(self.by)}{self._at_quantiles()}"
        return f"<GroupedModel of {about}: {size}>"

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        by_group: bool = False,
        weights: Any = None,
        frequencies: Any = None,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.DataFrame:
        """The scores of `Model.evaluate` on all the rows together, or `by_group`."""
        beside = {"target": y, "weights": weights, "frequencies": frequencies}
        return self._scores_on(data, beside, unseen, reading, original_scale, by_group)

    def evaluate_interval(
        self,
        data: Any,
        level: float | None = None,
        *,
        by_group: bool = False,
        y: Any = None,
        frequencies: Any = None,
        unseen: str | None = None,
        original_scale: bool = PredictionOptions.original_scale,
        **reading: Any,
    ) -> pd.DataFrame:
        """The scores of `Model.evaluate_interval` on all the rows together, or `by_group`."""
        beside = {"target": y, "frequencies": frequencies}
        return self._coverage_on(data, beside, level, unseen, reading, original_scale, by_group)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. Of a loaded model it plots only the coefficients."""
        write_report(self.result, path)

    def plot_coefficients(
        self, terms: Any = None, level: float = 0.95, ax: Panels = None
    ) -> NDArray[np.object_]:
        """Each group's coefficients with their intervals, in a panel for each term.

        By default it shows the first twelve terms. More than 30 groups are shown as a histogram.
        """
        return plots.plot_group_coefficients(self.result, terms, level, ax)

    def plot_fit(self, column: str | None = None, ax: Panels = None) -> NDArray[np.object_]:
        """The fits of the twelve largest groups along one column, in panels on the same scales."""
        return plots.plot_group_fits(self.result, column, ax)

    def plot_predictions(self, ax: Axes | None = None) -> Axes:
        """Predicted against actual, for a sample of the training rows of all the groups."""
        return plots.plot_group_predictions(self.result, ax)

    def plot_over_time(self, time: str | None = None, ax: Axes | None = None) -> Axes:
        """As `Model.plot_over_time`, for a sample of the rows of all the groups together."""
        return plots.plot_groups_over_time(self.result, time, ax)

    def _labelled(self, frame: pd.DataFrame, groups: Groups) -> pd.DataFrame:
        if isinstance(groups, np.ndarray) or None not in groups:
            for j, name in enumerate(distinct_from(self.by, list(frame))):
                levels = pd.Series([label[j] for label in self.result.typed_labels])
                frame.insert(j, name, levels.take(np.asarray(groups, int)).set_axis(frame.index))
        return frame


def _as_level(value: object) -> str:
    return label("flag", float(value)) if isinstance(value, bool | np.bool_) else as_text(value)
