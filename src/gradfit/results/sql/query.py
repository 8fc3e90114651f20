"""A graph as a query, in which a value that is used twice is computed once, in an earlier step."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sqlglot import Generator, exp

from gradfit.design.scalar.graph import Node, in_order
from gradfit.errors import OptionError
from gradfit.results.sql.dialects import Dialect
from gradfit.results.sql.expressions import (
    ROWS,
    Sql,
    call,
    cast,
    expression,
    identifier,
    literal,
    number,
    repeats,
)

# A lookup among more keys than this is a join, since a CASE tries each in turn.
MANY_KEYS = 100
# A value that is nested this deep gets a name, which keeps within every database's limit on depth.
MAX_DEPTH = 12
# SQLite before 3.48 takes few arguments in one call.
MAX_ARGUMENTS = 100
# What the query names for its own use starts with this.
OWN = "_gradfit_"


class Query:
    def __init__(self, outputs: Mapping[str, Node], dialect: Dialect) -> None:
        self._dialect, self._same = dialect, in_order(outputs.values())
        self._outputs = {name: self._same[node] for name, node in outputs.items()}
        nodes = list(dict.fromkeys(self._same.values()))
        joined = [node for node in nodes if node.op == "find" and len(node.data) > MANY_KEYS]
        self._joined = {node: f"{OWN}levels_{k}" for k, node in enumerate(joined, 1)}
        self._refuse_over(
            dialect.max_joins, len(joined), f"joins, for over {MANY_KEYS} levels each"
        )
        self._plan(nodes)

    def text(self, table: str, schema: str | None) -> str:
        source = exp.Table(
            this=identifier(table), db=schema and identifier(schema), alias=_alias(ROWS)
        )
        if not self._steps:
            query = self._from_rows([_all_of(ROWS), *self._predictions()], source)
        else:
            query = self._in_steps(source) if self._dialect.has_except else self._lateral(source)
        levels = [self._levels(node, name) for node, name in self._joined.items()]
        if tables := [*levels, *query.ctes]:
            query.set("with_", exp.With(expressions=tables))
        # Laying the query out would turn this word into a line break.
        texts = (leaf.name for leaf in query.find_all(exp.Literal, exp.Identifier))
        pretty = not any(Generator.SENTINEL_LINE_BREAK in text for text in texts)
        text = query.sql(self._dialect.name, copy=False, pretty=pretty)
        self._refuse_over(self._dialect.max_length, len(text), "characters")
        return text

    def _args(self, node: Node) -> list[Node]:
        return [self._same[arg] for arg in node.args]

    def _uses(self, nodes: Sequence[Node]) -> Counter[Node]:
        """Count each node's uses. One that an expression repeats counts as two."""
        uses = Counter(self._outputs.values())
        for node in reversed(nodes):
            if uses[node] and node not in self._joined:  # A join spells out its key for itself.
                for arg, twice in zip(self._args(node), repeats(node, self._dialect), strict=True):
                    uses[arg] += 2 if twice else 1
        return uses

    def _plan(self, nodes: Sequence[Node]) -> None:
        """Choose the nodes that get a name, and the step in which each does."""
        uses = self._uses(nodes)
        self._names, self._steps = dict[Node, str](), list[list[Node]]()
        self._needs: dict[Node, set[Node]] = {}  # These are the named nodes that it refers to.
        depths, steps = dict[Node, int](), dict[Node, int]()
        for node in (node for node in nodes if uses[node]):
            args = [] if node in self._joined else self._args(node)
            self._needs[node] = needs = self._needed_by(args)
            depths[node] = 1 + max((depths[arg] for arg in args), default=0)
            is_shared = uses[node] > 1 and node.op != "constant"
            is_carried = node in self._joined and self._dialect.has_except
            if is_shared or is_carried or depths[node] > MAX_DEPTH:
                steps[node] = step = 1 + max((steps[need] for need in needs), default=-1)
                if step == len(self._steps):
                    self._steps.append([])
                self._steps[step].append(node)
                self._names[node], depths[node] = f"{OWN}{len(self._names) + 1}", 0

    def _needed_by(self, nodes: Iterable[Node]) -> set[Node]:
        return set().union(
            *({node} if node in self._names else self._needs[node] for node in nodes)
        )

    def _value(self, node: Node, by_name: bool = True) -> Sql:
        if by_name and node in self._names:
            return exp.column(self._names[node])
        return self._spelt_out(node, by_name)

    def _spelt_out(self, node: Node, by_name: bool = True) -> Sql:
        if node in self._joined:
            return exp.column(f"{OWN}code", self._joined[node])
        return expression(
            node, [self._value(arg, by_name) for arg in self._args(node)], self._dialect
        )

    def _defined(self, step: Sequence[Node]) -> list[Sql]:
        return [
            _named(self._spelt_out(node), exp.to_identifier(self._names[node])) for node in step
        ]

    def _predictions(self) -> list[Sql]:
        return [_named(self._value(node), identifier(name)) for name, node in self._outputs.items()]

    def _from_rows(self, columns: list[Sql], source: Sql) -> exp.Select:
        query = _select(columns, source)
        for node, name in self._joined.items():
            key = self._value(self._args(node)[0], by_name=False)
            on = exp.EQ(this=exp.column(f"{OWN}key", name), expression=key)
            query.append("joins", exp.Join(this=_table(name), side="LEFT", on=on))
        return query

    def _levels(self, node: Node, name: str) -> exp.CTE:
        """Return the table of keys and codes that a long lookup joins."""
        names = [exp.to_identifier(OWN + column) for column in ("key", "code")]
        if self._dialect.name == "sqlite":  # It makes no index for a very long list of VALUES.
            pairs = call("JSON_EACH", literal(json.dumps(node.data), self._dialect))
            columns = [_named(_item(exp.column("value"), k), names[k]) for k in range(2)]
            query = _select(columns, exp.Table(this=pairs))
            return exp.CTE(this=query, alias=_alias(name), materialized=True)
        rows = [[literal(key, self._dialect), number(code)] for key, code in node.data]
        if isinstance(node.data[0][0], float):
            rows[0][0] = cast(rows[0][0], "DOUBLE")
        if self._dialect.name == "bigquery":
            structs = [exp.Struct(expressions=row) for row in rows]
            structs[0].set("expressions", list(map(_named, rows[0], names, strict=True)))
            array = exp.Unnest(expressions=[exp.Array(expressions=structs)])
            return exp.CTE(this=_select([exp.Star()], array), alias=_alias(name))
        values = exp.Values(expressions=[exp.Tuple(expressions=row) for row in rows])
        return exp.CTE(
            this=values, alias=exp.TableAlias(this=exp.to_identifier(name), columns=names)
        )

    def _in_steps(self, source: Sql) -> exp.Select:
        """Each step adds its values to the table's columns, and the last leaves them all out."""
        self._refuse_over(self._dialect.max_columns, len(self._names), "columns in one step")
        first, *later = ([_all_of(ROWS), *self._defined(step)] for step in self._steps)
        steps = [self._from_rows(first, source)]
        steps += [_select(columns, _step(k, ROWS)) for k, columns in enumerate(later, 1)]
        rest = exp.Star(except_=list(map(exp.column, self._names.values())))
        return _with(steps, _select([rest, *self._predictions()], _step(len(steps), ROWS)))

    def _lateral(self, source: Sql) -> exp.Select:
        """The steps see one row of the table at a time, and pass on only what is still needed."""
        steps, live = list[exp.Select](), self._needed_by(self._outputs.values())
        for k, step in reversed(list(enumerate(self._steps))):
            carried = sorted(live := live.difference(step), key=lambda node: node.serial)
            columns = [*map(self._value, carried), *self._defined(step)]
            self._refuse_over(self._dialect.max_columns, len(columns), "columns in one step")
            steps.insert(0, _select(columns, _step(k) if k else None))
            # With an offset, a database cannot copy the step's values into each of their uses.
            steps[0].set("offset", exp.Offset(expression=number(0)))
            live = live.union(*map(self._needs.__getitem__, step))
        name = f"{OWN}predicted"
        if self._dialect.name == "sqlite":
            columns, lateral = self._through_json(steps, name)
        else:
            inner = _with(steps, _select(self._predictions(), _step(len(steps))))
            columns = [_all_of(name)]
            lateral = exp.Lateral(this=exp.Subquery(this=inner), alias=_alias(name))
        query = self._from_rows([_all_of(ROWS), *columns], source)
        query.append("joins", exp.Join(this=lateral, kind="CROSS"))
        return query

    def _through_json(self, steps: list[exp.Select], name: str) -> tuple[list[Sql], Sql]:
        """SQLite has no lateral join, but it can join a row to the one item of a JSON array."""
        self._refuse_over(MAX_ARGUMENTS, len(self._outputs), "quantiles")
        packed = call("JSON_ARRAY", call("JSON_ARRAY", *map(self._value, self._outputs.values())))
        inner = exp.Subquery(this=_with(steps, _select([packed], _step(len(steps)))))
        columns = [
            _named(_item(exp.column("value", name), k), identifier(output))
            for k, output in enumerate(self._outputs)
        ]
        return columns, exp.Table(this=call("JSON_EACH", inner), alias=_alias(name))

    def _refuse_over(self, limit: int | None, count: int, things: str) -> None:
        if limit is not None and count > limit:
            raise OptionError(
                f"The query would have {count:,} {things}, and the limit for {self._dialect.title} "
                f"is {limit:,}. Use another database, or a smaller model."
            )


def _alias(name: str) -> exp.TableAlias:
    return exp.TableAlias(this=exp.to_identifier(name))


def _table(name: str, alias: str | None = None) -> exp.Table:
    return exp.Table(this=exp.to_identifier(name), alias=alias and _alias(alias))


def _step(k: int, alias: str | None = None) -> exp.Table:
    return _table(f"{OWN}step_{k}", alias)


def _named(value: Sql, name: exp.Identifier) -> Sql:
    return exp.Alias(this=value, alias=name)


def _item(array: Sql, k: int) -> Sql:
    return call("JSON_EXTRACT", array, exp.Literal.string(f"$[{k}]"))


def _all_of(table: str) -> Sql:
    return exp.Column(this=exp.Star(), table=exp.to_identifier(table))


def _select(columns: list[Sql], source: Sql | None) -> exp.Select:
    return exp.Select(expressions=columns, from_=None if source is None else exp.From(this=source))


def _with(steps: Sequence[exp.Select], last: exp.Select) -> exp.Select:
    tables = [exp.CTE(this=step, alias=_alias(_step(k).name)) for k, step in enumerate(steps, 1)]
    last.set("with_", exp.With(expressions=tables))
    return last
