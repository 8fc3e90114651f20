"""Formulas in R's notation (Wilkinson and Rogers 1973): the target, and the terms.

formulaic's parser is not used, since it differs from R on `%in%`, on a 0 or 1 inside brackets and
on the left side. A part that R would pass over in silence is refused here.
"""

import keyword
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from gradfit.design.terms.periods import factors_of
from gradfit.design.terms.smoothing import MAX_SMOOTHS, Smoothing, parts_of
from gradfit.design.terms.sources import ColumnSource, Source, as_column, source_of
from gradfit.design.terms.syntax import MAX_FORMULA_LENGTH, QUOTED, SMOOTH, refuse_too_long
from gradfit.errors import GradfitError, OptionError
from gradfit.text import shown

# Expanding a formula may form this many products, and one interaction may have this many factors.
MAX_PRODUCTS, MAX_FACTORS = 20_000, 8
# This many expressions are remembered, since each group of a fit reads its formula again.
REMEMBERED = 256

_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>`[^`]*`)|(?P<sign>\*\*|%in%|[-+*/:^()|])|(?P<brace>\{)"""
    r"""|(?P<word>[^-+*/:^()|%{}`'",\s]+)(?P<call>\s*\()?)"""
)
_TILDE = re.compile(f"{QUOTED.pattern}|~")
_NUMBER = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")
# These operators multiply terms. They run from the loosest to the tightest.
_PRODUCTS = (("*", "/"), ("%in%",), (":",))
# An expression uses these keywords of Python. Any other can only be the name of a column.
_EXPRESSION_WORDS = ("and", "or", "not", "in", "True", "False")


type Product = tuple[Source, ...]
# Terms keep their order. Each is under its set of factors, since a:b is b:a.
type Terms = dict[frozenset[Source], Product]


@dataclass(frozen=True)
class Plan:
    """What to fit, before anything has been learnt from the rows."""

    target: Source | None  # This is None if the target was given as an array.
    terms: list[Product]
    intercept: bool
    is_formula: bool = False
    has_dot: bool = False
    effects: tuple[Product, ...] = ()  # These follow the bar. Each joins the levels of its sources.
    # With instruments, `terms` has only the controls, and the last part of the formula has these.
    endogenous: tuple[Product, ...] = ()
    instruments: tuple[Product, ...] = ()

    @property
    def all_terms(self) -> list[Product]:
        return [*self.terms, *self.endogenous, *self.instruments]

    @cached_property
    def sources(self) -> list[Source]:
        """Each source of the target and the terms once, with the target's first.

        A smooth term gives those of its margins.
        """
        factors = [part for term in self.all_terms for source in term for part in parts_of(source)]
        return list(dict.fromkeys([self.target, *factors] if self.target else factors))

    @cached_property
    def smoothings(self) -> list[Smoothing]:
        return [source for source, *_ in self.terms if isinstance(source, Smoothing)]

    @property
    def effect_sources(self) -> list[Source]:
        return [source for effect in self.effects for source in effect]


class _Parts(NamedTuple):
    """The text of each part of `target ~ terms | effects | endogenous ~ instruments`."""

    target: str
    terms: str
    effects: str = ""
    endogenous: str = ""
    instruments: str = ""


class _Token(NamedTuple):
    kind: Literal["sign", "number", "dot", "column", "expression", "end"]
    text: str


_AFTER_SUMMAND = _Token("sign", "+"), _Token("end", "")


def names_in(formula: str) -> list[str]:
    """Return the likely column names in a formula, which help to find a file's header."""
    text = formula[:MAX_FORMULA_LENGTH]
    pieces = [*re.split(r"[~+*:()`,|]", text), *re.split(r"[-~+*/^:()`,|=]", text)]
    bare = dict.fromkeys(map(str.strip, pieces))
    return [*re.findall("`([^`]*)`", text), *(name for name in bare if name and not name.isdigit())]


def categories_named(formula: str) -> list[str]:
    """Return the likely column names inside `C(...)` or `i(...)`, or after `by=` or the bar."""
    text = formula[:MAX_FORMULA_LENGTH]
    found = re.findall(r"\b(?:[Ci]\(|by\s*=)\s*(?:`([^`]*)`|([^(),]*))", text)
    for effects in _split(text, "|")[1:]:
        if len(_sides(effects)) == 1:
            found += re.findall(r"`([^`]*)`|([^`+^\s][^`+^]*)", effects)
    return [quoted or bare.strip() for quoted, bare in found]


def parse_formula(
    formula: str,
    names: list[str],
    find: Callable[[str], str | None],
    rest: Callable[[Source, list[Source]], list[str]],
    intercept: bool,
) -> Plan:
    """`find` gives the column that a name means.

    `rest(target, others)` gives those that a dot stands for, beside the sources after any bar.
    Without `intercept`, the model has none whatever the formula says.
    """
    refuse_too_long(formula)
    parts, spellings = _parts(_with_names_quoted(formula, names), formula), dict[str, Source]()
    target, tokens = _target(parts.target), list(_tokens(parts.terms, formula))
    effects = _effects(parts.effects, formula) if parts.effects else []
    endogenous, instruments = (
        _stage_terms(side, formula, find, spellings) if side else ()
        for side in (parts.endogenous, parts.instruments)
    )
    has_dot = any(token.kind == "dot" for token in tokens)
    others = [source for term in (*effects, *endogenous, *instruments) for source in term]
    parser = _Parser(formula, tokens, find, rest(target, others) if has_dot else None, spellings)
    terms = sorted(parser.parse().values(), key=len)
    if endogenous:
        _refuse_shared_terms(terms, endogenous, instruments)
    if ((spelt := parser.spelt(target)),) in (*terms, *endogenous, *instruments):
        raise OptionError(f"{shown(target.text)} is the target, so it cannot be a term too.")
    effects = [_union([tuple(map(parser.spelt, effect))]) for effect in effects]
    _refuse_repeats(effects, spelt)
    terms = _without_clashes(terms, effects, parser, spelt)
    if max(map(len, [*terms, *effects, *endogenous, *instruments]), default=0) > MAX_FACTORS:
        raise OptionError(f"An interaction may have up to {MAX_FACTORS} factors.")
    if parser.intercept and not (intercept or effects):
        raise OptionError(f"{shown(formula)} asks for an intercept, and fit_intercept is off.")
    intercept = intercept and parser.intercept is not False
    return Plan(target, terms, intercept, True, has_dot, tuple(effects), endogenous, instruments)


def _parts(text: str, formula: str) -> _Parts:
    """Split a formula at its bars and tildes."""
    left, *right = _sides(text)
    terms, *later = _split("~".join(right), "|")
    if len(_sides(terms)) > 1 or not left.strip() or not (terms.strip() or later):
        raise OptionError(
            f"{shown(formula)} must have a target, one ~, and then the terms, as in 'price ~ "
            "area + region'. Instruments follow a bar, as in 'y ~ x | d ~ z'."
        )
    sides = list(map(_sides, later))
    if sides and len(sides[-1]) == 2 and "~" not in _outermost(later[-1]):
        raise OptionError(
            f"{shown(formula)} has a ~ inside brackets. Leave them out, as in 'y ~ x | d ~ z'."
        )
    if (counts := list(map(len, sides))) not in ([], [1], [2], [1, 2]):
        raise OptionError(
            f"The parts of {shown(formula)} are not in order. All the fixed effects go after one "
            "bar, and any instruments go last, as in 'y ~ x | worker + firm | d ~ z'."
        )
    effects = later[:1] if 1 in counts else []
    if not all(map(str.strip, [terms, *effects])):
        raise OptionError(
            f"{shown(formula)} needs terms before the bar and fixed effects after it. With no "
            "other terms, write 'y ~ 1 | worker', or for instruments 'y ~ 1 | d ~ z'."
        )
    stage = sides[-1] if 2 in counts else []
    if not all(map(str.strip, stage)):
        raise OptionError(
            f"{shown(formula)} needs endogenous terms before its last ~ and instruments after it, "
            "as in 'y ~ x | d ~ z'."
        )
    return _Parts(left, terms, "".join(effects), *stage)


def _stage_terms(
    text: str, formula: str, find: Callable[[str], str | None], spellings: dict[str, Source]
) -> tuple[Product, ...]:
    """Read the endogenous terms, or the instruments."""
    tokens = list(_tokens(text, formula))
    parser = _Parser(formula, tokens, find, None, spellings)
    terms = parser.parse().values()
    if not terms or parser.intercept is not None or any(kind == "dot" for kind, _ in tokens):
        raise OptionError(
            f"In {shown(formula)}, the endogenous terms and the instruments must each be named. A "
            "dot, a 0 or a 1 goes before the first bar."
        )
    return tuple(sorted(terms, key=len))


def _refuse_shared_terms(
    controls: Sequence[Product], endogenous: Sequence[Product], instruments: Sequence[Product]
) -> None:
    """Each term of a formula with instruments has one role, and none is smooth."""
    roles: dict[frozenset[Source], str] = {}
    for role, terms in (
        ("a control", controls),
        ("endogenous", endogenous),
        ("an instrument", instruments),
    ):
        for term in terms:
            if any(isinstance(source, Smoothing) for source in term):
                raise OptionError(
                    f"A formula with instruments cannot have the smooth term {written(term)}. Use "
                    "a fixed spline, such as bs(x, df=6)."
                )
            if (earlier := roles.setdefault(frozenset(term), role)) != role:
                raise OptionError(
                    f"{shown(written(term))} is both {earlier} and {role}. Name each term once: "
                    "the controls before the first bar serve as their own instruments."
                )


def _effects(text: str, formula: str) -> list[Product]:
    """Read what follows the bar: a sum of effects, each of which may join several sources by ^."""
    if slope := re.search(r"([^\s+^(\[]+)\s*\[+([^\],]*)", _outermost(text)):
        raise OptionError(
            f"In {shown(formula)}, a fixed effect cannot have slopes of its own. For a slope in "
            f"each level, put C({slope[1]}):{slope[2].strip()} before the bar."
        )
    effects, tokens = [list[Source]()], list(_tokens(text, formula))
    for (kind, word), (after, sign) in zip(tokens[::2], tokens[1::2], strict=False):
        if kind not in ("column", "expression"):
            break
        source = ColumnSource(word) if kind == "column" else _expression(word)
        if source.names_a_base:
            raise OptionError(f"A fixed effect has no base level, so {word} cannot name one.")
        effects[-1].append(as_column(source))
        if after == "end":
            return list(map(tuple, effects))
        if (after, sign) == ("sign", "+"):
            effects.append([])
        elif (after, sign) != ("sign", "^"):
            break
    raise OptionError(
        f"In {shown(formula)}, {shown(text.strip())} is not a list of fixed effects. Put + between "
        "them, and write a^b for an effect with a level for each pair of a and b. Arithmetic goes "
        "inside I(...), and a name with spaces or signs in `backticks`."
    )


def _refuse_repeats(effects: list[Product], target: Source) -> None:
    for k, effect in enumerate(effects):
        if target in effect:
            raise OptionError(f"{shown(target.text)} is the target, so it cannot be an effect too.")
        if set(effect) in map(set, effects[:k]):
            text = "^".join(source.text for source in effect)
            raise OptionError(f"The fixed effect {shown(text)} is named twice.")


def _without_clashes(
    terms: list[Product], effects: list[Product], parser: _Parser, target: Source
) -> list[Product]:
    """Refuse a smooth term that is crossed with another, or that holds another whole.

    A dot does not stand for a column that has a smooth term of its own.
    """
    if not (count := sum(isinstance(source, Smoothing) for term in terms for source in term)):
        return terms
    if count > MAX_SMOOTHS:
        raise OptionError(f"A formula may have {MAX_SMOOTHS} smooth terms, and this has {count}.")
    repeats, lone = set[Product](), {term[0] for term in terms if len(term) == 1}
    lone |= {parser.spelt(as_column(source)) for source in lone}
    for term in terms:
        if not (smoothings := [source for source in term if isinstance(source, Smoothing)]):
            continue
        if len(term) > 1:
            raise OptionError(
                f"{shown(written(term))} multiplies a smooth term. Write s(x, z) for a surface, or "
                "s(x, by=g) for a curve in each level."
            )
        (smoothing,) = smoothings
        inside = [parser.spelt(margin.source) for margin in smoothing.margins]
        if target in inside:
            raise OptionError(f"{shown(target.text)} is the target, so it cannot be a term too.")
        if len(inside) > 1 or smoothing.margins[0].period:
            continue
        column = parser.spelt(as_column(inside[0]))
        if (column,) in terms and parser.is_only_in_dot(column):
            repeats.add((column,))
        elif (column,) in effects or not lone.isdisjoint(inside):
            raise OptionError(
                f"{smoothing.text} already includes {column.text}, so the two cannot be told "
                "apart. Leave one of them out."
            )
    return [term for term in terms if term not in repeats]


def parse_target(text: str, names: list[str]) -> Source:
    """Read a target that has no formula as the left side of one."""
    refuse_too_long(text)
    return _target(_with_names_quoted(text, names))


def _target(text: str) -> Source:
    """The left side is arithmetic, so `a - b` is a difference."""
    text = text.strip()
    if name := re.fullmatch(r"`([^`]*)`|(\w+)", text):
        return ColumnSource(name[1] or name[2] or "")
    return _expression(text[1:-1] if text[:1] + text[-1:] == "{}" else text)


@lru_cache(REMEMBERED)
def _expression(text: str, is_term: bool = False) -> Source:
    try:
        if is_term and re.match(rf"{SMOOTH}\s*\(", text):
            return Smoothing(Smoothing(text).canonical)
        return source_of(text)
    except GradfitError:
        raise
    except RecursionError, ValueError:
        raise _unreadable(text, "it is nested too deep, or has too long a number") from None


def _sides(text: str) -> list[str]:
    """Split the text at each ~ outside quotes."""
    if "~" not in text:
        return [text]
    tildes = [sign.start() for sign in _TILDE.finditer(text) if sign[0] == "~"]
    ends = zip([-1, *tildes], [*tildes, len(text)], strict=True)
    return [text[start + 1 : stop] for start, stop in ends]


def _outermost(text: str) -> str:
    """Blank out whatever is inside quotes, round brackets or braces."""
    depth, kept = 0, []
    for sign in QUOTED.sub(lambda quoted: "_" * len(quoted[0]), text):
        depth -= sign in ")}"
        kept.append("_" if depth > 0 else sign)
        depth += sign in "({"
    return "".join(kept)


def _split(text: str, sign: str) -> list[str]:
    """Split the text at each such sign outside quotes and brackets."""
    if sign not in text:
        return [text]
    places = [k for k, other in enumerate(_outermost(text)) if other == sign]
    return [text[start + 1 : stop] for start, stop in pairwise([-1, *places, len(text)])]


def _with_names_quoted(formula: str, names: list[str]) -> str:
    """Put backticks around the names of columns that need them, so that the user need not."""
    awkward = [
        name
        for name in names
        if name in formula
        and (not name.isidentifier() or keyword.iskeyword(name))
        and name not in _EXPRESSION_WORDS
        and re.search(r"[^\W\d]", name)
        and "`" not in name
    ]
    if not awkward:
        return formula

    def quoted(match: re.Match[str]) -> str:
        if (name := match[1]) is None:
            return match[0]
        pieces = [piece.strip() for piece in re.split(r"[-+*/:^|]", name)]
        if len(pieces) > 1 and set(pieces) <= {*names, "0", "1"}:
            raise OptionError(
                f"{shown(name)} is a column, and can also be read as a formula of other columns. "
                f"Write `{name}` for the column, or space its signs differently for the formula."
            )
        return f"`{name}`"

    choices = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True)))
    return re.sub(rf"""`[^`]*`|(?<![\w.])({choices})(?![\w.])|'[^']*'|"[^"]*\"""", quoted, formula)


def _unreadable(formula: str, reason: str) -> OptionError:
    return OptionError(
        f"The formula {shown(formula)} cannot be read: {reason}. Put arithmetic inside I(...), and "
        "a name with spaces or signs in `backticks`."
    )


def _tokens(text: str, formula: str) -> Iterator[_Token]:
    place, text = 0, text.rstrip()
    while place < len(text):
        if not (match := _TOKEN.match(text, place)):
            raise _unreadable(formula, f"{shown(text[place:].strip())} is not a term")
        start, place, word = place, match.end(), match["word"]
        if match["call"] or match["brace"]:
            place = _after_closing(text, place, formula)
            inside = text[start:place] if match["call"] else text[match.end() : place - 1]
            yield _Token("expression", inside.strip())
        elif match["quoted"]:
            yield _Token("column", match["quoted"][1:-1])
        elif match["sign"]:
            yield _Token("sign", match["sign"])
        elif word == ".":
            yield _Token("dot", word)
        else:
            yield _Token("number" if _NUMBER.fullmatch(word) else "column", word)
    yield _Token("end", "")


def _after_closing(text: str, start: int, formula: str) -> int:
    """Return the place just after the bracket that closes the one before `start`."""
    depth = 1
    for match in re.compile(QUOTED.pattern + r"|[(){}]").finditer(text, start):
        depth += (match[0] in ("(", "{")) - (match[0] in (")", "}"))
        if not depth:
            return match.end()
    raise _unreadable(formula, "a bracket is not closed")


def written(term: Product) -> str:
    return ":".join(source.text for source in term)


def _operand(term: Product) -> str:
    """Return the term as it would be written inside I(...)."""
    return " * ".join(
        f"`{source.text}`" if source.is_column and not source.text.isidentifier() else source.text
        for source in term
    )


class _Parser:
    """Expands the right side of a formula by recursive descent, with R's order of operators."""

    def __init__(
        self,
        formula: str,
        tokens: list[_Token],
        find: Callable[[str], str | None],
        dot: list[str] | None,
        spellings: dict[str, Source],
    ) -> None:
        """All the parts of a formula share their `spellings`."""
        self.intercept: bool | None = None  # The last 0 or 1 sets this, if there is one.
        self._formula, self._pending, self._find, self._dot = formula, tokens[::-1], find, dot
        self._in_dot = frozenset(dot or ())
        self._spellings = spellings
        self._named = set[Source]()  # These were written out, and not only given by a dot.
        self._removing = False  # This is true under an odd number of minus signs.
        self._constants = self._dots = self._products = 0  # These count what was met so far.

    def parse(self) -> Terms:
        try:
            terms = self._sum()
        except RecursionError:
            raise _unreadable(self._formula, "it is nested too deep") from None
        if self._pending[-1].kind != "end":
            raise self._unexpected()
        return terms

    def spelt(self, source: Source) -> Source:
        """A column goes by its first spelling, so that `Area` and `area` are one factor."""
        if not source.is_column:
            return source
        return self._spellings.setdefault(self._find(source.text) or source.text, source)

    def is_only_in_dot(self, source: Source) -> bool:
        return source not in self._named

    def _take(self, *signs: str) -> str | None:
        kind, text = self._pending[-1]
        return self._pending.pop().text if kind == "sign" and text in signs else None

    def _unexpected(self) -> OptionError:
        kind, text = self._pending[-1]
        if (kind, text) == ("sign", "|"):
            return OptionError(
                f"{shown(self._formula)} has a bar inside brackets, as a random effect would. For "
                "fixed effects, end the formula with them, as in 'y ~ x | firm'."
            )
        reason = "it ends too soon" if kind == "end" else f"{shown(text)} is out of place"
        return _unreadable(self._formula, reason)

    def _sum(self) -> Terms:
        terms = self._summand()
        while sign := self._take("+", "-"):
            if sign == "+":
                _extend(terms, self._summand())
            else:
                self._remove(terms, self._summand)
        return terms

    def _summand(self) -> Terms:
        """Most are one column, which need not descend through every operator."""
        pending = self._pending
        if pending[-1].kind != "column" or pending[-2] not in _AFTER_SUMMAND:
            return self._product()
        self._named.add(source := self.spelt(ColumnSource(pending.pop().text)))
        return {frozenset([source]): (source,)}

    def _remove(self, terms: Terms, read: Callable[[], Terms]) -> None:
        self._removing = not self._removing
        unwanted = read()
        self._removing = not self._removing
        for factors, term in unwanted.items():
            if terms.pop(factors, None) is None and not any(map(self._is_left_out, term)):
                raise OptionError(
                    f"In {shown(self._formula)}, - {written(term)} removes nothing, since that is "
                    "not among the terms before it. Put arithmetic inside I(...)."
                )

    def _is_left_out(self, source: Source) -> bool:
        """Return whether it is a column that the dot has left out, which depends on the rows."""
        name = self._find(source.text) if source.is_column and self._dot is not None else None
        return name is not None and name not in self._in_dot

    def _product(self, level: int = 0) -> Terms:
        if level == len(_PRODUCTS):
            return self._signed()
        constants, dots = self._constants, self._dots
        left = self._product(level + 1)
        while sign := self._take(*_PRODUCTS[level]):
            right = self._product(level + 1)
            self._refuse_constants(constants)
            if len(left) == 1 and left.keys() == right.keys() and self._dots == dots:
                (term,) = left.values()
                raise self._self_crossing(term, f"{sign}{written(term)}", 2)
            left = self._multiplied(sign, left, right)
        return left

    def _multiplied(self, sign: str, left: Terms, right: Terms) -> Terms:
        if sign == "/":
            return _extend(left, self._crossed([_union(left.values())], right.values()))
        if sign == "%in%":
            return self._crossed(left.values(), [_union(right.values())])
        crossed = self._crossed(left.values(), right.values())
        return crossed if sign == ":" else _extend(_extend(left, right), crossed)

    def _crossed(self, left: Iterable[Product], right: Iterable[Product]) -> Terms:
        terms: Terms = {}
        for first in left:
            for second in right:
                term = _union([first, second])
                self._spend(1 + len(term) // (2 * MAX_FACTORS))
                terms.setdefault(frozenset(term), term)
        return terms

    def _spend(self, products: int) -> None:
        self._products += products
        if self._products > MAX_PRODUCTS:
            raise OptionError(
                f"{shown(self._formula)} expands to more than {MAX_PRODUCTS:,} terms."
            )

    def _signed(self) -> Terms:
        if (sign := self._take("+", "-")) != "-":
            return self._signed() if sign else self._power()
        self._remove({}, self._signed)
        return {}

    def _power(self) -> Terms:
        constants, dots = self._constants, self._dots
        base = terms = self._atom()
        if not (sign := self._take("^", "**")):
            return base
        self._refuse_constants(constants)
        kind, text = self._pending.pop()
        if kind != "number" or not re.fullmatch("[1-9][0-9]{0,8}", text):
            raise _unreadable(self._formula, "the power of terms must be a whole number from 1")
        if len(base) == 1 and text != "1" and self._dots == dots:
            raise self._self_crossing(next(iter(base.values())), sign + text, int(text))
        for _ in range(min(int(text), len(base)) - 1):
            terms = self._crossed(terms.values(), base.values())
        return terms

    def _self_crossing(self, term: Product, operation: str, power: int) -> OptionError:
        """Crossing a term with itself does nothing, so it was surely meant as arithmetic."""
        name, operand = written(term), _operand(term)
        operand = f"({operand})" if len(term) > 1 else operand
        return OptionError(
            f"In a formula, {name}{operation} is just {name}. For its power, write "
            f"I({operand}**{power})."
        )

    def _refuse_constants(self, before: int) -> None:
        if self._constants > before:
            raise _unreadable(self._formula, "0 and 1 set the intercept, and cannot be multiplied")

    def _atom(self) -> Terms:
        if self._take("("):
            terms = self._sum()
            if not self._take(")"):
                raise self._unexpected()
            return terms
        if self._pending[-1].kind in ("sign", "end"):
            raise self._unexpected()
        kind, text = self._pending.pop()
        if kind == "number":
            if float(text) not in (0, 1):
                raise _unreadable(self._formula, f"the number {shown(text)} is not a term")
            self._constants += 1
            self.intercept = bool(float(text)) != self._removing
            return {}
        if kind == "dot":
            self._dots += 1
            self._spend(len(self._in_dot))
            sources = map(self.spelt, map(ColumnSource, self._dot or ()))
            return {frozenset([source]): (source,) for source in sources}
        source = ColumnSource(text) if kind == "column" else _expression(text, True)
        self._named.add(self.spelt(source))
        term = _union([tuple(map(self.spelt, factors_of(source)))])
        return {frozenset(term): term}


def _extend(terms: Terms, more: Terms) -> Terms:
    """A term that comes again keeps its first place, and the first order of its factors."""
    for factors, term in more.items():
        terms.setdefault(factors, term)
    return terms


def _union(terms: Iterable[Product]) -> Product:
    return tuple(dict.fromkeys(source for term in terms for source in term))
