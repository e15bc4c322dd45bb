"""A table for `\\input` in a paper. It needs booktabs alone, and is never wider than the page or the column."""

from collections.abc import Iterator, Sequence

from study.reporting import formats
from study.reporting.report import layout
from study.reporting.report.table import Cell, Table

PAGE, COLUMN = 487, 234  # points: 6.75 and 3.25 inches
_SIZE, _GAP = 9, 8
# In ems, and no less than in Computer Modern, which is wider than Times.
_WIDTHS = {
    letter: width
    for letters, width in {
        "il.,:;'![]": 0.3,
        " fj-": 0.35,
        "rst()": 0.41,
        "cez": 0.46,
        "0123456789ago/–_": 0.52,
        "w+−±×<>=&#": 0.81,
        "m%": 0.86,
        "MW@…": 1.06,
    }.items()
    for letter in letters
}
_CODE, _CODE_POINT = 0.53, 5.5
_BOLD, _SMALL = 1.16, 0.88  # factors, of which the second is for a deviation


def ems(cell: Cell) -> float:
    """At least the width of a cell as LaTeX sets it."""
    text = sum(_letter(letter, cell.code) for letter in cell.text) * (_BOLD if cell.strong else 1)
    return text + _SMALL * sum(_letter(letter, False) for letter in str(cell).removeprefix(cell.text))


def _letter(letter: str, is_code: bool) -> float:
    if not letter.isascii() and "U+" in formats.latex_text(letter):
        return _CODE_POINT
    if is_code and letter.isascii() and letter not in "_{}\\<>|~^":
        return _CODE
    return _WIDTHS.get(letter, 0.81 if letter.isupper() or not letter.isascii() else 0.58)


def of(table: Table) -> str:
    medium = layout.Medium(COLUMN if table.is_narrow else PAGE, _GAP, lambda cell: _SIZE * ems(cell))
    parts = layout.parts(table, medium)
    needed = max(sum(each.width + _GAP for each in part) - _GAP for part in parts)
    width = min(medium.width, max(COLUMN, round(needed + 1)))
    notes = [*(table.warnings if table.in_paper is None else table.in_paper), *table.footnotes]
    lines = [rf"\begin{{minipage}}{{{width}pt}}\fontsize{{{_SIZE}}}{{11}}\selectfont\setlength{{\tabcolsep}}{{4pt}}"]
    for place, part in enumerate(parts):
        lines += [*[r"\par\medskip"] * bool(place), *_tabular(table, part, medium, width)]
    if notes:
        lines.append(r"\par\smallskip\fontsize{8}{9.5}\selectfont\raggedright")
        lines += [f"{_paragraph(note, medium, width)}\\par" for note in notes]
    return "\n".join([*lines, r"\end{minipage}%", ""])


def _tabular(table: Table, part: Sequence[layout.Fitted], medium: layout.Medium, width: float) -> Iterator[str]:
    sides = ["r" if each.column.numeric else "l" for each in part]

    def row(cells: Sequence[Cell], anchor: str) -> str:
        own = zip(cells, part, sides, strict=True)
        return " & ".join(_stacked(medium.lines(cell, each.width), side, anchor) for cell, each, side in own) + r" \\"

    yield rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{''.join(sides)}@{{}}}}"
    yield from (r"\toprule", row([Cell(each.column.heading) for each in part], "b"), r"\midrule")
    for place, start in enumerate(table.starts):
        yield from [r"\midrule"] * start.is_ruled
        for line in medium.lines(Cell(start.section, strong=True), width) if start.section else ():
            yield rf"\rlap{{\itshape {formats.latex_text(line.text)}}} \\"
        yield row([each.column.cells[place] for each in part], "t")
    yield from (r"\bottomrule", r"\end{tabular*}")


def _paragraph(text: str, medium: layout.Medium, width: float) -> str:
    """LaTeX breaks its lines, but not inside a long word such as a path."""
    return " ".join(formats.latex_text(line.text) for word in text.split() for line in medium.lines(Cell(word), width))


def _stacked(lines: Sequence[Cell], side: str, anchor: str) -> str:
    texts = r"\\".join(map(_text, lines))
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{texts}\end{{tabular}}" if lines[1:] else texts


def _text(cell: Cell) -> str:
    text = formats.latex_text(cell.text)
    if cell.code:
        text = rf"\texttt{{{text}}}"
    if cell.strong:
        text = rf"\textbf{{{text}}}"
    return rf"{text} {{\fontsize{{7}}{{7}}\selectfont$\pm$ {formats.latex_text(cell.spread)}}}" if cell.spread else text
