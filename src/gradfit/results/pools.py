"""Groups that have the same terms, as arrays. Tables and predictions take all of them at once."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.design.grouping import rows_by_code
from gradfit.inference.coefficients import COLUMNS, regression_table
from gradfit.results.result import Result
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.arrays import Floats, Indices

type Entry = Result | Callable[[], Result]
# This makes a group's result without its table, so it has no rows and no retransformation. It is
# told whether the recipe must be the group's own, as it must be to predict.
type Outliner = Callable[[bool], Result]


class Pool(NamedTuple):
    """Every fit is converged and identified, and any interval is its estimate ± t × its error."""

    first: Result  # This is the first group's result, whose recipe makes the design of them all.
    groups: Indices
    estimates: Floats  # These are groups × fits × coefficients, with any intercept first.
    errors: Floats
    df: Indices

    @property
    def names(self) -> list[str]:
        return ["Intercept"] * self.first.recipe.intercept + self.first.terms

    def predictions(self, X: CodedMatrix, places: Indices) -> Floats:
        """Return a column for each fit. Each row has its group's place in the pool."""
        ones, values = int(self.first.recipe.intercept), np.empty((len(X), self.estimates.shape[1]))
        for place, rows in rows_by_code(places):  # One product for all would round differently.
            values[rows] = X[rows] @ self.estimates[place, :, ones:].copy().T
        return values + (self.estimates[places, :, 0] if ones else 0.0)


class DeferredResults(Mapping[int, Result]):
    """The results of all the groups. That of a group in a pool is made when it is asked for."""

    def __init__(
        self,
        entries: dict[int, Entry],
        pools: list[Pool],
        outliners: Mapping[int, Outliner] = frozendict(),
    ) -> None:
        self._entries, self.pools, self._outliners = entries, pools, outliners

    @cached_property
    def outlines(self) -> DeferredResults:
        """The same groups, with an outline in place of each result that is still to be made."""
        return DeferredResults(dict(self._outlined(self._outliners, predicts=False)), self.pools)

    def without_rows(self, needs_rows: Callable[[Result], bool]) -> dict[int, Result]:
        """Return results that can predict. A pool that `needs_rows` gets them all the same."""
        spared = {
            k for pool in self.pools if not needs_rows(pool.first) for k in pool.groups.tolist()
        }
        return self._outlined(spared & self._outliners.keys(), predicts=True)

    def _outlined(self, groups: Container[int], predicts: bool) -> dict[int, Result]:
        return {
            k: self._outliners[k](predicts) if callable(entry) and k in groups else self[k]
            for k, entry in self._entries.items()
        }

    def __getitem__(self, group: int) -> Result:
        if callable(entry := self._entries[group]):
            entry = self._entries[group] = entry()
        return entry

    def __contains__(self, group: object) -> bool:
        return group in self._entries

    def __iter__(self) -> Iterator[int]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[type, tuple[dict[int, Result]]]:
        return dict, (dict(self),)


class Pooled(NamedTuple):
    pools: list[Pool]
    others: dict[int, Result]

    @property
    def examples(self) -> list[Result]:
        """The first result of each pool, and the others, in the order of their groups."""
        firsts = {pool.groups.item(0): pool.first for pool in self.pools} | self.others
        return [firsts[group] for group in sorted(firsts)]

    def tables(self, level: float) -> list[Floats]:
        """Return each pool's regression table, as groups × fits × names × columns."""
        if not (pools := self.pools):
            return []
        table = regression_table(
            np.concatenate([pool.estimates.ravel() for pool in pools]),
            np.concatenate([pool.errors.ravel() for pool in pools]),
            np.concatenate([pool.df.repeat(pool.estimates[0].size) for pool in pools]),
            level,
        )
        parts = np.split(table, np.cumsum([pool.estimates.size for pool in pools[:-1]], dtype=int))
        pairs = zip(parts, pools, strict=True)
        return [part.reshape(*pool.estimates.shape, len(COLUMNS)) for part, pool in pairs]


def pooled(results: Mapping[int, Result]) -> Pooled:
    """Take the pools that the fit made, and put the plain results of the other groups in more."""
    pools = list(results.pools) if isinstance(results, DeferredResults) else []
    taken = {group for pool in pools for group in pool.groups.tolist()}
    alike, others = dict[Hashable, dict[int, Result]](), dict[int, Result]()
    for group in results:
        if group in taken:
            continue
        if _is_plain(result := results[group]):
            recipe = result.recipe
            key = tuple(recipe.factors), tuple(recipe.terms), recipe.intercept, recipe.fills is None
            alike.setdefault(key, {})[group] = result
        else:
            others[group] = result
    return Pooled(pools + list(map(_pool_of, alike.values())), others)


def _is_plain(result: Result) -> bool:
    recipe, errors = result.recipe, result.inference.fits if result.inference else []
    if recipe.effects or recipe.smooths or recipe.scale or recipe.clocks or result.inverse:
        return False
    if result.redundant or result.unidentified or any(fit.confidence for fit in errors):
        return False
    return all(fit.converged for fit in result.fits)


def _pool_of(results: dict[int, Result]) -> Pool:
    first, own = next(iter(results.values())), results.values()
    estimates = np.empty((len(own), len(first.fits), len(first.terms) + 1))
    estimates[..., 0] = [[fit.intercept for fit in result.fits] for result in own]
    estimates[..., 1:] = [[fit.coef for fit in result.fits] for result in own]
    estimates = estimates[..., not first.recipe.intercept :]
    errors, df = np.full(estimates.shape, np.nan), np.ones(len(own), np.int64)
    for k, result in enumerate(own):
        if result.inference:
            errors[k], df[k] = [fit.std_error for fit in result.inference.fits], result.inference.df
    return Pool(first, np.array(list(results)), estimates, errors, df)
