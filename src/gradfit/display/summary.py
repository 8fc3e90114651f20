"""A summary as text, as HTML in a notebook, and as a table to export."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from gradfit.display.brevity import MAX_WHOLE
from gradfit.display.coefficients import coefficient_sections
from gradfit.display.columns import FitColumn, columns_of, styled, with_true_zeros
from gradfit.display.grouped import group_sections
from gradfit.display.quantiles import printed_levels
from gradfit.display.sections import Section, render
from gradfit.display.single import result_sections
from gradfit.display.terminal import as_text
from gradfit.errors import OptionError
from gradfit.options import SummaryOptions
from gradfit.options.docstrings import documented
from gradfit.results.grouped_result import AnyResult, GroupedResult, examples_of
from gradfit.results.result import Result
from gradfit.runtime.files import refuse_overwriting, replacing
lazy from gradfit.display.delimited import delimited
lazy from gradfit.display.paper.document import document
lazy from gradfit.display.paper.html import html
lazy from gradfit.display.paper.latex import latex
lazy from gradfit.display.paper.layout import paper_table
lazy from gradfit.display.paper.markdown import markdown
lazy from gradfit.display.paper.workbook import workbook

type Target = str | os.PathLike[str] | None


class Summary(str):
    """Text that shows itself as HTML in a notebook."""

    sections: list[Section]

    def __new__(cls, sections: list[Section]) -> Self:
        summary = super().__new__(cls, as_text(sections))
        summary.sections = sections
        return summary

    def __getnewargs__(self) -> tuple[list[Section]]:  # type: ignore[override]
        return (self.sections,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render("sections.html", sections=self.sections)


class RegressionSummary(Summary):
    """A summary whose coefficients can be exported. Each export also writes to a given path."""

    _columns: list[FitColumn]
    _inputs: Sequence[Path]

    def to_latex(self, path: Target = None) -> str:
        """A table with the rules of booktabs. Its first line names the packages that it needs."""
        return self._written(latex(paper_table(self._columns)), path)

    def to_markdown(self, path: Target = None) -> str:
        return self._written(markdown(paper_table(self._columns)), path)

    def to_html(self, path: Target = None) -> str:
        """A `table` element, which brings its own style."""
        return self._written(html(paper_table(self._columns)), path)

    def to_docx(self, path: str | os.PathLike[str]) -> None:
        self._write(document(paper_table(self._columns)), path)

    def to_xlsx(self, path: str | os.PathLike[str]) -> None:
        """The cells show the table's rounding and stars, and hold numbers with all their digits."""
        self._write(workbook(paper_table(self._columns)), path)

    def to_csv(self, path: Target = None) -> str:
        """A row for each term of each fit, with its name and all the digits."""
        text = delimited(self._columns)
        # Without a byte order mark, Excel takes the file to be in the local encoding.
        return self._written(text, path, "utf-8" if text.isascii() else "utf-8-sig")

    def _written(self, text: str, path: Target, encoding: str = "utf-8") -> str:
        if path is not None:
            self._write(text.encode(encoding), path)
        return text

    def _write(self, content: bytes, path: str | os.PathLike[str]) -> None:
        refuse_overwriting(path, self._inputs)
        with replacing(path) as draft:
            draft.write_bytes(content)


def _exportable(
    sections: list[Section], columns: list[FitColumn], inputs: Sequence[Path]
) -> RegressionSummary:
    summary = RegressionSummary(sections)
    summary._columns, summary._inputs = columns, inputs
    return summary


def summarise(result: AnyResult, options: SummaryOptions, cut: bool = True) -> RegressionSummary:
    """Without `cut`, a long table keeps all its rows, as it does when the user chooses them."""
    is_brief = cut and not options.detail and options.terms is None
    if isinstance(result, GroupedResult):
        terms = {term for one in examples_of(result) for term in one.terms}
        if not is_brief or len(terms) < MAX_WHOLE:  # A cut goes by the shares of the levels.
            result = result.in_outline
    columns = styled(columns_of(result, "", options.level), options, is_brief)
    shown = list(map(with_true_zeros, columns))
    if isinstance(result, Result):
        sections = result_sections(result, shown, options.detail)
    else:
        sections = group_sections(result, shown, options.detail)
    return _exportable(sections, columns, result.inputs)


@documented
def side_by_side(
    *models: Any,
    level: float = SummaryOptions.level,
    detail: bool = SummaryOptions.detail,
    terms: Any = None,
    digits: int | None = None,
    labels: Any = None,
    stars: Any = None,
    under: str | None = None,
    statistics: Any = None,
    extra_rows: Any = None,
    notes: Any = None,
    caption: str | None = None,
    latex_label: str | None = None,
) -> RegressionSummary:
    """One table of several models, with a column for each of their fits.

    The result is text, with the methods `to_latex`, `to_markdown`, `to_html`, `to_docx`, `to_xlsx`
    and `to_csv`.

    Parameters
    ----------
    *models : `Model`s, a list of them, or a dictionary of them by name
        A `GroupedModel` stands for the models of its groups.
    {options}

    Examples
    --------
    >>> import gradfit
    >>> homes = gradfit.datasets.homes()
    >>> mean, median = (gradfit.fit(homes, "price ~ area", quantile=q) for q in (None, 0.5))
    >>> table = gradfit.side_by_side({"mean": mean, "median": median})
    >>> table.to_markdown().splitlines()[0]
    '| price | (1) mean, OLS | (2) median, τ = 0.5 |'
    """
    given = {name: value for name, value in locals().items() if name != "models"}
    options, results = SummaryOptions(**given), _named_results(models)
    columns = [column for name in results for column in columns_of(results[name], name, level)]
    columns = styled(columns, options)
    inputs = [path for result in results.values() for path in result.inputs]
    levels = {
        result: printed_levels(result.quantiles) for result in {one.result for one in columns}
    }
    shown = [one for one in columns if detail or one.quantile in [None, *levels[one.result]]]
    sections = coefficient_sections(list(map(with_true_zeros, shown)), detail)
    if len(shown) < len(columns):
        sections[-1].notes.append(
            "The other quantiles are in the exports, and can be seen with detail=True."
        )
    return _exportable(sections, columns, inputs)


def _named_results(models: Any) -> dict[str, AnyResult]:
    if len(models) == 1 and isinstance(getattr(models[0], "result", None), GroupedResult):
        return {"": models[0].result}
    if len(models) == 1 and isinstance(models[0], Mapping | list | tuple):
        models = models[0]
    if not isinstance(models, Mapping):
        models = {f"({k})": model for k, model in enumerate(models, 1)}
    results = [getattr(model, "result", None) for model in models.values()]
    if not results or not all(isinstance(result, Result | GroupedResult) for result in results):
        raise OptionError("side_by_side takes models from gradfit.fit or gradfit.load.")
    return {str(name): model.result for name, model in models.items()}
