"""Open new rows for a fitted recipe, and work on them a block at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gradfit.design.applying import Compute, scored_in, values_in
from gradfit.design.matrix import Design, joined_samples
from gradfit.design.terms.recipe import Recipe
from gradfit.errors import DataError, OptionError
from gradfit.options import PredictionOptions, ReadingOptions
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.tables.block import Block
from gradfit.tables.cells.locale_format import MARKS
from gradfit.tables.cells.text import key
from gradfit.tables.opening import ATTACHED, open_table
from gradfit.tables.reading import READING_OPTIONS, Reading, na_spellings
from gradfit.tables.source import Wanted
from gradfit.text import listed

# A plot of a table in several blocks shows this many rows of each.
PLOTTED_EACH = 200


class NewRows:
    def __init__(
        self, recipe: Recipe, data: Any, unseen: str, reading: Mapping[str, Any], **beside: Any
    ) -> None:
        """`beside` may have a `target` and `weights`, as arrays or as the names of columns."""
        self._recipe, self._refuses = recipe, PredictionOptions(unseen).unseen == "error"
        beside = {option: given for option, given in beside.items() if given is not None}
        self.table, self._beside = open_table(data, _reading_for(recipe, reading), beside)
        self.header = self.table.header

    def map[T](self, work: Callable[[Block], T], names: list[str]) -> Iterator[T]:
        """Work on each block, which has at least the columns that are named."""
        header = self.header
        names = list(dict.fromkeys(map(header.resolve, names))) or header.names[:1]
        return self.table.map(work, Wanted(names, self._recipe.categories(header.find)))

    def refuse_guesses(self) -> None:
        """One Dask partition among several cannot know what the others show."""
        for choices, _ in self.header.guesses:
            raise DataError(
                "A partition leaves in doubt how to read its numbers or dates. Say which with "
                + ("decimal='.' or ','." if choices == MARKS else "date_order='dmy' or 'mdy'.")
            )

    def values(self, compute: Compute, fits: Sequence[Fit]) -> Callable[[Block], Floats]:
        return partial(values_in, self._recipe, self._refuses, compute, fits)

    def scored[T](self, work: Callable[[Design], T], most: int | None = None) -> list[T]:
        """Work on slices of the complete rows with their targets, up to `most` from a block."""
        return self.scored_by(partial(scored_in, self._recipe, self._refuses, work, most))

    def scored_by[T](self, score: Callable[[dict[str, Any], Block], list[T]]) -> list[T]:
        """Gather the results of `score`, which gets the target and weights, and a block."""
        recipe, beside = self._recipe, self._beside
        if "target" not in beside and recipe.target is None:
            raise OptionError("This model's target was an array, so give y as well.")
        names = recipe.inputs if "target" in beside else list(recipe.variables)
        weights = [beside["weights"]] if isinstance(beside.get("weights"), str) else []
        separate = sum(given is not ATTACHED for given in beside.values()) - len(weights)
        if separate and not self.table.in_memory:
            raise OptionError(
                "Rows that are read in blocks need their target and weights as columns of the file."
            )
        blocks = self.map(partial(score, beside), names + weights)
        if not (results := [result for block in blocks for result in block]):
            raise DataError(f"{self.header.source} has no complete row to score.")
        return results

    def design(self) -> Design:
        """Return the complete rows with their targets, or from several blocks a sample of them."""
        most = None if self.table.in_memory else PLOTTED_EACH
        rows = joined_samples(self.scored(partial(replace, X=[], place=str), most))
        X, _ = self._recipe.design(rows.columns, len(rows.y), rows.place, True)
        return replace(rows, X=X)


def _reading_for(recipe: Recipe, given: Mapping[str, Any]) -> Reading:
    """New rows are read as the training rows were, but for the options that are `given`."""
    if unknown := given.keys() - {"na", *READING_OPTIONS}:
        raise OptionError(f"There is no option {listed(sorted(unknown))} for reading new rows.")
    options = ReadingOptions(**{name: value for name, value in given.items() if value is not None})
    usual = recipe.conventions
    chosen = {name: getattr(options, name) for name in READING_OPTIONS}
    chosen["first_year"] = options.first_year or usual.first_year
    return Reading(
        (*recipe.na, *na_spellings(options.na)),
        **chosen,
        verbatim=tuple(usual.verbatim),
        any_case=tuple(recipe.variables if usual.any_case is None else usual.any_case),
        usual_encoding=usual.encoding,
        is_exact=usual.is_exact,
        wanted=tuple(recipe.variables),
        as_text=tuple(recipe.categories(str)),
        keep_rows=True,
        levels=frozenset(map(key, recipe.known_levels())),
    )
