"""A table in LaTeX, by packages that every distribution has."""

import re
import unicodedata

from gradfit.display.labels import SUPERSCRIPTS
from gradfit.display.paper.table import (
    MAX_LABEL,
    MINUS,
    Cell,
    Figure,
    Head,
    PaperTable,
    Row,
    placed,
)

# A table with more lines than this breaks across pages.
PAGE_LINES = 44
# A line of a page holds about this many characters. A wider table is scaled down if it has to be.
LINE_LENGTH = 66

_MATH = {
    MINUS: "-", "×": r"\times", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx",
    "∞": r"\infty", "√": r"\surd", "∑": r"\Sigma", "∆": r"\Delta", "∈": r"\in", "∂": r"\partial",
    "<": "<", ">": ">", "|": "|", "\N{PRIME}": "'",
}  # fmt: skip
_SPECIALS = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"${command}$" for sign, command in _MATH.items()}
    # After the command that ends a row, [ or * would be read as part of it.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
    }
)
_RAISED, _LOWERED = "".join(map(chr, SUPERSCRIPTS.values())), "₀₁₂₃₄₅₆₇₈₉"
_LEVELLED = str.maketrans(_RAISED + _LOWERED, "-" + 2 * "0123456789")
# LaTeX has a command for each of these Greek letters, since none looks like a Latin one.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_WORD = re.compile("[\u0370-\u03ff]{3}")


def latex(table: PaperTable) -> str:
    is_long = len(table.rows) > PAGE_LINES
    is_wide = not is_long and _length(table) > LINE_LENGTH
    packages = ["booktabs", "dcolumn", "longtable" if is_long else "threeparttable"]
    needs = rf"% The preamble needs \usepackage{{{','.join(packages + ['graphicx'] * is_wide)}}}."
    return "\n".join([needs, *(_long(table) if is_long else _short(table, is_wide))]) + "\n"


def _length(table: PaperTable) -> int:
    return min(table.lengths[0], MAX_LABEL) + sum(table.lengths[1:]) + 2 * table.width


def _short(table: PaperTable, is_wide: bool) -> list[str]:
    lines = [r"\begin{threeparttable}", rf"\begin{{tabular}}{{{_columns(table)}}}"]
    lines += [*_heads(table), *_body(table), r"\bottomrule", r"\end{tabular}"]
    if table.notes:
        lines += [r"\begin{tablenotes}[flushleft]\footnotesize\setlength{\labelsep}{0pt}"]
        lines += [rf"\item {_notes(table)}", r"\end{tablenotes}"]
    lines.append(r"\end{threeparttable}%" if is_wide else r"\end{threeparttable}")
    if is_wide:
        lines = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *lines, "}"]
    if caption := _caption(table):
        head = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip"]
        return [*head, *lines, r"\end{table}"]
    return [r"\noindent", *lines]


def _long(table: PaperTable) -> list[str]:
    """A table that breaks across pages cannot be scaled, so a wide one gets a smaller font."""
    size = r"\scriptsize\setlength{\tabcolsep}{3pt}" if _length(table) > LINE_LENGTH else r"\small"
    lines = ["{" + size, rf"\begin{{longtable}}{{{_columns(table)}}}"]
    if caption := _caption(table):
        lines += [caption + r" \\", *_heads(table), r"\endfirsthead"]
    lines += [*_heads(table), r"\endhead", r"\bottomrule", r"\endfoot", *_body(table)]
    lines.append(r"\end{longtable}}")
    return lines + [rf"{{\noindent\footnotesize {_notes(table)}\par}}"] * bool(table.notes)


def _caption(table: PaperTable) -> str:
    label = rf"\label{{{table.latex_label}}}" if table.latex_label else ""
    return rf"\caption{{{escaped(table.caption)}}}{label}" if table.caption or label else ""


def _columns(table: PaperTable) -> str:
    wrapped = r">{\raggedright\hangindent=1em\arraybackslash}p{17em}"
    columns = [wrapped if table.lengths[0] > MAX_LABEL else "l"]
    # The package leaves room for the point itself.
    columns += (f"D{{.}}{{.}}{{{before}.{max(after - 1, 0)}}}" for before, after in table.extents)
    return "@{}" + " ".join(columns) + "@{}"


def _heads(table: PaperTable) -> list[str]:
    lines = [r"\toprule"]
    for row in table.heads:
        is_last = row is table.heads[-1]
        lines.append(_line(table.corner * is_last, [_centred(*head) for head in row]))
        rules = (_rule(start, head) for start, head in placed(row) if head.span > 1 and head.text)
        lines += filter(None, [r"\midrule" if is_last else "".join(rules)])
    return lines


def _rule(start: int, head: Head) -> str:
    return rf"\cmidrule(lr){{{start + 2}-{start + 1 + head.span}}}"


def _body(table: PaperTable) -> list[str]:
    lines: list[str] = []
    for block in table.blocks:
        lines += [r"\midrule"] * bool(lines)
        following: list[Row | None] = [*block[1:], None]
        for row, after in zip(block, following, strict=True):
            # A page never breaks between an estimate and its error, and a gap follows the pair.
            ending = "" if not after else "*" if not after.label else "" if row.label else "[3pt]"
            lines.append(_line(row.label, list(map(_cell, row.cells))) + ending)
    return lines


def _line(label: str, cells: list[str]) -> str:
    # After a rule of booktabs, a bracket would be read as part of it.
    start = escaped(label).replace("(", "{(}", label.startswith("("))
    return " & ".join([start, *cells]) + r" \\"


def _centred(text: str, span: int = 1) -> str:
    return rf"\multicolumn{{{span}}}{{c}}{{{escaped(text)}}}"


def _cell(cell: Cell) -> str:
    """The figures of a column of dcolumn's are set as mathematics."""
    if not isinstance(cell, Figure) or cell.is_centred:
        return _centred(str(cell)) if cell else ""
    text = re.sub("[{}]", r"\\\g<0>", "".join(cell.parts))
    text = text.replace(MINUS, "-").replace(",", "{,}").replace("×", r"{\times}")
    text = re.sub(f"[{_RAISED}]+", lambda power: f"^{{{power[0].translate(_LEVELLED)}}}", text)
    return text + (f"{'{}' * cell.is_scientific}^{{{cell.stars}}}" if cell.stars else "")


def _notes(table: PaperTable) -> str:
    notes = escaped(" ".join(table.notes))
    return r"\emph{Notes:} " + re.sub(
        r"((?:\{\*\})+) p \$<\$ ([\d.]+\d)",
        lambda legend: f"$^{{{'*' * legend[1].count('*')}}}p<{legend[2]}$",
        notes,
    )


def escaped(text: str) -> str:
    """LaTeX reads accented Latin letters as they are. Other scripts need a font of their own."""
    text = re.sub(r"(?<!\S)'", "\N{LEFT SINGLE QUOTATION MARK}", text)
    text = re.sub(r'(?<![^\s(])"', "“", text).replace('"', "”")
    text = re.sub("-(?=-)", "-{}", text.translate(_SPECIALS))
    text = re.sub(f"[{_RAISED}]+", lambda run: f"$^{{{run[0].translate(_LEVELLED)}}}$", text)
    text = re.sub(f"[{_LOWERED}]+", lambda run: f"$_{{{run[0].translate(_LEVELLED)}}}$", text)
    return text if _GREEK_WORD.search(text) else re.sub(f"[{_GREEK}]", _greek, text)


def _greek(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name if letter[0].islower() else name.title()}$"
