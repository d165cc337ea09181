"""The layout of a formula: what stands where, in no particular format.

It holds no grouping brackets. The renderer adds those, by one set of rules for every format.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar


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

    @cached_property
    def width(self) -> float:
        """About how many characters wide it is when typeset."""
        if isinstance(self, Atom):
            return len(self.text)
        if isinstance(self, Grid):
            return max(sum(cell.width + 2 for cell in cells) for cells in self.rows())
        widths = [child.width for child in self.children()]
        if isinstance(self, Fraction):
            return max(widths) + 0.5
        if isinstance(self, Script):
            return widths[0] + 0.7 * sum(widths[1:])
        if isinstance(self, Sum | Infix):
            return sum(widths) + 2 * (len(widths) - 1)
        return sum(widths) + (0 if isinstance(self, Row) else 1.5)


@dataclass(frozen=True)
class Atom(Node):
    """Its kind is letter, index, number, word, or loose: notation that brackets must protect."""

    latex: str
    text: str
    kind: str = "letter"


Base = TypeVar("Base", bound=Node, covariant=True)


@dataclass(frozen=True)
class Script(Node, Generic[Base]):
    base: Base
    below: tuple[Node, ...] = ()
    above: Node | None = None


Name = Script[Atom]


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
