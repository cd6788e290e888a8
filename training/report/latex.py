"""The summary as a LaTeX `tabular`, which needs no package."""

import re
import unicodedata
from collections.abc import Sequence

from rnd.training.report.comparison import FEWEST_RUNS, Comparison
from rnd.training.report.results import summary_cells

_WORDS = {
    "\\": "backslash",
    "^": "asciicircum",
    "~": "asciitilde",
    "<": "less",
    ">": "greater",
    "|": "bar",
    "`": "asciigrave",
    "'": "quotesingle",
}
# pdfLaTeX knows these letters and signs only as mathematics, and has no omicron or final sigma.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in map(chr, {*range(0x3B1, 0x3CA)} - {0x3BF, 0x3C2})
}
_CAPITALS = {letter: _GREEK[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_SIGNS = {"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∈": "in", "∞": "infty", "√": "surd"}
_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {letter: f"\\text{word}{{}}" for letter, word in _WORDS.items()}
    | {letter: f"$\\{name}$" for letter, name in (_GREEK | _CAPITALS | _SIGNS).items()}
    | {letter: f"{{{letter}}}" for letter in "[*"}  # or they would be arguments of the \\ before them
    | {'"': r"\texttt{\char34}", "\N{MINUS SIGN}": "$-$"}
)
_RULES = "".join(f"\\providecommand{{\\{place}rule}}{{\\hline}}" for place in ("top", "mid", "bottom"))


def as_latex(comparisons: Sequence[Comparison], target: float | None) -> bytes:
    """It takes the rules of booktabs where that is loaded."""
    tables = [summary_cells(comparison, target) for comparison in comparisons]
    header = list(dict.fromkeys(title for table in tables for title in table[0]))
    lines = [f"{_RULES}%", rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule"]
    lines.append(" & ".join(_numbers(escape(title)) for title in header) + r" \\")
    for comparison, (titles, *rows) in zip(comparisons, tables, strict=True):
        lines += [
            r"\midrule",
            _across(header, rf"\emph{{{escape(f'{comparison.label}: {comparison.measure}')}}}"),
        ]
        for sample, (label, *numbers) in zip(comparison.samples, rows, strict=True):
            name = escape(label) + r"$^\dagger$" * sample.has_few_runs
            cells = dict(zip(titles[1:], map(_numbers, numbers), strict=True))
            lines.append(" & ".join([name, *(cells.get(title, "") for title in header[1:])]) + r" \\")
    lines.append(r"\bottomrule")
    for comparison in comparisons:
        groups = (sample.group for sample in comparison.samples)
        for group in (each for each in groups if each.name != each.label):  # those that have a number
            key = escape(f"{comparison.label}, {group.label}: {group.settings}")
            lines.append(rf"\multicolumn{{{len(header)}}}{{p{{0.9\linewidth}}}}{{\footnotesize {key}}} \\")
    if any(sample.has_few_runs for comparison in comparisons for sample in comparison.samples):
        note = f"Fewer than {FEWEST_RUNS} seeds: too few for an interval to mean much."
        lines.append(_across(header, rf"\footnotesize $^\dagger${note}"))
    return "\n".join([*lines, r"\end{tabular}", ""]).encode("utf-8", "backslashreplace")


def escape(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return re.sub("-(?=-)", "-{}", " ".join(printable.split()).translate(_ESCAPES))


def _across(header: Sequence[str], content: str) -> str:
    return rf"\multicolumn{{{len(header)}}}{{l}}{{{content}}} \\"


def _numbers(cell: str) -> str:
    """Ours, with true minus signs and powers of ten."""
    cell = re.sub(r"(?<!e)-", "$-$", cell)
    return re.sub(r"e-0*(\d+)", r"${\\times}10^{-\1}$", cell)
