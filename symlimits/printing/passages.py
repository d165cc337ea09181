"""The blocks that only a paper has: theorems, lists and the box of an algorithm."""

from collections.abc import Iterable, Sequence
from typing import Any

from .document import Block, Form, Paragraph
from .names import Names

_HANGING = r"\begin{list}{}{\setlength{\leftmargin}{1.5em}\setlength{\itemindent}{-1.5em}}"
_BOX = r"""\begin{center}
\fbox{\begin{minipage}{0.94\linewidth}\raggedright
  \def\step#1#2{\par\hangindent=\dimexpr 3em + 1.5em * #2\relax
    \makebox[1.5em][r]{\footnotesize#1:}\hspace{\dimexpr 1.5em * #2\relax}}
  \textbf{Algorithm.} TITLE\par\smallskip\hrule\smallskip"""

Starts = tuple[str, str, str]  # how a line starts in text, in Markdown and in LaTeX


class Lines(Block):
    """Each line is a start for each form, and a paragraph. In LaTeX, `end` closes them.

    A start may hold PREFIX for that of the labels.
    """

    def __init__(self, lines: Iterable[tuple[Starts, Paragraph]], end: str = "") -> None:
        self.lines, self.end = list(lines), end
        self.parts = [line for _, line in self.lines]

    def shown(self, form: Form, names: Names) -> str:
        which = ("text", "markdown", "latex").index(form)
        starts = (own[which].replace("PREFIX", names.label_prefix) for own, _ in self.lines)
        lines = [a + b.shown(form, names) for a, b in zip(starts, self.parts, strict=True)]
        return "\n".join(filter(None, [*lines, self.end if form == "latex" else ""]))


def passage(kind: str, blocks: Iterable[Any], label: str = "") -> list[Any]:
    """A "theorem", "proof" or "remark". It stays flat, so that its equations are numbered."""
    begin = rf"\begin{{{kind}}}" + (rf"\label{{PREFIX{label}}}" if label else "")
    opening = Lines([((f"\n{kind.title()}.", f"**{kind.title()}.**", begin), Paragraph())])
    closing = Lines([], rf"\end{{{kind}}}")
    opening.joins_next = closing.joins_previous = True
    return [opening, *blocks, closing]


def items(lines: Iterable[Paragraph], marked: bool = True) -> Lines:
    """A list whose items are (i), (ii) and so on. Without `marked`, as for references, no marks."""
    rows = [(("", "", r"\begin{enumerate}" if marked else _HANGING), Paragraph())]
    for number, line in enumerate(lines, 1):
        mark = f"({'i' * number}) " if marked else ""
        rows.append(((f"  {mark}", f"- {mark}", rf"  \item[{mark.strip()}] "), line))
    block = Lines(rows, rf"\end{{{'enumerate' if marked else 'list'}}}")
    block.joins_previous = block.joins_next = True
    return block


def algorithm(title: str, steps: Sequence[tuple[int, Paragraph]]) -> Lines:
    """Numbered steps in a box, each with its depth. It needs no package."""
    head = f"Algorithm: {title}", f"> **Algorithm:** {title}\n>", _BOX.replace("TITLE", title)
    rows = [(head, Paragraph())]
    for n, (depth, line) in enumerate(steps, 1):
        text, markdown = f"{n:>4}  {'    ' * depth}", f"> {n}. {'&emsp;' * 2 * depth}"
        rows.append(((text, markdown, rf"  \step{{{n}}}{{{depth}}} "), line))
    return Lines(rows, "\\end{minipage}}\n\\end{center}")
