"""The blocks that every result is shown with, each as text, Markdown and LaTeX."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Tensor, as_array
from .abbreviation import Abbreviations
from .as_latex import LATEX
from .as_text import TEXT
from .escape import SIGNS, latex_text, markdown_text
from .layout import Layout
from .lines import broken, width_of
from .names import Names
from .notation import phrase
from .render import Renderer
from .tree import Atom, Node

_BEFORE_RANGES, _BETWEEN_RANGES = Atom(r", \quad ", ",  "), Atom(r",\ ", ",  ")
_ROOM = 420.0  # points of maths that fit a notebook cell
_LONG_CELL = 24  # characters, above which the cells of a column wrap
_MOST_ROWS = 30
_ESCAPES: dict[str, Any] = {"text": str, "latex": latex_text, "markdown": markdown_text}

Form = Literal["text", "markdown", "latex"]
Rule = Callable[[sp.Basic], sp.Basic]


class Displayed:
    """Shows as Unicode text in a terminal and as typeset maths in Jupyter.

    A dataclass needs `repr=False`, or it writes its own `__repr__`.
    """

    def _blocks(self) -> Sequence[Any]:
        """Blocks, strings and other displayed things. By default, the steps of a derivation."""
        return self.steps  # type: ignore[attr-defined]

    def _formula(self) -> Any:
        """The expression or equation that `latex` gives. With None, it gives all equations."""

    def __repr__(self) -> str:
        blocks, names = prepared(blocks_of(self))
        lines: list[str] = []
        for block in blocks:
            gap = "\n" if isinstance(block, Heading) and lines else ""
            indented = isinstance(block, Equation) and isinstance(blocks[0], Paragraph | Heading)
            if line := block.shown("text", names):
                lines.append(gap + ("    " if indented else "") + line)
        return "\n".join(lines)

    def _repr_markdown_(self) -> str:
        blocks, names = prepared(blocks_of(self))
        return "\n\n".join(filter(None, (block.shown("markdown", names) for block in blocks)))

    def _repr_latex_(self) -> str | None:
        """None if it has words too: some notebooks prefer this form, and would lose them."""
        blocks = blocks_of(self)
        if not blocks or not all(isinstance(block, Equation) for block in blocks):
            return None
        return rf"$\displaystyle {_inert(latex(self))}$"


class Block(Displayed):
    """The blocks of one document share `names`, so that a symbol means one thing throughout."""

    # Whether it is in one paragraph with its neighbour, in LaTeX.
    joins_previous = joins_next = False
    parts: Sequence[Any] = ()  # among which are the blocks inside it

    def expressions(self) -> Iterable[sp.Basic]:
        return (e for part in self.parts if isinstance(part, Block) for e in part.expressions())

    def shown(self, form: Form, names: Names) -> str:
        """By default, through the method that has the name of the form."""
        return getattr(self, form)(names)

    def rewritten(self, rule: Rule) -> "Block":
        """With the rule applied to each of its formulas."""
        return self


def blocks_of(item: Any) -> list[Block]:
    """A flat list, from a block, a string or another displayed thing."""
    if isinstance(item, Block):
        return [item]
    if isinstance(item, Displayed):
        return [block for own in item._blocks() for block in blocks_of(own)]
    return [Paragraph(item)]


def prepared(blocks: Sequence[Block], numbered: bool = False) -> tuple[list[Block], Names]:
    """The blocks of one document with long formulas abbreviated, and the names that they share.

    A document with sections has numbered equations.
    """
    numbered |= any(isinstance(block, Heading) and block.level < 3 for block in blocks)
    short = Abbreviations(expr for block in blocks for expr in block.expressions())
    done: list[Block] = []
    for block in blocks:
        if numbered and done and isinstance(block, Paragraph) and isinstance(done[-1], Paragraph):
            block = Paragraph(done.pop(), " ", block)  # in a paper, sentences run on
        done.append(block.rewritten(short))
        if definitions := short.definitions():
            done += [Paragraph("where"), *itertools.starmap(Equation, definitions)]
    names = Names(*(expr for block in done for expr in block.expressions()))
    for n, block in enumerate(done):
        if numbered and isinstance(block, Equation):
            number = len(names.numbers) + 1
            if not block.label or block.label in names.numbers:
                done[n] = block = replace(block, label=f"{block.label or 'equation'}-{number}")
            names.numbers[block.label] = number
    return done, names


@dataclass(repr=False, eq=False)
class Equation(Block):
    """`left` may be None. Between arrays, both sides show the same indices.

    `ranges` follow it, such as d = 1, …, D. A `Reference` finds it by its `label`. With
    `at_first`, it shows the nodes at their first step.
    """

    left: Any
    right: Any
    relation: str = "="
    label: str = ""
    ranges: Sequence[sp.Expr] = ()
    at_first: bool = False

    joins_previous = True

    def __post_init__(self) -> None:
        self.left = None if self.left is None else _readable(self.left)
        self.right, self.label = _readable(self.right), _as_label(self.label)

    def expressions(self) -> list[sp.Basic]:
        return [part for part in (self.left, self.right, *self.ranges) if part is not None]

    def rewritten(self, rule: Rule) -> "Equation":
        return replace(self, right=rule(self.right))

    def laid_out(self, names: Names, render: Renderer = LATEX) -> "Sides":
        layout = Layout(names, None if self.at_first else 0)
        *left, right = layout.sides(*(side for side in (self.left, self.right) if side is not None))
        command = f"\\{SIGNS[self.relation]}" if self.relation in SIGNS else self.relation
        sign = render(Atom(command, self.relation)) if left else ""
        ranges = render(_BETWEEN_RANGES).join(render(layout(own)) for own in self.ranges)
        return Sides(render(left[0]) if left else "", sign, right, ranges)

    def formula(self, names: Names, render: Renderer = LATEX, align: str = "") -> str:
        left, sign, right, ranges = self.laid_out(names, render)
        start = f"{left} {align}{sign} " if sign else align
        return start + render(right) + (render(_BEFORE_RANGES) + ranges if ranges else "")

    def text(self, names: Names) -> str:
        number = names.numbers.get(self.label)
        return self.formula(names, TEXT) + (f"    ({number})" if number else "")

    def markdown(self, names: Names) -> str:
        left, sign, right, ranges = self.laid_out(names)
        start = f"{left} {sign} " if sign else ""
        lines = broken(right, max(_ROOM - width_of(start), _ROOM / 2))
        body = r" \\ &\quad ".join(lines) + (_BEFORE_RANGES.latex + ranges if ranges else "")
        body = rf"\begin{{aligned}}{start}{{}}&{body}\end{{aligned}}" if lines[1:] else start + body
        number = names.numbers.get(self.label)
        return f"$${_inert(body)}" + (rf" \tag{{{number}}}$$" if number else "$$")


class Sides(NamedTuple):
    """An equation in one format. The right side is still a layout, so that it can be broken."""

    left: str
    sign: str
    right: Node
    ranges: str


def _readable(value: object) -> sp.Basic:
    """An expression in index form. `diff` by an array leaves bare Tensors in sums and products."""
    if not isinstance(value, sp.Basic):
        return as_array(value)
    return as_array(value) if not isinstance(value, Tensor) and _holds_tensor(value) else value


@lru_cache(maxsize=50_000)
def _holds_tensor(expr: sp.Basic) -> bool:
    arithmetic = expr.is_Add or expr.is_Mul or expr.is_Pow or isinstance(expr, sp.Function)
    return isinstance(expr, Tensor) or (arithmetic and any(map(_holds_tensor, expr.args)))


def _as_label(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", lambda other: f".{ord(other[0]):x}", label)


class Reference:
    """The number of an equation, in a paragraph."""

    def __init__(self, label: str) -> None:
        self.label = _as_label(label)


class Paragraph(Block):
    """Strings stay text in every format. Expressions and equations are inline maths."""

    def __init__(self, *parts: Any) -> None:
        self.parts: list[str | Equation | Reference] = []
        for part in parts:
            if isinstance(part, Paragraph):
                self.parts += part.parts
            elif isinstance(part, Equation | Reference):
                self.parts.append(part)
            else:
                self.parts.append(str(part) if isinstance(part, str) else Equation(None, part))

    def rewritten(self, rule: Rule) -> "Paragraph":
        return Paragraph(*(p.rewritten(rule) if isinstance(p, Equation) else p for p in self.parts))

    def shown(self, form: Form, names: Names) -> str:
        return "".join(_piece(part, form, names) for part in self.parts).lstrip(" ")


def _piece(part: str | Equation | Reference, form: Form, names: Names) -> str:
    if isinstance(part, str):
        return _ESCAPES[form](part)
    if isinstance(part, Equation):
        formula = part.formula(names, TEXT if form == "text" else LATEX)
        return formula if form == "text" else f"${formula if form == 'latex' else _inert(formula)}$"
    if form == "latex":
        return rf"\eqref{{{names.label_prefix}{part.label}}}"
    return f"({names.numbers.get(part.label, part.label)})"


def _inert(formula: str) -> str:
    """For Markdown. A user's own LaTeX can then neither open a tag nor end the maths."""
    return re.sub(r"(?<!\\)\$", r"\\$", re.sub(r"<(?=[A-Za-z/!?])", "< ", formula))


def joined(items: Iterable[Any], last: str = " and ") -> Paragraph:
    """a, b and c."""
    parts = list(items)
    joints = ["", *[", "] * (len(parts) - 2), last]
    return Paragraph(*(p for pair in zip(joints, parts, strict=False) for p in pair if p != ""))


def prose(template: str, *parts: Any) -> Paragraph:
    """A sentence with our notation between dollar signs, and with `parts` at #1, #2 and so on."""
    pieces: list[Any] = []
    for piece in re.split(r"(\$[^$]+\$|#[0-9]+)", template):
        if piece.startswith("#"):
            pieces.append(parts[int(piece[1:]) - 1])
        elif piece.startswith("$"):
            places = re.findall(r"#([0-9]+)", piece)
            held = (part if str(n + 1) in places else 0 for n, part in enumerate(parts))
            pieces.append(phrase(piece[1:-1], *(held if places else ())))
        else:
            pieces += [piece] * bool(piece)
    return Paragraph(*pieces)


class Heading(Block):
    """Level 1 is a title. `text` is a string, an expression or a paragraph."""

    def __init__(self, text: Any, level: int = 2, numbered: bool = True) -> None:
        self.content, self.level, self.numbered = Paragraph(text), level, numbered
        self.parts = [self.content]
        self.joins_next = level > 2

    def shown(self, form: Form, names: Names) -> str:
        title, level = self.content.shown(form, names), min(self.level, 3)
        if form == "latex":
            section = rf"\section{'' if self.numbered else '*'}{{{title}}}"
            centred = rf"\begin{{center}}\LARGE {title}\end{{center}}"
            return (centred, section, rf"\paragraph{{{title}.}}")[level - 1]
        underlined = f"{title}\n{'=-.'[level - 1] * len(title)}"
        return underlined if form == "text" else f"{'#' * self.level} {title}"


class Table(Block):
    """The first row is the header. A cell is a string, an expression or a paragraph."""

    def __init__(self, rows: Iterable[Iterable[Any]]) -> None:
        self.rows = [list(map(Paragraph, cells)) for cells in rows]
        self.parts = [cell for cells in self.rows for cell in cells]

    def _texts(self, names: Names) -> tuple[list[list[str]], list[int]]:
        texts = [[c.shown("text", names) for c in cells] for cells in self.rows]
        return texts, [max(1, *map(_length, column)) for column in zip(*texts, strict=True)]

    def text(self, names: Names) -> str:
        texts, widths = self._texts(names)
        padded = (map(_padded, cells, widths) for cells in texts)
        return "\n".join("  ".join(cells).rstrip() for cells in padded)

    def markdown(self, names: Names) -> str:
        def line(cells: list[Paragraph]) -> str:
            shown = (cell.shown("markdown", names) for cell in cells)  # a bar would end the cell
            safe = (cell.replace(r"\|", r"\Vert ").replace("|", r"\vert ") for cell in shown)
            return f"| {' | '.join(safe)} |"

        header, *rest = map(line, self.rows)
        return "\n".join([header, "|" + ":---|" * len(self.rows[0]), *rest])

    def latex(self, names: Names) -> str:
        # Long columns share the room that the short ones leave. A long table comes in pieces.
        widths = self._texts(names)[1]
        long = sum(width > _LONG_CELL for width in widths)
        share = max(0.9 - sum(0.018 * (w + 2) for w in widths if w <= _LONG_CELL), 0.3)
        columns = (rf"p{{{share / long:.2f}\linewidth}}" if w > _LONG_CELL else "l" for w in widths)
        cells = ([cell.shown("latex", names) for cell in row] for row in self.rows)
        header, *rest = (rf"  {' & '.join(row)} \\" for row in cells)
        opening = rf"\begin{{center}}\small\begin{{tabular}}{{@{{}}{''.join(columns)}@{{}}}}"
        start = [opening, r"  \hline", header]
        pieces = (rest[n : n + _MOST_ROWS] for n in range(0, len(rest) or 1, _MOST_ROWS))
        end = [r"  \hline", r"\end{tabular}\end{center}"]
        return "\n".join(line for piece in pieces for line in (*start, r"  \hline", *piece, *end))


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _length(text))


def _length(text: str) -> int:
    return sum(not "\u0300" <= character <= "\u036f" for character in text)


class Steps(Displayed, tuple[Any, ...]):
    """The blocks of a derivation, in order."""

    def _blocks(self) -> Sequence[Any]:
        return self


def latex(x: Any) -> str:
    """The LaTeX of an expression or a result, for maths mode. It needs only amsmath."""
    own = _displayed(x)._formula()
    given = [b for b in blocks_of(_displayed(x if own is None else own)) if isinstance(b, Equation)]
    if not given:
        raise SymlimitsError(f"This result has no formula. It says: {x!r}")
    blocks, names = prepared(given)  # an abbreviation is defined on a line of its own
    equations = [block for block in blocks if isinstance(block, Equation)]
    if len(equations) == 1:
        return equations[0].formula(names)
    lines = " \\\\\n".join(equation.formula(names, align="&") for equation in equations)
    return f"\\begin{{aligned}}\n{lines}\n\\end{{aligned}}"


def text(x: Any) -> str:
    """An expression or a result, for a terminal."""
    return repr(_displayed(x))


def _displayed(x: Any) -> Displayed:
    return x if isinstance(x, Displayed) else Equation(None, x)
