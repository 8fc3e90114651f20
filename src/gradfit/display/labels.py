"""The words that a reader sees for terms, targets and effects, composed from those for columns."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import product

from gradfit.design.terms.smooth import SmoothTerm
from gradfit.design.terms.sources import Absence, Expression, Source, as_column
from gradfit.design.terms.term import Expansion, Factor
from gradfit.inference.arithmetic import groups_of
from gradfit.results.result import Result

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
TIMES = " × "
_EXPANSIONS = {"poly": "polynomial term", "bs": "spline term", "cr": "spline term"}
_SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "−", ast.Mult: "×", ast.Div: "/",
    ast.Lt: "<", ast.LtE: "≤", ast.Gt: ">", ast.GtE: "≥", ast.Eq: "=", ast.NotEq: "≠",
}  # fmt: skip


def labels_of(results: Iterable[Result], given: Mapping[str, str]) -> dict[str, str]:
    """Map the names in some results to their labels. A label that is `given` comes first."""
    results = list(dict.fromkeys(results))
    found = {name: text for result in reversed(results) for name, text in result.labels.items()}
    uses = Counter(found.values())
    # A survey often repeats a question, and a reader must be able to tell its columns apart.
    found = {name: text + f" ({name})" * (uses[text] > 1) for name, text in found.items()}
    composer, labels = _Composer(found | dict(given)), dict(found)
    for result in results:
        labels |= composer.of_result(result)
    return labels | dict(given)


class _Composer:
    def __init__(self, known: Mapping[str, str]) -> None:
        self.known = known

    def of_result(self, result: Result) -> dict[str, str]:
        recipe = result.recipe
        labels = {factor.text: self.of_source(factor.source) for factor in recipe.parts}
        if recipe.target:
            labels[result.target] = target = self.of_source(recipe.target.source)
            if recipe.scale:
                labels[result.fitted_target] = f"{recipe.scale.name}({target})"
        for effect in recipe.effects:
            labels[effect.text] = TIMES.join(map(self.of_source, effect.sources))
        for term in recipe.terms:
            if isinstance(term, SmoothTerm):
                margins = ", ".join(self.of_source(part.source) for part in term.parts)
                labels[term.text] = f"s({margins})" if margins else term.text
                continue
            whole = TIMES.join(self.of_source(one.source) for one in term.factors)
            # The coefficients of `i(...)` are grouped under a name that is not the term's text.
            labels |= dict.fromkeys([term.text, *groups_of(term.names)], whole)
            crossed = product(*map(self.of_columns, term.factors))
            labels.update(zip(term.names, map(TIMES.join, crossed), strict=True))
        return labels

    def of_columns(self, factor: Factor) -> list[str]:
        """Label each of a factor's columns in the design."""
        whole, names = self.of_source(factor.source), factor.names
        if isinstance(factor, Expansion):
            labels = [f"{whole} {k}" for k in range(1, len(names) + 1)]
        elif factor.levels and names != [factor.text]:
            labels = [f"{whole}: {level}" for level in factor.levels[factor.omitted :]]
        else:
            labels = [whole]
        return [self.known.get(name, label) for name, label in zip(names, labels, strict=True)]

    def of_source(self, source: Source) -> str:
        if source.text in self.known:
            return self.known[source.text]
        match as_column(source):
            case Expression() as expression:
                return self._of_node(expression, expression.tree)
            case Absence(names=[name]):
                return f"{self.known.get(name, name)}: missing"
            case column:
                return self.known.get(column.text, column.text)

    def _of_node(self, expression: Expression, node: ast.expr) -> str:
        """Write a part of an expression as a paper would, with labels in place of names."""
        if (name := expression.column_name(node)) is not None:
            return self.known.get(name, name)
        if (written := expression.written(node)) in self.known:
            return self.known[written]

        def part(inner: ast.expr) -> str:
            return self._of_node(expression, inner)

        def operand(inner: ast.expr) -> str:
            is_compound = isinstance(inner, ast.BinOp | ast.BoolOp | ast.Compare)
            return f"({part(inner)})" if is_compound and not _is_whole_power(inner) else part(inner)

        match node:
            case ast.Call(args=[first, *_]) if expression.called(node) in ("I", "C", "i"):
                return part(first)
            case ast.Call(args=[first, *_]) if expression.called(node) in _EXPANSIONS:
                return f"{part(first)}, {_EXPANSIONS[expression.called(node)]}"
            case ast.Call(keywords=[]):
                return f"{expression.called(node)}({', '.join(map(part, node.args))})"
            case ast.BinOp(right=ast.Constant(value=int(power))) if _is_whole_power(node):
                base = part(node.left)
                is_simple = expression.column_name(node.left) or isinstance(node.left, ast.Call)
                is_closed = is_simple and re.search(r"[\w)]$", base)
                return (base if is_closed else f"({base})") + str(power).translate(SUPERSCRIPTS)
            case ast.BinOp() if type(node.op) in _SIGNS:
                return f"{operand(node.left)} {_SIGNS[type(node.op)]} {operand(node.right)}"
            case ast.Compare(ops=[sign], comparators=[right]) if type(sign) in _SIGNS:
                return f"{part(node.left)} {_SIGNS[type(sign)]} {part(right)}"
            case ast.BoolOp():
                return f" {type(node.op).__name__.lower()} ".join(map(operand, node.values))
            case ast.Constant(value=str(text)):
                return text
        return written


def _is_whole_power(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int())):
            return True
    return False
