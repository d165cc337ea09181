"""The layout of a formula: what stands where, in no particular format.

It holds no grouping brackets. The renderer adds those, by one set of rules for every format.
"""

from collections.abc import Iterator
from dataclasses import dataclass


class Node:
    def children(self) -> Iterator["Node"]:
        for value in tuple(vars(self).values()):
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Node):
                    yield item

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass(frozen=True)
class Atom(Node):
    """Its kind is letter, index, number, word, or loose: notation that brackets must protect."""

    latex: str
    text: str
    kind: str = "letter"


@dataclass(frozen=True)
class Script(Node):
    base: Node
    below: tuple[Node, ...] = ()
    above: Node | None = None


@dataclass(frozen=True)
class Sum(Node):
    terms: tuple[Node, ...]
    negative: tuple[bool, ...]


@dataclass(frozen=True)
class Row(Node):
    """Factors side by side: numbers, or with `matrix` a matrix product."""

    factors: tuple[Node, ...]
    matrix: bool = False


@dataclass(frozen=True)
class Fraction(Node):
    top: Node
    bottom: Node


@dataclass(frozen=True)
class Root(Node):
    body: Node


@dataclass(frozen=True)
class Fence(Node):
    """Delimiters with a meaning, named by the opening one: ( [ | ‖ ⟨."""

    kind: str
    body: Node


@dataclass(frozen=True)
class Apply(Node):
    """A function. With `bare`, a simple argument needs no brackets: log λ."""

    name: Node
    arguments: tuple[Node, ...]
    bare: bool = False
    fence: str = "("


@dataclass(frozen=True)
class Big(Node):
    """Σ or Π, with `indices` below it and perhaps a limit on `top`. It ends with its term."""

    sign: Atom
    indices: tuple[Node, ...]
    body: Node
    top: Node | None = None


@dataclass(frozen=True)
class Infix(Node):
    sign: Atom
    parts: tuple[Node, ...]


@dataclass(frozen=True)
class Grid(Node):
    columns: int
    cells: tuple[Node, ...]

    def rows(self) -> list[tuple[Node, ...]]:
        return [self.cells[n : n + self.columns] for n in range(0, len(self.cells), self.columns)]


def number(value: object) -> Atom:
    return Atom(str(value), str(value), "number")


def operator(name: str) -> Atom:
    known = name in ("log", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "max", "min")
    return Atom(f"\\{name}" if known else rf"\operatorname{{{name}}}", name, "word")


def row(*factors: Node) -> Node:
    if not factors:
        return ONE
    return factors[0] if len(factors) == 1 else Row(factors)


def below(base: Node, *scripts: Node) -> Node:
    """A name with more subscripts."""
    if not scripts:
        return base
    if isinstance(base, Script):
        return Script(base.base, base.below + scripts, base.above)
    return Script(base, scripts)


def above(base: Node, script: Node) -> Node:
    if isinstance(base, Script) and base.above is None:
        return Script(base.base, base.below, script)
    return Script(base, (), script)


def width(node: Node) -> float:
    """About how many characters wide it is when typeset."""
    if "_width" not in vars(node):
        vars(node)["_width"] = _width(node)
    return vars(node)["_width"]


def _width(node: Node) -> float:
    if isinstance(node, Atom):
        return len(node.text)
    if isinstance(node, Grid):
        return max(sum(width(cell) + 2 for cell in cells) for cells in node.rows())
    widths = [width(child) for child in node.children()]
    if isinstance(node, Fraction):
        return max(widths) + 0.5
    if isinstance(node, Script):
        return widths[0] + 0.7 * sum(widths[1:])
    gaps = 2 * (len(widths) - 1) if isinstance(node, Sum | Infix) else 0
    return sum(widths) + (gaps if isinstance(node, Row | Sum | Infix) else 1.5)


ONE = number(1)
TWO = number(2)
MINUS_ONE = Sum((ONE,), (True,))
TRANSPOSE = Atom(r"\top", "T")
SUM = Atom(r"\sum", "∑")  # not the letter, which may be a covariance
PRODUCT = Atom(r"\prod", "∏")
PARTIAL = Atom(r"\partial", "∂")
DOT = Atom(r"\cdot", "·")
EQUALS = Atom("=", "=")
GREATER = Atom(">", ">")
ENTRYWISE = Atom(r"\odot", "⊙")
BESSEL = Atom("I", "I")
NEW = Atom(r"\mathrm{new}", "new", "word")
