"""The blocks that only a paper has: theorems, lists and the box of an algorithm."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy as sp

from .document import Block, Paragraph
from .names import Names


class _Opening(Block):
    joins_next = True

    def __init__(self, kind: str, label: str) -> None:
        self.kind, self.label = kind, label

    def text(self, names: Names) -> str:
        return f"\n{self.kind.capitalize()}."

    def markdown(self, names: Names) -> str:
        return f"**{self.kind.capitalize()}.**"

    def latex(self, names: Names) -> str:
        label = rf"\label{{{names.label_prefix}{self.label}}}" if self.label else ""
        return rf"\begin{{{self.kind}}}{label}"


class _Closing(Block):
    joins_previous = True

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def text(self, names: Names) -> str:
        return ""

    markdown = text

    def latex(self, names: Names) -> str:
        return rf"\end{{{self.kind}}}"


def passage(kind: str, blocks: Iterable[Any], label: str = "") -> list[Any]:
    """A "theorem", "proof" or "remark". It stays flat, so that its equations are numbered."""
    return [_Opening(kind, label), *blocks, _Closing(kind)]


class _Lines(Block):
    def __init__(self, lines: Iterable[Paragraph]) -> None:
        self.lines = list(lines)

    def expressions(self) -> Iterator[sp.Basic]:
        return (expr for line in self.lines for expr in line.expressions())


class Items(_Lines):
    """A list whose items are (i), (ii) and so on. Without `marked`, as for references, no marks."""

    joins_previous = joins_next = True

    def __init__(self, lines: Iterable[Paragraph], marked: bool = True) -> None:
        super().__init__(lines)
        self.marks = [f"({'i' * (n + 1)}) " * marked for n in range(len(self.lines))]
        self.marked = marked

    def _items(self) -> Iterable[tuple[str, Paragraph]]:
        return zip(self.marks, self.lines, strict=True)

    def text(self, names: Names) -> str:
        return "\n".join(f"  {mark}{line.text(names)}" for mark, line in self._items())

    def markdown(self, names: Names) -> str:
        return "\n".join(f"- {mark}{line.markdown(names)}" for mark, line in self._items())

    def latex(self, names: Names) -> str:
        if self.marked:
            items = (rf"  \item[{m.strip()}] {line.latex(names)}" for m, line in self._items())
            return "\n".join([r"\begin{enumerate}", *items, r"\end{enumerate}"])
        start = r"\begin{list}{}{\setlength{\leftmargin}{1.5em}\setlength{\itemindent}{-1.5em}}"
        return "\n".join(
            [start, *(rf"  \item {x.latex(names)}" for x in self.lines), r"\end{list}"]
        )


class Algorithm(_Lines):
    """Numbered steps in a box, each with its depth. It needs no package."""

    def __init__(self, title: str, steps: Sequence[tuple[int, Paragraph]]) -> None:
        super().__init__(line for _, line in steps)
        self.title, self.depths = Paragraph(title), [depth for depth, _ in steps]

    def _steps(self) -> Iterator[tuple[int, int, Paragraph]]:
        return zip(range(1, len(self.lines) + 1), self.depths, self.lines, strict=True)

    def text(self, names: Names) -> str:
        steps = (f"{n:>4}  {'    ' * depth}{line.text(names)}" for n, depth, line in self._steps())
        return "\n".join([f"Algorithm: {self.title.text(names)}", *steps])

    def markdown(self, names: Names) -> str:
        steps = (f"> {n}. {'&emsp;' * 2 * d}{x.markdown(names)}" for n, d, x in self._steps())
        return "\n".join([f"> **Algorithm:** {self.title.markdown(names)}", ">", *steps])

    def latex(self, names: Names) -> str:
        steps = (
            rf"  \step{{{n}}}{{{depth}}} {line.latex(names)}" for n, depth, line in self._steps()
        )
        return "\n".join(
            [
                r"\begin{center}",
                r"\fbox{\begin{minipage}{0.94\linewidth}\raggedright",
                r"  % \step{number}{depth}",
                r"  \def\step#1#2{\par\hangindent=\dimexpr 3em + 1.5em * #2\relax",
                r"    \makebox[1.5em][r]{\footnotesize#1:}\hspace{\dimexpr 1.5em * #2\relax}}",
                rf"  \textbf{{Algorithm.}} {self.title.latex(names)}\par\smallskip\hrule\smallskip",
                *steps,
                r"\end{minipage}}",
                r"\end{center}",
            ]
        )
