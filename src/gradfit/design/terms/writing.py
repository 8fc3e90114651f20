"""From what a model learnt back to a formula, which `formula.py` reads as the same model."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from gradfit.design.terms.periods import marks_periods, with_variable
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Absence, Expression, Source
from gradfit.design.terms.syntax import MAX_FORMULA_LENGTH, QUOTED
from gradfit.design.terms.term import Term

# Levels like this would be read as numbers or dates, unless the formula says that they are not.
_FIGURES = re.compile(r"[-+]?\.?\d[-+\d.,:/ eETZ]*")

type Quote = Callable[[str], str]


def quoted(name: str) -> str:
    """Spell a column's name as a formula must, whether it stands alone or inside a call."""
    is_plain = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if is_plain and not keyword.iskeyword(name) else _always_quoted(name)


def _always_quoted(name: str) -> str:
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def formula_of(recipes: Sequence[Recipe]) -> str:
    """Return the formula of one recipe, or that of all the terms of several groups' recipes."""
    formula = _formula(recipes, quoted)
    # Two plain names and the sign between them could spell the name of a third column.
    readers = [*recipes, *filter(None, (one.instruments for one in recipes))]
    bare, names = QUOTED.sub("", formula), (name for one in readers for name in one.variables)
    if any(name in bare for name in names if not name.isidentifier() and re.search(r"\w", name)):
        return _formula(recipes, _always_quoted)
    return formula


def _formula(recipes: Sequence[Recipe], quote: Quote) -> str:
    first, terms, effects = recipes[0], dict[frozenset[str], str](), dict[str, None]()
    for recipe in recipes:
        _add_terms(terms, _written_terms(recipe), quote)
        for effect in recipe.effects:
            if effect.is_automatic:  # It was a term, and will become an effect again.
                text = _spelt(effect.sources[0], quote, effect.levels[0])
                terms.setdefault(frozenset([text]), text)
            else:
                effects["^".join(_spelt(source, quote) for source in effect.sources)] = None
    left = "y" if first.target is None else _left_side(first.target.source, quote)
    left = f"{first.scale.name}({left})" if first.scale else left
    constant = [] if first.intercept or first.effects else ["0"]
    right = " + ".join([*constant, *terms.values()]) or "1"
    if len(right) > MAX_FORMULA_LENGTH and _are_all_columns(recipes):
        right = " + ".join([*constant, "."])
    parts = f"{left} ~ {right}", " + ".join(effects), _instrument_part(recipes, quote)
    return " | ".join(filter(None, parts))


def _instrument_part(recipes: Sequence[Recipe], quote: Quote) -> str:
    sides = dict[frozenset[str], str](), dict[frozenset[str], str]()
    for recipe in recipes:
        if recipe.instruments:
            _add_terms(sides[0], recipe.terms[len(recipe.controls) :], quote)
            _add_terms(sides[1], recipe.instruments.terms, quote)
    return " ~ ".join(" + ".join(side.values()) for side in sides if side)


def _add_terms(spelt: dict[frozenset[str], str], terms: Iterable[Term], quote: Quote) -> None:
    """Spell each term under its set of factors, unless it is there already."""
    for term in terms:
        factors = [_spelt(factor.source, quote, factor.levels) for factor in term.factors]
        spelt.setdefault(frozenset(factors), written_term(term, quote))


def written_term(term: Term, quote: Quote = quoted) -> str:
    factors = [_spelt(factor.source, quote, factor.levels) for factor in term.factors]
    if len(factors) == 2 and marks_periods(first := term.factors[0].source):
        second = term.factors[1].source
        if not marks_periods(second):
            return with_variable(first, factors[1] if second.is_column else second.text)
    return ":".join(factors)


def _written_terms(recipe: Recipe) -> list[Term]:
    """Filling adds the indicators by itself."""
    return [term for term in recipe.controls if not isinstance(term.factors[0].source, Absence)]


def _are_all_columns(recipes: Iterable[Recipe]) -> bool:
    terms = (term for recipe in recipes for term in _written_terms(recipe))
    return all(len(term.factors) == 1 and term.factors[0].source.is_column for term in terms)


def _left_side(source: Source, quote: Quote) -> str:
    return quote(source.text) if source.is_column else source.text


def _spelt(source: Source, quote: Quote, levels: Sequence[str] = ()) -> str:
    if isinstance(source, Expression):
        return source.text if isinstance(source.tree, ast.Call) else f"{{{source.text}}}"
    # One level may stand for the missing values.
    figures = sum(bool(_FIGURES.fullmatch(level)) for level in levels)
    return f"C({quote(source.text)})" if figures > max(len(levels) - 2, 0) else quote(source.text)
