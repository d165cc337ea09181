"""Nodes that exist only to be shown."""

from collections.abc import Sequence
from typing import Any, Self

import sympy as sp

from ..expressions import Formula
from .escape import latex_word
from .glyphs import in_unicode


class Notation(sp.AtomicExpr):
    """Our own notation, such as Q̄, that can stand in an expression.

    Its letters give way to the user's symbols when it is shown, so it must not spell one of those:
    see `phrase`. In it, t is the step, I the identity, and π and e are the numbers.
    """

    is_commutative = True
    is_number = False
    latex: str
    text: str

    def __new__(cls, latex: str, text: str | None = None) -> Self:
        self = sp.AtomicExpr.__new__(cls)
        self.latex, self.text = latex, in_unicode(latex) if text is None else text
        return self

    def _hashable_content(self) -> tuple[str, str]:
        return self.latex, self.text

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Notation, (self.latex, self.text)

    _latex, _sympystr = Formula._latex, Formula._sympystr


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


class AllSteps(Formula):
    """A node with all its steps, z_{1:T}, if it has any, with args (node, *indices)."""


class Draw(Formula):
    """One of a node's independent copies, with args (node, *indices)."""


class Phrase(Formula):
    """Notation with places #1, #2 and so on, with args (notation, *parts)."""


def phrase(latex: str, *parts: Any) -> sp.Expr:
    """Notation that holds expressions, at #1, #2 and so on. It adds no brackets around them."""
    return Phrase(Notation(latex), *map(sp.S, parts)) if parts else Notation(latex)


def density(letter: str, of: Sequence[sp.Expr], given: Sequence[sp.Expr] = ()) -> sp.Expr:
    """p(y, z | x)."""
    places = [f"#{n + 1}" for n in range(len(of) + len(given))]
    sides = ", ".join(places[: len(of)]), ", ".join(places[len(of) :])
    inside = r" \mid ".join(sides) if given else sides[0]
    return phrase(f"{letter}({inside})", *of, *given)


def law(family: Any, *arguments: Any) -> sp.Expr:
    """A distribution as a textbook writes it. `family` is a Family, or a name."""
    if (written := getattr(family, "written", None)) is not None:
        latex, *shown = written(*arguments)
        return Applied(Notation(latex), *shown)
    return Applied(word(getattr(family, "name", family)), *map(sp.S, arguments))


def word(name: str) -> Notation:
    """Any text, as an upright word in a formula."""
    return Notation(latex_word(name), name)


class InOrder(Formula):
    """A sum whose terms keep their order."""


new, partial = New, Partial
