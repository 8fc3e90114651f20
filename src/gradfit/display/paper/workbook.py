"""A table in a workbook. Its figures are numbers with all their digits, and its text is text."""

import io
import math
from functools import cache

import xlsxwriter

from gradfit.display.paper.table import MINUS, Extent, Figure, PaperTable, placed

_FONT = {"font_name": "Times New Roman", "font_size": 11, "valign": "top"}
_THIN, _THICK = 1, 2  # These are XlsxWriter's codes for borders.
_LINE_POINTS = 13
# Notes are wrapped to the table's width, which is at least this many characters.
MIN_WIDTH = 40


def workbook(table: PaperTable) -> bytes:
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        sheet, styled = (
            book.add_worksheet("Table"),
            cache(lambda **own: book.add_format(_FONT | own)),
        )

        def text(line: int, start: int, span: int, words: str, **style: object) -> None:
            if span > 1:
                sheet.merge_range(line, start, line, start + span - 1, "", styled(**style))
            sheet.write_string(line, start, words, styled(**style))  # This is never a formula.

        sheet.hide_gridlines(2)
        sheet.fit_to_pages(1, 0)
        widths = [length + 3 for length in table.lengths]
        widths[0] += max(MIN_WIDTH - sum(widths), 0)
        for j, width in enumerate(widths):
            sheet.set_column(j, j, width)
        if line := int(bool(table.caption)):
            text(0, 0, table.width + 1, table.caption, bold=True)
        for heads in table.heads:
            top, is_last = _THICK * (heads is table.heads[0]), heads is table.heads[-1]
            text(line, 0, 1, table.corner * is_last, top=top, bottom=_THIN * is_last)
            for start, (words, span) in placed(heads):
                bottom = _THIN * (is_last or (span > 1 and bool(words)))
                text(line, start + 1, span, words, align="center", top=top, bottom=bottom)
            line += 1
        for block in table.blocks:
            for row in block:
                bottom = (_THICK if block is table.blocks[-1] else _THIN) * (row is block[-1])
                text(line, 0, 1, row.label, bottom=bottom)
                for j, (cell, extent) in enumerate(zip(row.cells, table.extents, strict=True), 1):
                    if isinstance(cell, Figure):
                        style = styled(
                            align="center", bottom=bottom, num_format=_format(cell, extent)
                        )
                        sheet.write_number(line, j, cell.value, style)
                    else:
                        text(line, j, 1, cell, align="center", bottom=bottom)
                line += 1
        if table.notes:
            notes = " ".join(["Notes:", *table.notes])
            text(line, 0, table.width + 1, notes, font_size=9, text_wrap=True)
            sheet.set_row(line, _LINE_POINTS * math.ceil(len(notes) / sum(widths)))
    return file.getvalue()


def _format(figure: Figure, extent: Extent) -> str:
    """Write the brackets and stars in a number's format, and pad it to align the decimal point."""
    digits = ("0" if figure.is_scientific else "#,##0") + "." * bool(figure.decimals)
    digits += "0" * figure.decimals + "E+00" * figure.is_scientific
    opening, closing = figure.brackets
    sign, (whole, rest) = MINUS * figure.digits.startswith(MINUS), figure.parts
    before = after = ""
    if not figure.is_centred:
        # An underscore leaves a space as wide as the next character. A star is as wide as a digit.
        spare = extent.before - len(whole.replace(",", "").lstrip(MINUS + opening))
        before = "_0" * spare + "_(" * (not opening) + f"_{MINUS}" * (not sign)
        before += "_," * max((extent.before - 1) // 4 - whole.count(","), 0)
        spare = extent.after - len(rest.strip("." + closing) + figure.stars)
        after = "_0" * spare + "_." * (not figure.decimals) + "_)" * (not closing)
    shown = f'{before}"{opening}{sign}"{digits}"{closing}{figure.stars}"{after}'.replace('""', "")
    return f"{shown};{shown}"  # The second is for a negative number, and stops a second sign.
