"""Formats a table as Markdown or LaTeX. Cells contain user-defined names, so all markup in them is escaped."""

import re
from collections.abc import Iterable, Sequence

_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$@]|(?<=www)\.|:(?=\S)")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these would be parsed as arguments of the preceding line break.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "\N{MINUS SIGN}": "$-$",
    }
)


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int) -> str:
    """Return a Markdown table. The first `text_column_count` columns are left-aligned, and the rest right-aligned."""
    alignments = ["---"] * text_column_count + ["---:"] * (len(header) - text_column_count)
    header_cells, *body_cells = (list(map(_escape_markdown, row)) for row in (header, *rows))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header_cells, alignments, *body_cells))


def format_latex_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int) -> str:
    """Return a booktabs `tabular`. The first `text_column_count` columns are left-aligned."""
    alignments = "l" * text_column_count + "r" * (len(header) - text_column_count)
    header_line, *body_lines = (" & ".join(map(_escape_latex, row)) + r" \\" for row in (header, *rows))
    opening = rf"\begin{{tabular}}{{{alignments}}}"
    return "\n".join(
        [opening, r"\toprule", header_line, r"\midrule", *body_lines, r"\bottomrule", r"\end{tabular}", ""]
    )


def _escape_markdown(cell: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", _replace_unprintable(cell))


def _escape_latex(cell: str) -> str:
    escaped = _replace_unprintable(cell).translate(_LATEX_ESCAPES)
    return re.sub("-(?=-)", "-{}", escaped)  # LaTeX would join consecutive hyphens into a dash.


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
