"""What a model keeps in place of its rows, so that it still has their average effects."""

from contextlib import suppress
from dataclasses import replace

from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.sources import Expression
from gradfit.errors import GradfitError
from gradfit.results.grouped_result import AnyResult
from gradfit.results.pools import DeferredResults
from gradfit.results.result import Result
lazy from gradfit.design.marginal.inputs import absorbed_by
lazy from gradfit.design.marginal.products import Sums
lazy from gradfit.results.marginal.question import Question, Subject
lazy from gradfit.results.marginal.rows import Task, fitted_rows


def with_averages[R: AnyResult](result: R) -> R:
    """Add the gradient of each average effect that needs rows, if the rows can still be had."""
    if not isinstance(result, Result):
        groups = result.results
        if isinstance(groups, DeferredResults):
            groups = groups.without_rows(_needs_rows)
        return replace(result, results={k: with_averages(group) for k, group in groups.items()})
    if result.training.rows is None or _is_straight(result):
        return result
    # A table that has changed or gone must not keep its model from being saved.
    with suppress(GradfitError, OSError):
        subject = Subject(result, {})
        inputs = (one for one in subject.inputs.values() if not absorbed_by(result.recipe, one))
        asked = {one.name: question for one in inputs if (question := Question(subject, one)).needs}
        if asked and (blocks := fitted_rows(result)) is not None:
            totals = Task(result, subject, list(asked.values())).on_fitted(blocks).totals
            averages = {
                name: Sums(keys, sums / weight)
                for name, (weight, (keys, sums), _) in zip(asked, totals, strict=True)
                if weight
            }
            return replace(result, averages=averages)
    return result


def _needs_rows(result: Result) -> bool:
    """Tell whether a file would keep average effects, or how to undo a transform of the target."""
    target = result.recipe.target
    return not _is_straight(result) or bool(target and not target.source.is_column)


def _is_straight(result: Result) -> bool:
    return all(
        len(term.factors) == 1
        and not isinstance(term, SmoothTerm)
        and not isinstance(term.factors[0].source, Expression)
        for term in result.recipe.terms
    )
