"""Format the report's tables as LaTeX."""

from collections.abc import Sequence
from itertools import zip_longest
from textwrap import wrap

from .cells import Cell, Table, format_cell

_ESCAPE_TABLE = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # Without braces, a preceding command could parse these as its arguments.
    | {character: f"{{{character}}}" for character in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_MAX_UNWRAPPED_COLUMNS = 4
_HEADER_WIDTH = 14  # characters
_CELL_WIDTH = 24


def format_latex_table(name: str, table: Table) -> str:
    """Return a booktabs table with the label ``tab:<name>``."""
    caption_sentences = [f"{table.title}."]
    if any(format_cell(cell)[1] for row in table.rows for cell in row):
        caption_sentences.append("95% confidence intervals are in parentheses.")
    caption_sentences.append(table.note)
    caption = _escape_text(" ".join(caption_sentences))
    column_alignments = "l" + "c" * (len(table.header) - 1)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}\centering",
        rf"\caption{{{caption}}}\label{{tab:{name}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{column_alignments}}}\toprule",
        _format_row(table.header, _HEADER_WIDTH) + r"\midrule",
        *(_format_row(row, _CELL_WIDTH) for row in table.rows),
        r"\bottomrule\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_row(row: Sequence[Cell], width: int) -> str:
    """Format `row`. In a wide table, its cells are wrapped to `width` over several lines."""
    lines_by_cell = []
    for column_index, cell in enumerate(row):
        text, interval_text = format_cell(cell)
        if interval_text:
            cell_lines = [text, f"({interval_text})"]
        else:
            column_width = _CELL_WIDTH if column_index == 0 else width
            cell_lines = wrap(text, column_width, break_long_words=False)
        if len(row) <= _MAX_UNWRAPPED_COLUMNS:
            cell_lines = [" ".join(cell_lines)]
        lines_by_cell.append(cell_lines)
    lines = zip_longest(*lines_by_cell, fillvalue="")
    return "\n".join(" & ".join(map(_escape_text, line)) + r" \\" for line in lines)


def _escape_text(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPE_TABLE)
