"""The inputs that have an effect: the table's columns, and the steps that a formula makes of them.

A step, such as `hour(t)` or `age > 65`, has no slope along its columns. So it is an input of its
own, and stays as it is while they move.
"""

import ast
import copy
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Absence, Expression, Source
from gradfit.design.terms.syntax import PERIODS
from gradfit.design.terms.term import Category
from gradfit.design.terms.times import TIME_PARTS

_STEP_FUNCTIONS = frozenset({"floor", "ceil", *TIME_PARTS})
FLAG_LEVELS = ("No", "Yes")


class Input(NamedTuple):
    """One with levels is compared with the first of them, and any other has a slope."""

    name: str
    levels: tuple[str, ...] = ()
    has_missing: bool = False  # If this is true, the last level stands for a missing value.
    step: Expression | None = None

    @property
    def is_flag(self) -> bool:
        return self.levels == FLAG_LEVELS

    @property
    def labels(self) -> list[str]:
        """The names of its effects, which are those that `tidy` would give its coefficients."""
        if self.is_flag or not self.levels:
            return [self.name]
        return [f"{self.name}[T.{level}]" for level in self.levels[1:]]


def inputs_of(recipe: Recipe) -> dict[str, Input]:
    """Return the inputs of the terms, in the order in which those use them."""
    found: dict[str, Input] = {}
    for part in (part for term in recipe.terms for one in term.factors for part in one.parts):
        source = part.source
        if isinstance(source, Absence):
            continue
        for name in source.columns:
            if recipe.variables[name].kind == "flag":
                found.setdefault(name, Input(name, FLAG_LEVELS))
            elif name in sloped_columns(source) and not part.levels:
                found.setdefault(name, Input(name))
        for name, step in steps_of(source).items():
            found.setdefault(name, Input(name, FLAG_LEVELS * _is_condition(step.tree), step=step))
        if isinstance(part, Category) and (marking := level_name(source)):
            known = found.get(marking, Input(marking))
            levels = known.levels or part.levels
            found[marking] = known._replace(
                levels=levels, has_missing=known.has_missing or part.has_missing
            )
    # A contrast between the levels of a column takes in any steps that are made of it.
    contrasted = {name for name, one in found.items() if one.levels and not one.step}
    return {
        name: one
        for name, one in found.items()
        if not (one.step and contrasted.issuperset(one.step.columns))
    }


def absorbed_by(recipe: Recipe, one: Input) -> bool:
    """Tell whether changing an input would change a row's fixed effects, which have no errors."""
    return any(
        one.name in (level_name(source), *steps_of(source), *(source.columns if one.levels else ()))
        for effect in recipe.effects
        for source in effect.sources
    )


def level_name(source: Source) -> str | None:
    """Name the column or the step whose values are the levels of a category."""
    if not isinstance(source, Expression):
        return source.text
    return next(iter([*steps_of(source), *sloped_columns(source)]), None)


def steps_of(source: Source) -> dict[str, Expression]:
    """Return the outermost steps by name. One that learns from the rows cannot stand alone."""
    if not isinstance(source, Expression):
        return {}
    texts = (source.written(node) for node, is_step in _leaves(source, source.tree) if is_step)
    steps = {text.replace("`", ""): Expression(text) for text in texts}
    return {name: step for name, step in steps.items() if step.columns and not step.learns}


def sloped_columns(source: Source) -> set[str]:
    """Return the columns that it uses outside of any step."""
    if not isinstance(source, Expression):
        return {source.text} if source.is_column else set()
    names = (source.column_name(node) for node, _ in _leaves(source, source.tree))
    return set(filter(None, names))


def is_step(source: Expression, node: ast.AST) -> bool:
    match node:
        case ast.BinOp(op=ast.FloorDiv()):
            return True
        case ast.Call():
            return source.called(node) in _STEP_FUNCTIONS
    return _is_condition(node)


def _is_condition(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(
        getattr(node, "op", None), ast.Not | ast.BitAnd | ast.BitOr
    )


def _leaves(
    source: Expression, node: ast.expr, is_level: bool = False
) -> Iterator[tuple[ast.expr, bool]]:
    """Yield the columns and the steps, each with whether it is a step. Any levels make one."""
    if source.column_name(node) is not None:
        yield node, False
    elif is_level or is_step(source, node):
        yield node, True
    elif isinstance(node, ast.Call):
        is_category = source.called(node) in ("C", PERIODS)
        for argument in node.args[:1] if is_category else node.args:
            yield from _leaves(source, argument, is_category)
    elif isinstance(node, ast.BinOp):
        yield from _leaves(source, node.left)
        yield from _leaves(source, node.right)
    elif isinstance(node, ast.UnaryOp):
        yield from _leaves(source, node.operand)


def with_steps_as_columns(source: Source, names: Collection[str]) -> Source:
    """Return a source that reads each of these steps from a column of that name."""
    if not (isinstance(source, Expression) and steps_of(source).keys() & names):
        return source

    class Reading(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if name := chosen.get(node):
                return ast.Call(ast.Name("Q"), [ast.Constant(name)])
            return self.generic_visit(node)

    tree = copy.deepcopy(source.tree)
    steps = (node for node, is_step in _leaves(source, tree) if is_step)
    named = {node: source.written(node).replace("`", "") for node in steps}
    chosen: dict[ast.AST, str] = {node: name for node, name in named.items() if name in names}
    return replace(source, text=source.written(Reading().visit(tree)))
