"""Titled lines and tables, which the terminal and HTML both render."""

from dataclasses import dataclass, field

lazy import jinja2


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    text_columns: int = 1  # This many columns are aligned left, and the rest right.
    notes: list[str] = field(default_factory=list)  # These come under the table.
    is_finding: bool = False  # A page puts such a section before its pictures.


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


def p_value(value: float) -> str:
    return "" if value != value else "<0.0001" if value < 0.0001 else f"{value:.4f}"


def estimate_titles(level: float) -> list[str]:
    percent = f"{100 * level:g}%"
    return ["estimate", "std. error", "t", "p-value", f"{percent} low", f"{percent} high"]


def at_quantile(quantile: float | None) -> str:
    return "" if quantile is None else f" at quantile {quantile:.12g}"
