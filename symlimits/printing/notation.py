"""Nodes that exist only to be shown."""

from typing import Any, Self

import sympy as sp

from ..expressions import Formula
from ..expressions.symbols import PRINTERS
from .escape import latex_word


class Notation(sp.AtomicExpr):
    """Fixed notation, such as Q̄, that can stand in an expression."""

    is_commutative = True
    is_number = False
    latex: str
    text: str

    def __new__(cls, latex: str, text: str) -> Self:
        self = sp.AtomicExpr.__new__(cls)
        self.latex, self.text = latex, text
        return self

    def _hashable_content(self) -> tuple[str, str]:
        return self.latex, self.text

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Notation, (self.latex, self.text)

    def _latex(self, printer: Any) -> str:
        return PRINTERS["latex"](self, printer)

    def _sympystr(self, printer: Any) -> str:
        return PRINTERS["text"](self, printer)


class New(Formula):
    """θ_new, with args (θ,)."""


class Partial(Formula):
    """∂f/∂θ, with args (f, θ)."""


class Applied(Formula):
    """A named thing with arguments, such as a distribution, with args (name, *arguments)."""


class Dot(Formula):
    """The sum over all entries of the product of two arrays."""


class Timeless(Formula):
    """A node as a whole: a chain without its step."""


class About(Formula):
    """A quantity that belongs to a node, such as H[z], with args (notation, node)."""


class Keyword(Formula):
    """name = value among arguments, with args (name, value)."""


class AtFirstStep(Formula):
    """Its argument at t = 1."""


def word(name: str) -> Notation:
    """Any text, as an upright word in a formula."""
    return Notation(latex_word(name), name)


class InOrder(Formula):
    """A sum whose terms keep their order."""


def new(variable: sp.Expr) -> sp.Expr:
    """θ_new, for a variable or one of its entries."""
    return New(variable)


def partial(notation: sp.Expr, variable: sp.Expr) -> sp.Expr:
    """∂notation/∂variable, for a variable or one of its entries."""
    return Partial(notation, variable)
