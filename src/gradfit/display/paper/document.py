"""A table in a document for Word, with rules as booktabs draws them."""

import io

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.oxml.xmlchemy import BaseOxmlElement
from docx.shared import Inches, Pt
from docx.table import _Cell, _Row
from docx.text.paragraph import Paragraph

from gradfit.display.paper.table import MAX_LABEL, Head, PaperTable, is_aligned, placed

LARGEST_FONT, SMALLEST_FONT = 10, 8
# A digit is half as wide as the font's size, and a cell has a margin of so many points each side.
DIGIT, MARGIN = 0.5, 5.4
_THIN, _THICK = 4, 8  # These widths of rules are in eighths of a point.


def document(table: PaperTable) -> bytes:
    page = docx.Document()
    page.core_properties.author = page.core_properties.comments = ""
    section = page.sections[0]
    section.left_margin = section.right_margin = Inches(1)
    short, long = Inches(8.5), Inches(11)  # This is the page of python-docx's template.
    size, widths = _fitted(table, short.pt - Inches(2).pt)
    if size < SMALLEST_FONT:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = long, short
        size, widths = _fitted(table, long.pt - Inches(2).pt)
    normal = page.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(size)
    normal.paragraph_format.space_after, normal.paragraph_format.line_spacing = Pt(1), 1
    if table.caption:
        caption = page.add_paragraph()
        caption.add_run(table.caption).bold = True
        caption.alignment, caption.paragraph_format.space_after = WD_ALIGN_PARAGRAPH.CENTER, Pt(6)
        caption.paragraph_format.keep_with_next = True
    grid = page.add_table(0, table.width + 1)
    grid.alignment, grid.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(grid.columns, widths, strict=True):
        column.width = Pt(width)
    for heads in table.heads:
        _write_heads(grid.add_row(), table, heads)
    for block in table.blocks:
        for k, row in enumerate(block):
            cells = grid.add_row().cells
            _write(cells[0], row.label)
            for cell, content, extent, width in zip(
                cells[1:], row.cells, table.extents, widths[1:], strict=True
            ):
                if is_aligned(content):
                    point = (width + DIGIT * size * (extent.before - extent.after)) / 2 - MARGIN
                    tabs = _write(cell, str(content)).paragraph_format.tab_stops
                    tabs.add_tab_stop(Pt(point), WD_TAB_ALIGNMENT.DECIMAL)
                else:
                    _write(cell, str(content)).alignment = WD_ALIGN_PARAGRAPH.CENTER
            for cell in cells:
                spacing = cell.paragraphs[0].paragraph_format
                spacing.space_before = Pt(
                    3 if k == 0 or (row.label and not block[k - 1].label) else 0
                )
                spacing.keep_with_next = row is not block[-1] and not block[k + 1].label
                if row is block[-1]:
                    _rule(cell, bottom=_THICK if block is table.blocks[-1] else _THIN)
    if table.notes:
        cells = grid.add_row().cells
        notes = cells[0].merge(cells[-1]).paragraphs[0]
        notes.paragraph_format.space_before = Pt(3)
        notes.add_run("Notes: ").italic = True
        notes.add_run(" ".join(table.notes))
        for run in notes.runs:
            run.font.size = Pt(size - 1)
    page.save(file := io.BytesIO())
    return file.getvalue()


def _fitted(table: PaperTable, room: float) -> tuple[float, list[float]]:
    """Return the largest font at which the table has room, and its columns' widths in points."""
    lengths = [min(table.lengths[0], MAX_LABEL), *table.lengths[1:]]
    size = (room - 2 * MARGIN * len(lengths)) / (DIGIT * (sum(lengths) + len(lengths)))
    size = min(max(int(2 * size) / 2, SMALLEST_FONT / 2), LARGEST_FONT)
    return size, [DIGIT * size * (length + 1) + 2 * MARGIN for length in lengths]


def _write_heads(row: _Row, table: PaperTable, heads: list[Head]) -> None:
    """The heads are repeated on each page."""
    row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    cells, top, is_last = row.cells, _THICK * (heads is table.heads[0]), heads is table.heads[-1]
    _write(cells[0], table.corner * is_last)
    _rule(cells[0], top, _THIN * is_last)
    for start, (text, span) in placed(heads):
        cell = cells[start + 1].merge(cells[start + span])
        paragraph = _write(cell, text)
        paragraph.alignment, paragraph.paragraph_format.space_before = (
            WD_ALIGN_PARAGRAPH.CENTER,
            Pt(2),
        )
        _rule(cell, top, _THIN * is_last)
        if span > 1 and text:  # A paragraph's rule is shorter than a cell's, so neighbours part.
            paragraph._p.get_or_add_pPr().insert(0, _borders("w:pBdr", 0, _THIN))


def _write(cell: _Cell, text: str) -> Paragraph:
    cell.paragraphs[0].add_run(text)
    return cell.paragraphs[0]


def _rule(cell: _Cell, top: int = 0, bottom: int = 0) -> None:
    cell._tc.get_or_add_tcPr().append(_borders("w:tcBorders", top, bottom))


def _borders(tag: str, top: int, bottom: int) -> BaseOxmlElement:
    """python-docx has no interface for borders."""
    borders = OxmlElement(tag)
    for side, width in ("w:top", top), ("w:bottom", bottom):
        if width:
            borders.append(OxmlElement(side, {qn("w:val"): "single", qn("w:sz"): str(width)}))
    return borders
