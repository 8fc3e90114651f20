"""Parse arithmetic on coefficients, such as `age / (2 * I(age**2))` or `area@0.9 = area@0.1`.

A term's name may hold any sign, so names are found first. What is between them is read by
recursive descent into steps in postfix order, and no code is run.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import OptionError
from gradfit.inference.coefficients import Coefficients
from gradfit.inference.dual import Dual
from gradfit.text import nearest_or_all, shown

MAX_LENGTH = 20_000
FUNCTIONS = frozendict(exp=np.exp, log=np.log, sqrt=np.sqrt)
_SUMS = frozendict({"+": np.add, "-": np.subtract})
_PRODUCTS = frozendict({"*": np.multiply, "/": np.divide})
_END = "end"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_BRACKETED = r"\((?:[^()]|\([^()]*\))*\)|\[[^\]]*\]"
_LEVEL = re.compile(r"(?s)\[(?:T\.)?(.*?)\](?=:|$)")
_RANGE = re.compile(r"\[([^][]{0,100}?)\.\.([^][]{0,100})\]")


class Mention(NamedTuple):
    """A term in a text, or a category that stands for each of its levels."""

    places: list[int]
    fit: int | None  # This is the quantile that `@` names.
    span: tuple[int, int]  # Its name is here in the text.


type Step = np.ufunc | float | Mention


class Arithmetic(NamedTuple):
    steps: list[Step]
    span: tuple[int, int]

    @property
    def mentions(self) -> list[Mention]:
        return [step for step in self.steps if isinstance(step, Mention)]

    @property
    def is_linear(self) -> bool:
        varies: list[bool] = []
        for step in self.steps:
            if not isinstance(step, np.ufunc):
                varies.append(isinstance(step, Mention))
                continue
            last = varies.pop()
            first = step.nin == 2 and varies.pop()
            if step is np.multiply or step is np.divide:
                if last and (first or step is np.divide):
                    return False
            elif step not in (np.add, np.subtract, np.negative) and (first or last):
                return False
            varies.append(first or last)
        return True

    def at(self, values: Sequence[float]) -> tuple[Dual, list[Dual]]:
        """Return the result, and what it divides by. There is a value and a slope a mention."""
        inputs = map(Dual, np.array(values, float), np.eye(len(values)), strict=True)
        stack, divisors = list[Any](), []
        for step in self.steps:
            if not isinstance(step, np.ufunc):
                stack.append(next(inputs) if isinstance(step, Mention) else step)
                continue
            operands = [stack.pop() for _ in range(step.nin)][::-1]
            if step is np.divide:
                divisors.append(operands[1])
            elif step is np.power and not isinstance(operands[1], Dual) and operands[1] < 0:
                divisors.append(operands[0])
            with np.errstate(all="ignore"):
                stack.append(step(*operands))
        return stack[0], [divisor for divisor in divisors if isinstance(divisor, Dual)]


def groups_of(names: list[str], text: str = "") -> dict[str, list[int]]:
    """Map each term to its place, and each category or spline to the places of its parts.

    So too each range of levels in the `text`, such as `year[2011..2014]` or `lag[..-2]:treated`.
    """
    groups: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        groups.setdefault(_LEVEL.sub("", name), []).append(j)
    for first, last in set(_RANGE.findall(text)):
        runs: dict[str, dict[str, int]] = {}
        for j, name in enumerate(names):
            for level in _LEVEL.finditer(name):
                written = f"{name[: level.start()]}[{first}..{last}]{name[level.end() :]}"
                runs.setdefault(written, {})[level[1]] = j
        for written, run in runs.items():
            if written in text and (levels := _levels_between(list(run), first, last)):
                groups[written] = [run[level] for level in levels]
    return groups | {name: [j] for j, name in enumerate(names)}


def _levels_between(levels: list[str], first: str, last: str) -> list[str]:
    """An end that is empty is open. Numbers go by their value, and other levels by their order."""
    with suppress(ValueError):
        low, high = float(first or "-inf"), float(last or "inf")
        return [level for level in levels if low <= float(level) <= high]
    with suppress(ValueError):
        return levels[levels.index(first or levels[0]) : levels.index(last or levels[-1]) + 1]
    return []


def unknown_term(name: str, names: list[str]) -> OptionError:
    advice = nearest_or_all(name, names, groups_of(names))
    return OptionError(f"The model has no term {shown(name)}. {advice}")


def parse(text: str, coefficients: Coefficients, misread: OptionError) -> list[list[Arithmetic]]:
    """Return the parts between commas, each as its sides between signs of equality.

    `misread` is raised for a fault in the grammar.
    """
    if len(text) > MAX_LENGTH:
        raise OptionError(f"The text is longer than {MAX_LENGTH:,} characters, the limit.")
    parser = _Parser(list(_tokens(text, coefficients)), misread)
    try:
        parts = [[parser.side()]]
        while sign := parser.take(",", "=", "=="):
            parts += [[]] * (sign == ",")
            parts[-1].append(parser.side())
    except RecursionError:
        raise misread from None
    if not parser.take(_END):
        raise misread
    return parts


class _Token(NamedTuple):
    value: str | float | Mention  # A sign, a function or the end is text.
    span: tuple[int, int]


def _tokens(text: str, coefficients: Coefficients) -> Iterator[_Token]:
    groups = groups_of(coefficients.names, text)
    known = "|".join(map(re.escape, sorted(groups, key=len, reverse=True)))
    # A name that looks like a number needs its backticks, and `log(x)` is a term if there is one.
    pattern = (
        rf"(?P<number>{_NUMBER})(?=\s*(?:[-+*/^=,)]|$))"
        rf"|(?P<quoted>`?(?P<name>{known})(?![\w\[(:])`?)(?:\s*@\s*(?P<level>{_NUMBER}))?"
        rf"|(?P<sign>\*\*|==|[-+*/^=,()]|(?:{'|'.join(FUNCTIONS)})(?=\s*\())"
        rf"|(?P<other>`[^`]*`|\S(?:{_BRACKETED}|[^-+*/^=,()@<>!])*)"
    )
    for match in re.finditer(pattern, text):
        if match["number"] or match["sign"]:
            yield _Token(match["sign"] or float(match["number"]), match.span())
        elif match["name"]:
            fit = coefficients.place_of(float(match["level"])) if match["level"] else None
            places = coefficients.fitted(groups[match["name"]])
            yield _Token(Mention(places, fit, match.span("quoted")), match.span())
        elif (other := match[0].strip().strip("`")).startswith(("<", ">", "!")):
            raise OptionError(f"Only equalities can be tested, and {shown(text)} is not one.")
        elif effect := _effect_at(text[match.start() :], coefficients):
            raise OptionError(
                f"{shown(effect)} is a fixed effect. Its levels have no standard errors, so they "
                "cannot be tested or combined."
            )
        else:
            raise unknown_term(other, coefficients.names)
    yield _Token(_END, (len(text), len(text)))


def _effect_at(text: str, coefficients: Coefficients) -> str | None:
    if "[" in text and text.partition("[")[0] in (
        name.partition("[")[0] for name in coefficients.names
    ):
        return None  # An event study has terms that are named after the effect of its periods.
    names = sorted(coefficients.effects, key=len, reverse=True)
    return next((name for name in names if re.match(rf"`?{re.escape(name)}(?!\w)", text)), None)


class _Parser:
    """Signs bind as they do in Python, and `^` is a power too."""

    def __init__(self, tokens: list[_Token], misread: OptionError) -> None:
        self._tokens, self._misread, self._next = tokens, misread, 0
        self._steps: list[Step] = []

    def take(self, *signs: str) -> str | None:
        """Pass over the next token if it is one of these signs, and return it."""
        value = self._tokens[self._next].value
        if not (isinstance(value, str) and value in signs):
            return None
        self._next += 1
        return value

    def side(self) -> Arithmetic:
        self._steps, start = [], self._tokens[self._next].span[0]
        self._sum()
        return Arithmetic(self._steps, (start, self._tokens[self._next - 1].span[1]))

    def _sum(self) -> None:
        self._product()
        while sign := self.take(*_SUMS):
            self._product()
            self._steps.append(_SUMS[sign])

    def _product(self) -> None:
        self._power()
        while sign := self.take(*_PRODUCTS):
            self._power()
            self._steps.append(_PRODUCTS[sign])

    def _power(self) -> None:
        if sign := self.take(*_SUMS):
            self._power()
            self._steps += [np.negative] * (sign == "-")
            return
        self._atom()
        if self.take("**", "^"):
            self._power()
            self._steps.append(np.power)

    def _atom(self) -> None:
        if not isinstance(value := self._tokens[self._next].value, str):
            self._steps.append(value)
            self._next += 1
            return
        function = self.take(*FUNCTIONS)
        if not self.take("("):
            raise self._misread
        self._sum()
        if not self.take(")"):
            raise self._misread
        if function:
            self._steps.append(FUNCTIONS[function])
