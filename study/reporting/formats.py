"""A table as text. In every format a user's words stay words, never a formula, markup or a command."""

import json
import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import pandas as pd
from rich.cells import cell_len

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, the line break before it would take these as its argument
    "*": "{*}",
    '"': r"\texttt{\char34}",  # the default text font has a closing quotation mark in its place
    "`": r"\textasciigrave{}",
}
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi".split()  # noqa: SIM905
_LATEX |= {chr(ord("α") + place): f"$\\{name}$" for place, name in enumerate(_GREEK)}
_LATEX |= {"τ": r"$\tau$", "±": r"$\pm$"}
_LATEX |= {"−": "$-$", "×": r"$\times$", "–": "--", "…": r"\dots{}", "“": "``", "”": "''"}
_RAISED = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_TEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"


def render(table: pd.DataFrame, format: str) -> str:
    """CSV and JSON keep every digit. The formats for reading keep four significant ones."""
    return _FORMATS[format](table)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows that JSON can hold: a gap or an infinity is None."""
    return [{str(name): _finite(value) for name, value in row.items()} for row in table.to_dict("records")]


def printable(text: str) -> str:
    """On one line, without control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is. Where pdfLaTeX would stop at a character, it prints the code point instead."""
    pieces = []
    for piece in re.findall(f"[{_RAISED}]+|.", printable(text)):
        if piece[0] in _RAISED:
            pieces.append(f"$^{{{piece.translate(str.maketrans(_RAISED, '-0123456789'))}}}$")
        elif piece in _LATEX or _is_latin(piece):
            pieces.append(_LATEX.get(piece, piece))
        else:
            pieces.append(rf"\ifdefined\Umathchar {piece}\else{{[U+{ord(piece):04X}]}}\fi{{}}")
    return re.sub("-(?=-)", "-{}", "".join(pieces)) if "--" in text else "".join(pieces)


def _is_latin(character: str) -> bool:
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = letter.isascii() and ord(character) < 0x180 and all(accent in _TEX_ACCENTS for accent in accents)
    return is_accented or character in "ßæœøłÆŒØŁ"


def _finite(value: Any) -> Any:
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value


def _json(table: pd.DataFrame) -> str:
    return "[" + ",".join(f"\n {json.dumps(row)}" for row in records(table)) + "\n]\n"


def _csv(table: pd.DataFrame) -> str:
    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(inert)
    return safe.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 or abs(value) >= 1e7 else f"{value:.0f}"
    return printable(str(value))


def cells(table: pd.DataFrame, escape: Callable[[str], str] = str) -> list[list[str]]:
    """The heading, then the rows."""
    rows = [tuple(table.columns), *table.itertuples(index=False)]
    return [[escape(_cell(value)) for value in row] for row in rows]


def numeric(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(kind) and not pd.api.types.is_bool_dtype(kind) for kind in table.dtypes]


def _aligned(table: pd.DataFrame, rows: list[list[str]]) -> list[list[str]]:
    columns = []
    for right, texts in zip(numeric(table), zip(*rows, strict=True), strict=True):
        width = max(3, *map(cell_len, texts))
        gaps = [" " * (width - cell_len(cell)) for cell in texts]
        columns.append([gap + cell if right else cell + gap for gap, cell in zip(gaps, texts, strict=True)])
    return [list(row) for row in zip(*columns, strict=True)]


def _plain(table: pd.DataFrame) -> str:
    heading, *rows = _aligned(table, cells(table))
    rule = ["-" * cell_len(cell) for cell in heading]
    return "".join("  ".join(row).rstrip() + "\n" for row in (heading, rule, *rows))


def _markdown(table: pd.DataFrame) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word is no markup, and every column name has one.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    heading, *rows = _aligned(table, cells(table, escape))
    rule = [
        "-" * (cell_len(cell) - 1) + (":" if right else "-")
        for cell, right in zip(heading, numeric(table), strict=True)
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, rule, *rows))


def _latex(table: pd.DataFrame) -> str:
    heading, *rows = (" & ".join(row) + r" \\" for row in _aligned(table, cells(table, latex_text)))
    sides = "".join("r" if right else "l" for right in numeric(table))
    lines = [r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *lines, r"\end{tabular}", ""])


_FORMATS = {"table": _plain, "csv": _csv, "json": _json, "markdown": _markdown, "latex": _latex}
