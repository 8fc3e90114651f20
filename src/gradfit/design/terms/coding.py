"""Which factors of a term leave out their first column, so that the design has full rank.

A factor spans the constant if its columns add up to one, as those of a category or of a natural
spline do. It leaves one out only where another term, or the intercept, takes its place.
"""

from functools import lru_cache

lazy import pandas as pd
lazy from formulaic import Formula

from gradfit.design.terms.formula import Plan, Product, written
from gradfit.design.terms.sources import Source
from gradfit.errors import OptionError
from gradfit.text import shown

# This many codings are remembered, since formulaic takes longer than a small fit.
REMEMBERED = 32


def coded_terms(plan: Plan, spanning: set[Source]) -> list[list[tuple[Source, bool]]]:
    """Return the factors of each term, and whether each may leave out its first column."""
    if all(len(term) == 1 for term in plan.terms):
        # Without an intercept, the first factor that spans the constant takes its place.
        candidates = (source for (source,) in plan.terms if source in spanning)
        whole = None if plan.intercept else next(candidates, None)
        return [[(source, source != whole)] for (source,) in plan.terms]
    return _coded_products(tuple(plan.terms), plan.intercept, frozenset(spanning))


def refuse_lone_conditions(plan: Plan, spanning: set[Source], conditions: set[Source]) -> None:
    """R takes a condition for two levels, and formulaic for 1 and 0.

    They give one fit only if the model also has each of its terms without the condition.
    """
    if not conditions:
        return
    terms = [set(term) for term in plan.terms] + [set[Source]()] * plan.intercept
    for term in plan.terms:
        for source in filter(conditions.__contains__, term):
            margin = set(term) - {source}
            if not any(margin <= other and other - margin <= spanning for other in terms):
                raise OptionError(
                    f"In the term {shown(written(term))}, {source.text} could be two levels, as in "
                    f"R, or 1 and 0. Write C({source.text}) for the levels, or "
                    f"I(1 * {source.text}) for the numbers."
                )


@lru_cache(REMEMBERED)
def _coded_products(
    products: tuple[Product, ...], intercept: bool, spanning: frozenset[Source]
) -> list[list[tuple[Source, bool]]]:
    # The coding depends only on which factors span the constant, so two made-up rows are enough.
    sources = {
        f"f{k}": source
        for k, source in enumerate(dict.fromkeys(source for term in products for source in term))
    }
    aliases = {source: alias for alias, source in sources.items()}
    rows = pd.DataFrame(
        {
            alias: pd.Categorical(["a", "b"]) if source in spanning else [0.0, 1.0]
            for alias, source in sources.items()
        }
    )
    terms = ["1"] * intercept + [":".join(aliases[source] for source in term) for term in products]
    structure = Formula(terms).get_model_matrix(rows, context={}).model_spec.structure
    scoped = (term for entry in structure for term in entry.scoped_terms if term.factors)
    return [
        [(sources[factor.factor.expr], factor.reduced) for factor in term.factors]
        for term in scoped
    ]
