"""The layout of a formula: what stands where, in no particular format.

It holds no grouping brackets. The renderer adds those, by one set of rules for every format.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar


class Atom(NamedTuple):
    """Its kind is letter, index, number, word, or loose: notation that brackets must protect."""

    latex: str
    text: str
    kind: str = "letter"


Base = TypeVar("Base", bound="Node", covariant=True)


class Script(NamedTuple, Generic[Base]):
    base: Base
    below: tuple[Node, ...] = ()
    above: Node | None = None


Name = Script[Atom]


class Sum(NamedTuple):
    terms: tuple[Node, ...]
    negative: tuple[bool, ...]


class Row(NamedTuple):
    """Factors side by side: numbers, or with `matrix` a matrix product."""

    factors: tuple[Node, ...]
    matrix: bool = False


class Fraction(NamedTuple):
    top: Node
    bottom: Node


class Root(NamedTuple):
    body: Node


class Fence(NamedTuple):
    """Delimiters with a meaning, named by the opening one: ( [ | ‖ ⟨."""

    kind: str
    body: Node


class Apply(NamedTuple):
    """A function. With `bare`, a simple argument needs no brackets: log λ."""

    name: Node
    arguments: tuple[Node, ...]
    bare: bool = False


class Big(NamedTuple):
    """Σ or Π, with `indices` below it and perhaps a limit on `top`. It ends with its term."""

    sign: Atom
    indices: tuple[Node, ...]
    body: Node
    top: Node | None = None


class Infix(NamedTuple):
    sign: Atom
    parts: tuple[Node, ...]


Node = Atom | Script | Sum | Row | Fraction | Root | Fence | Apply | Big | Infix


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
