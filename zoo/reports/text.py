"""Keeps users' names plain text in Markdown, LaTeX and CSV."""

import re
from pathlib import Path

import pandas as pd

FORMULA = r"[=+\-@\t\r]"  # A spreadsheet runs a cell that starts with one of these.
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
LATEX |= {"±": r"$\pm$", "–": "--", "α": r"$\alpha$", "β": r"$\beta$"}
LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


def markdown(text: str) -> str:
    escaped = re.sub(
        r"[\\`*<>|&~$#!]|\[(?![-\d., %]*\](?!\())|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text
    )
    return " ".join(escaped.split())


def latex(text: str) -> str:
    return "".join(LATEX.get(sign, sign) for sign in " ".join(text.split()))


def markdown_table(table: pd.DataFrame) -> str:
    rows = [" | ".join(map(markdown, row)) for row in [table.columns, *table.to_numpy()]]
    rows.insert(1, " | ".join(["---"] * len(table.columns)))
    return "\n".join(f"| {row} |" for row in rows)


def latex_table(table: pd.DataFrame, bold: pd.DataFrame) -> str:
    """Two columns of names, and then figures."""
    cells = table.map(latex)
    cells.iloc[:, 2:] = cells.iloc[:, 2:].replace(r"(?<![\d-])-(?=\d)", "$-$", regex=True)
    cells = cells.mask(bold, r"\textbf{" + cells + "}")
    head, *rows = (
        " & ".join(row) + r" \\" for row in [map(latex, table.columns), *cells.to_numpy()]
    )
    opening = rf"\begin{{tabular}}{{ll{'r' * (len(table.columns) - 2)}}}"
    return "\n".join([opening, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def write_csv(table: pd.DataFrame, path: Path) -> None:
    def guarded(cell: object) -> object:
        risky = (
            isinstance(cell, str)
            and re.match(FORMULA, cell)
            and not re.fullmatch(r"-[\d.e-]+", cell)
        )
        return f"'{cell}" if risky else cell

    table = table.rename(columns=guarded)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map({cell: guarded(cell) for cell in table[column].unique()})
    table.to_csv(path, index=False)
