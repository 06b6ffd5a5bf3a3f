"""Sets tables as plain text, Markdown and LaTeX. Whatever a cell holds stays text."""

import html
import re
from collections.abc import Callable, Sequence

import pandas as pd

from nnr_jax.studies.reporting.tables import Table

LATEX = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
    }
)


def plain(table: Table) -> str:
    """For a terminal, which has room for the first metric and the seeds and temperatures."""
    frame, span = pd.DataFrame(table.rows, columns=_header(table)), len(table.columns)
    if table.groups:
        frame = frame.drop(columns=frame.columns[len(table.labels) + span : -2 * span])
    return f"{table.caption}\n{frame.to_string(index=False)}"


def markdown(table: Table) -> str:
    header = _header(table)
    rule = ["---"] * len(table.labels) + ["--:"] * (len(header) - len(table.labels))
    rows = [list(map(_markdown, header)), rule, *_cells(table, "**{}**", _markdown)]
    return "\n".join(
        [_markdown(table.caption), "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    )


def latex(table: Table) -> str:
    left, span = len(table.labels), len(table.columns)
    columns = list(map(_latex, table.columns)) * max(len(table.groups), 1)
    header = [_latex_row([*map(_latex, table.labels), *columns])]
    if table.groups:
        spans = [rf"\multicolumn{{{span}}}{{c}}{{{_latex(group)}}}" for group in table.groups]
        firsts = range(left + 1, left + len(columns) + 1, span)
        rules = "".join(rf"\cmidrule(lr){{{first}-{first + span - 1}}}" for first in firsts)
        header = [_latex_row([""] * left + spans), rules, *header]
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex(table.caption)}}}",
        # Shrinks a table that is wider than the text, and leaves any other.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * left}{'r' * len(columns)}}}",
        r"\toprule",
        *header,
        r"\midrule",
        *map(_latex_row, _cells(table, r"\textbf{{{}}}", _latex)),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])


def _header(table: Table) -> list[str]:
    spanned = [f"{group} {column}" for group in table.groups for column in table.columns]
    return [*table.labels, *(spanned or table.columns)]


def _cells(table: Table, bold: str, escape: Callable[[str], str]) -> list[list[str]]:
    return [
        [
            (bold if (r, c) in table.bold else "{}").format(escape(text))
            for c, text in enumerate(row)
        ]
        for r, row in enumerate(table.rows)
    ]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(LATEX)


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
