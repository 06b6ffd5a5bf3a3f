"""Sets tables as plain text, Markdown and LaTeX. Whatever a cell holds stays text."""

import html
import itertools
import re
from collections.abc import Callable, Sequence

import pandas as pd

from nnr_jax.studies.reporting.table import Table

# Greek letters and signs, which are common in a method's name and which pdflatex does not read.
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
GREEK += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
SYMBOLS = {html.unescape(f"&{name};"): name for name in GREEK.split()}
SYMBOLS |= {"↑": "uparrow", "↓": "downarrow", "≈": "approx", "≤": "leq", "≥": "geq", "∞": "infty"}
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
        "\N{MINUS SIGN}": "$-$",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        **{sign: f"$\\{command}$" for sign, command in SYMBOLS.items()},
    }
)


def plain(table: Table) -> str:
    """For a terminal, which has room for the first metric only."""
    frame = pd.DataFrame(table.rows, columns=[column.heading for column in table.columns])
    shown = frame.loc[:, [not column.is_detail for column in table.columns]]
    return f"{table.caption}\n{shown.to_string(index=False)}"


def markdown(table: Table) -> str:
    header = [_markdown(column.heading) for column in table.columns]
    rule = ["---" if column.is_label else "--:" for column in table.columns]
    rows = [header, rule, *_cells(table, "**{}**", _markdown)]
    return "\n".join(
        [_markdown(table.caption), "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    )


def latex(table: Table, label: str) -> str:
    """A float that `\\ref{tab:LABEL}` refers to."""
    header = [_latex_row([_latex(column.title) for column in table.columns])]
    if groups := table.groups:
        spans = [rf"\multicolumn{{{span}}}{{c}}{{{_latex(name)}}}" for name, span in groups]
        ends = itertools.accumulate(span for _, span in groups)
        rules = [
            rf"\cmidrule(lr){{{end - span + 1}-{end}}}"
            for (name, span), end in zip(groups, ends, strict=True)
            if name
        ]
        header = [_latex_row(spans), "".join(rules), *header]
    alignment = "".join("l" if column.is_label else "r" for column in table.columns)
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex(table.caption)}}}",
        rf"\label{{tab:{label}}}",
        r"\smallskip",  # The standard classes leave no room below a caption.
        # Shrinks a table that is wider than the text, and leaves any other.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *header,
        r"\midrule",
        *(
            (r"\midrule " if number in table.breaks else "") + _latex_row(row)
            for number, row in enumerate(_cells(table, r"\textbf{{{}}}", _latex))
        ),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join([*lines, ""])


def _cells(table: Table, bold: str, escape: Callable[[str], str]) -> list[list[str]]:
    return [
        [
            (bold if number in column.bold else "{}").format(escape(text))
            for column, text in zip(table.columns, row, strict=True)
        ]
        for number, row in enumerate(table.rows)
    ]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(LATEX)
    return re.sub(r"(?<!\S)-(?=\d+\.\d)", "$-$", escaped)  # A minus sign, and not a hyphen.


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
