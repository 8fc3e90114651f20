"""Tables of coefficients as Markdown, LaTeX and CSV. No name in them becomes markup."""

import csv
import io
import re

from gradfit.display.regression import Column, table_of
from gradfit.inference.coefficients import COLUMNS
from gradfit.tables.writing import as_spreadsheet_text
from gradfit.text import printable

_LATEX = {ord(sign): "\\" + sign for sign in "&%$#_{}"} | {
    ord(sign): command
    for sign, command in {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # After the end of a row, these two would be read as part of it.
        "*": "{*}",
        "]": "{]}",
        "²": "$^2$",
    }.items()
}
# An estimate with its stars, or an error in its brackets.
_NUMBER = re.compile(r"(\(?-?[\d,.]+)(?:e\+?(-?)0*(\d+))?(\)?)(\**)")


def markdown(columns: list[Column]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$&~!]", r"\\\g<0>", printable(cell))

    table = table_of(columns)
    header, *rows = (
        "| " + " | ".join(map(text, row)) + " |" for row in [table.header, *table.rows]
    )
    rule = "|:---|" + "---:|" * (len(table.header) - 1)
    return "\n\n".join(["\n".join([header, rule, *rows]), *map(text, table.notes)]) + "\n"


def latex(columns: list[Column]) -> str:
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

    table = table_of(columns)
    rows = [" & ".join([text(name), *map(value, cells)]) + r" \\" for name, *cells in table.rows]
    if table.footer:
        rows.insert(-table.footer, r"\hline")
    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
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


def delimited(columns: list[Column]) -> str:
    """Plain numbers in long form, since a spreadsheet reads an error in brackets as negative."""
    page, named = io.StringIO(), bool(columns[0].model)
    writer = csv.writer(page, lineterminator="\n")
    writer.writerow(["model"] * named + ["term", "quantile", *COLUMNS])
    for column in columns:
        model = re.sub(r"^\((\d+)\)$", r"\1", column.model)
        for term, numbers in column.numbers.items():
            names = map(as_spreadsheet_text, [model] * named + [term])
            writer.writerow([*names, column.quantile, *(x if x == x else "" for x in numbers)])
    return page.getvalue()
