"""The blocks that every result is shown with, each as text, Markdown and LaTeX."""

import copy
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy as sp

from . import tree
from .abbreviation import Abbreviations
from .as_latex import LATEX, BreakableLatex
from .as_text import TEXT
from .equations import readable, sides
from .escape import SIGNS, latex_text, markdown_text
from .layout import Layout
from .names import Names
from .notation import phrase
from .plain import console_encodings, default_encodings, fitted

_RELATIONS = {"<=": "≤", ">=": "≥", "!=": "≠", "~": "∼", "<-": "←", r"\le": "≤", r"\ge": "≥"}
_LINE = 66  # characters of maths that fit a notebook cell


Rule = Callable[[sp.Basic], sp.Basic]


class _Shown:
    """As text, it has only characters that the place where it is printed can encode."""

    def __repr__(self) -> str:
        return as_text(blocks_of(self), console_encodings())

    def __str__(self) -> str:
        return as_text(blocks_of(self), default_encodings())

    def _repr_markdown_(self) -> str:
        blocks, names = prepared(blocks_of(self))
        return "\n\n".join(block.markdown(names) for block in blocks)


class Block(_Shown):
    """The blocks of one document share `names`, so that a symbol means one thing throughout."""

    def expressions(self) -> Iterable[sp.Basic]:
        return ()

    def text(self, names: Names) -> str:
        raise NotImplementedError

    def markdown(self, names: Names) -> str:
        raise NotImplementedError

    def latex(self, names: Names) -> str:
        """For the body of a report, whose preamble it may rely on."""
        raise NotImplementedError

    def rewritten(self, rule: Rule) -> "Block":
        """With the rule applied to each of its formulas."""
        return self


def names_in(blocks: Iterable[Block]) -> Names:
    return Names(*(expr for block in blocks for expr in block.expressions()))


def prepared(blocks: Sequence[Block]) -> tuple[list[Block], Names]:
    """The blocks of one document with long formulas abbreviated, and the names that they share."""
    short = Abbreviations(expr for block in blocks for expr in block.expressions())
    done: list[Block] = []
    for block in blocks:
        done.append(block.rewritten(short) if short else block)
        if definitions := short.definitions():
            done += [Paragraph("where"), *itertools.starmap(Equation, definitions)]
    return done, names_in(done)


class Equation(Block):
    """`left` may be None. Between arrays, both sides show the same indices."""

    def __init__(self, left: Any, right: Any, relation: str = "=", label: str = "") -> None:
        self.left = None if left is None else readable(left)
        self.right = readable(right)
        self.relation = _RELATIONS.get(relation, relation)
        self.label = label

    def expressions(self) -> list[sp.Basic]:
        return [self.right] if self.left is None else [self.left, self.right]

    def rewritten(self, rule: Rule) -> "Equation":
        changed = copy.copy(self)
        changed.right = rule(self.right)
        return changed

    def _sides(self, names: Names) -> list[tree.Node]:
        return sides(Layout(names), *self.expressions())

    def _sign(self) -> str:
        return f"\\{SIGNS[self.relation]}" if self.relation in SIGNS else self.relation

    def formula(self, names: Names, align: str = "") -> str:
        shown = list(map(LATEX, self._sides(names)))
        return f" {align}{self._sign()} ".join(shown) if shown[1:] else align + shown[0]

    def inline(self, names: Names) -> str:
        return f" {self.relation} ".join(map(TEXT, self._sides(names)))

    def breakable(self, names: Names) -> str:
        return f" {self._sign()} ".join(map(BreakableLatex(), self._sides(names)))

    def text(self, names: Names) -> str:
        return self.inline(names)

    def markdown(self, names: Names) -> str:
        *left, right = self._sides(names)
        start = "".join(f"{LATEX(side)} {self._sign()} " for side in left)
        lines = _lines(right, _LINE - sum(tree.width(side) + 2 for side in left))
        if len(lines) == 1:
            return f"$${start}{lines[0]}$$"
        body = r" \\ &\quad ".join(lines)
        return rf"$$\begin{{aligned}}{start}{{}}&{body}\end{{aligned}}$$"

    def latex(self, names: Names) -> str:
        return rf"\formula{{{self.breakable(names)}}}"


def _lines(node: tree.Node, room: float) -> list[str]:
    """A long sum, broken between its terms."""
    if not isinstance(node, tree.Sum) or tree.width(node) <= room:
        return [LATEX(node)]
    lines, used = [""], 0.0
    for n, (negative, term) in enumerate(LATEX.terms(node)):
        if used and used + tree.width(term) > room:
            lines, used = [*lines, ""], 0
        lines[-1] += (" - " if negative else " + " if n else "") + LATEX(term)
        used += tree.width(term) + 2
    return [line.strip() for line in lines]


class Paragraph(Block):
    """Strings stay text in every format. Expressions and equations are inline maths."""

    def __init__(self, *parts: Any) -> None:
        self.parts: list[str | Equation] = []
        for part in parts:
            if isinstance(part, Paragraph):
                self.parts += part.parts
            else:
                self.parts.append(
                    part if isinstance(part, str | Equation) else Equation(None, part)
                )

    def expressions(self) -> Iterator[sp.Basic]:
        for part in self.parts:
            yield from () if isinstance(part, str) else part.expressions()

    def rewritten(self, rule: Rule) -> "Paragraph":
        return Paragraph(*(p if isinstance(p, str) else p.rewritten(rule) for p in self.parts))

    def text(self, names: Names) -> str:
        return "".join(p if isinstance(p, str) else p.inline(names) for p in self.parts)

    def markdown(self, names: Names) -> str:
        return "".join(
            markdown_text(p) if isinstance(p, str) else f"${p.formula(names)}$" for p in self.parts
        )

    def latex(self, names: Names) -> str:
        return "".join(
            latex_text(p) if isinstance(p, str) else f"${p.breakable(names)}$" for p in self.parts
        )


def prose(template: str, *parts: Any) -> Paragraph:
    """A sentence with our notation between dollar signs, and with `parts` at #1, #2 and so on."""
    pieces: list[Any] = []
    for piece in re.split(r"(\$[^$]+\$|#[0-9]+)", template):
        if piece.startswith("#"):
            pieces.append(_paragraph(parts[int(piece[1:]) - 1]))
        elif piece.startswith("$"):
            places = re.findall(r"#([0-9]+)", piece)
            held = (part if str(n + 1) in places else 0 for n, part in enumerate(parts))
            pieces.append(phrase(piece[1:-1], *(held if places else ())))
        else:
            pieces.append(piece)
    return Paragraph(*pieces)


def _paragraph(content: Any) -> Paragraph:
    return Paragraph(*content) if isinstance(content, tuple | list) else Paragraph(content)


class Heading(Block):
    """Level 1 is a title. `text` is a string, an expression, or a tuple of them."""

    def __init__(self, text: Any, level: int = 2) -> None:
        self.content, self.level = _paragraph(text), level

    def expressions(self) -> Iterable[sp.Basic]:
        return self.content.expressions()

    def text(self, names: Names) -> str:
        title = fitted(self.content.text(names), names.encodings)
        return f"{title}\n{'=-.'[min(self.level, 3) - 1] * len(title)}"

    def markdown(self, names: Names) -> str:
        return f"{'#' * self.level} {self.content.markdown(names)}"

    def latex(self, names: Names) -> str:
        command = ("reporttitle", "section*", "subsection*")[min(self.level, 3) - 1]
        return rf"\{command}{{{self.content.latex(names)}}}"


class Table(Block):
    """The first row is the header. A cell is a string, an expression, or a tuple of them."""

    def __init__(self, rows: Iterable[Iterable[Any]]) -> None:
        self.rows = [[_paragraph(cell) for cell in cells] for cells in rows]

    def expressions(self) -> Iterator[sp.Basic]:
        return (expr for cells in self.rows for cell in cells for expr in cell.expressions())

    def _texts(self, names: Names) -> tuple[list[list[str]], list[int]]:
        texts = [[fitted(c.text(names), names.encodings) for c in cells] for cells in self.rows]
        return texts, [max(1, *map(_length, column)) for column in zip(*texts, strict=True)]

    def text(self, names: Names) -> str:
        texts, widths = self._texts(names)
        return "\n".join(
            "  ".join(
                c + " " * (w - _length(c)) for c, w in zip(cells, widths, strict=True)
            ).rstrip()
            for cells in texts
        )

    def markdown(self, names: Names) -> str:
        def line(cells: list[Paragraph]) -> str:
            shown = (cell.markdown(names) for cell in cells)  # a bar would end the cell
            safe = (cell.replace(r"\|", r"\Vert ").replace("|", r"\vert ") for cell in shown)
            return f"| {' | '.join(safe)} |"

        header, *rest = map(line, self.rows)
        return "\n".join([header, "|" + ":---|" * len(self.rows[0]), *rest])

    def latex(self, names: Names) -> str:
        # Room in proportion to the text, but a long column must not squeeze out the short ones.
        shares = [min(width, 50) + 3 for width in self._texts(names)[1]]
        scale = (1 - 0.03 * len(shares)) / max(sum(shares), 75)
        columns = "".join(f"L{{{share * scale:.3f}}}" for share in shares)
        header, *rest = (" & ".join(c.latex(names) for c in cells) + r" \\" for cells in self.rows)
        lines = [rf"\begin{{longtable}}[l]{{@{{}}{columns}@{{}}}}", header + r" \hline", *rest]
        return "\n".join([*lines, r"\end{longtable}"])


def _length(text: str) -> int:
    return sum(not "\u0300" <= character <= "\u036f" for character in text)


class Displayed(_Shown):
    """Shows as text in a terminal and as typeset maths in Jupyter.

    A dataclass needs `repr=False`, or it writes its own `__repr__`.
    """

    def _blocks(self) -> Sequence[Any]:
        raise NotImplementedError

    def _repr_latex_(self) -> str | None:
        shown = formula_of(self)
        return None if shown is None else rf"$\displaystyle {shown}$"


def as_text(blocks: Sequence[Block], encodings: Sequence[str] = ()) -> str:
    blocks, names = prepared(blocks)
    names.encodings = encodings
    lines: list[str] = []
    for block in blocks:
        apart = isinstance(block, Heading) and lines
        indented = isinstance(block, Equation) and isinstance(blocks[0], Paragraph | Heading)
        lines.append("\n" * bool(apart) + "    " * indented + block.text(names))
    return fitted("\n".join(lines), encodings)


def blocks_of(*items: Any) -> list[Block]:
    """A flat list, from blocks, strings and other displayed things."""
    blocks: list[Block] = []
    for item in items:
        if isinstance(item, Displayed):
            blocks += blocks_of(*item._blocks())
        else:
            blocks.append(item if isinstance(item, Block) else Paragraph(item))
    return blocks


def formula_of(result: Displayed) -> str | None:
    """The LaTeX of a result's own formula, or else of all its equations."""
    own = result._formula() if hasattr(result, "_formula") else None
    if own is not None:
        equations = [own if isinstance(own, Equation) else Equation(None, own)]
    else:
        equations = [block for block in blocks_of(result) if isinstance(block, Equation)]
    return aligned(equations) if equations else None


def aligned(given: Sequence[Equation]) -> str:
    """For maths mode. An abbreviation is defined on a line of its own."""
    blocks, names = prepared(given)
    equations = [block for block in blocks if isinstance(block, Equation)]
    if len(equations) == 1:
        return equations[0].formula(names)
    lines = " \\\\\n".join(equation.formula(names, align="&") for equation in equations)
    return f"\\begin{{aligned}}\n{lines}\n\\end{{aligned}}"


class Steps(Displayed, tuple[Any, ...]):
    """The blocks of a derivation, in order."""

    def _blocks(self) -> Sequence[Any]:
        return tuple(self)
