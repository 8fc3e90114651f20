"""Tables of coefficients as Markdown, LaTeX and CSV. No name in them becomes markup."""

import csv
import io
import math
import re

from gradfit.display.coefficients import tables_of
from gradfit.display.columns import FitColumn
from gradfit.display.sections import Section
from gradfit.inference.coefficients import COLUMNS
from gradfit.results.curves import SIZE_COLUMNS
from gradfit.tables.files.writing import as_spreadsheet_text
from gradfit.text import distinct_from, printable

_LATEX = {ord(sign): "\\" + sign for sign in "&%$#_{}"} | {
    ord(sign): command
    for sign, command in {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # After the command that ends a row, [ or * would be read as part of it.
        "*": "{*}",
        "]": "{]}",
        "²": "$^2$",
    }.items()
}
# This matches an estimate with its stars, or an error in its brackets.
_NUMBER = re.compile(r"(\(?-?[\d,.]+)(?:e\+?(-?)0*(\d+))?(\)?)(\**)")


def markdown(columns: list[FitColumn]) -> str:
    return "\n".join(map(_markdown, tables_of(columns)))


def latex(columns: list[FitColumn]) -> str:
    return "\n".join(map(_latex, tables_of(columns)))


def _markdown(table: Section) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$&~!]", r"\\\g<0>", printable(cell))

    header, *rows = (
        "| " + " | ".join(map(text, row)) + " |" for row in [table.header, *table.rows]
    )
    rule = "|" + ":---|" * table.text_columns + "---:|" * (len(table.header) - table.text_columns)
    return "\n\n".join(["\n".join([header, rule, *rows]), *map(text, table.notes)]) + "\n"


def _latex(table: Section) -> str:
    def text(cell: str) -> str:
        return printable(cell).translate(_LATEX)

    def value(cell: str) -> str:
        if not (match := _NUMBER.fullmatch(cell)):
            return text(cell)
        digits, sign, power, bracket, stars = match.groups()
        scale = rf"\times 10^{{{sign}{power}}}" if power else ""
        return (
            f"${digits.replace(',', '{,}')}{scale}{bracket}"
            + f"{{}}^{{{stars}}}" * bool(stars)
            + "$"
        )

    rows = [" & ".join([text(name), *map(value, cells)]) + r" \\" for name, *cells in table.rows]
    if table.footer:
        rows.insert(-table.footer, r"\hline")
    lines = [
        rf"\begin{{tabular}}{{{('l' * table.text_columns).ljust(len(table.header), 'r')}}}",
        r"\hline",
        " & ".join(map(text, table.header)) + r" \\",
        r"\hline",
        *rows,
        r"\hline",
        r"\end{tabular}",
    ]
    if table.notes:
        lines += ["", rf"{{\footnotesize {text(' '.join(table.notes))}\par}}"]
    return "\n".join(lines) + "\n"


def delimited(columns: list[FitColumn]) -> str:
    """The form is long and plain, since a spreadsheet reads an error in brackets as negative."""
    page, others = io.StringIO(), ["term", "quantile", *COLUMNS]
    sized = any(column.sizes for column in columns)
    if sized:
        others += SIZE_COLUMNS
    by = list(dict.fromkeys(name for column in columns for name in column.group))
    named = any(column.model != ", ".join(column.group.values()) for column in columns)
    writer = csv.writer(page, lineterminator="\n")
    titles = map(as_spreadsheet_text, distinct_from(by, ["model"] * named + others))
    writer.writerow(["model"] * named + [*titles, *others])
    for column in columns:
        model = column.model.removesuffix(", ".join(["", *column.group.values()]))
        labels = [re.sub(r"^\((\d+)\)$", r"\1", model)] * named
        labels += (column.group.get(name, "") for name in by)
        for term in dict.fromkeys([*column.estimates, *column.sizes]):
            numbers = [*column.estimates.get(term, [math.nan] * len(COLUMNS))]
            if sized:
                size = column.sizes.get(term)
                numbers += [size.df, size.importance] if size else [math.nan, math.nan]
            names = map(as_spreadsheet_text, [*labels, term])
            writer.writerow([*names, column.quantile, *(x if x == x else "" for x in numbers)])
    return page.getvalue()
