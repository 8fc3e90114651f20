"""Titled lines and tables, which the terminal and HTML both render."""

from dataclasses import dataclass, field

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy import jinja2

from gradfit.text import printable


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    text_columns: int = 1  # This many columns are aligned left, and the rest right.
    notes: list[str] = field(default_factory=list)  # These come under the table.
    footer: int = 0  # This many last rows are about the fits, and not about their terms.


def show(sections: list[Section], console: Console) -> None:
    """Print every cell whole, as plain text: nothing from a user's file is markup."""
    console.width = 10_000
    for k, section in enumerate(sections):
        console.print(Text("\n" * (k > 0) + printable(section.title), "bold"))
        for line in section.lines:
            console.print(Text(printable(line)))
        if section.rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, safe_box=True)
            for j, name in enumerate(section.header):
                table.add_column(
                    Text(printable(name)), justify="left" if j < section.text_columns else "right"
                )
            for row in section.rows:
                table.add_row(*(Text(printable(cell)) for cell in row))
            console.print(table)
        for line in section.notes:
            console.print(Text(printable(line)))


def render(template: str, **values: object) -> str:
    """Fill one of the HTML templates beside this file. Every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("gradfit.display", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template(template).render(**values)


def number(value: float | None, digits: int = 6) -> str:
    if value is None or value != value:
        return ""
    if 10**digits <= abs(value) < 1e13:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def at_quantile(quantile: float | None) -> str:
    return "" if quantile is None else f" at quantile {quantile:.12g}"
