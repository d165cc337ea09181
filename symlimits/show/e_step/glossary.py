"""The named intermediates of a derivation.

A formula is shown in these names and exported with them written out, so the two cannot differ.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import sympy as sp

from ...derive.posterior.exponential_form import entry_of, put_in
from ...derive.posterior.free_form import own
from ...derive.posterior.unknowns import with_previous
from ...expressions import (
    Entry,
    Index,
    Tensor,
    Variable,
    fresh_indices,
    replace_entries,
    shape_of,
    variables,
)
from ...graph import Node
from ...printing import AllSteps, Draw, Equation, InOrder, Notation, density, phrase

CONSTANT = Notation(r"\mathrm{const}", "const")


class Glossary:
    """Its formulas hold the `own` values of these nodes, and show them as the nodes."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = {own(node): node for node in with_previous(nodes)}
        self._meanings: dict[Variable, sp.Expr] = {}
        self._unshown: list[Equation] = []

    def define(
        self, letter: str, node: Node, array: sp.Expr, place: Sequence[Index], domain: str = "real"
    ) -> Variable:
        """A symbol such as P_z, shown for the draw at `place`. It gives way to a user's letter."""
        taken = {symbol.name for symbol in self._meanings}
        names = (f"{letter}{n + 1 if n else ''}_{node.name}" for n in range(len(taken) + 1))
        name = next(name for name in names if name not in taken)
        symbol = Variable(name, shape_of(array), domain, identity=f"{node.per_step}")
        symbol.per_step = node.per_step
        self._meanings[symbol] = array
        rest = fresh_indices(symbol.axes[len(place) :])
        sides = (Tensor(entry_of(side, (*place, *rest)), *rest) for side in (symbol, array))
        self._unshown.append(self.equation(*sides))
        return symbol

    def definitions(self) -> list[Equation]:
        """Of the symbols that were defined since the last call."""
        equations, self._unshown = self._unshown, []
        return equations

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        return put_in(expr, dict(reversed(self._meanings.items())))

    def held_by(self, *expressions: sp.Expr) -> set[Variable]:
        """The variables that they would hold if they were written out."""
        found = set().union(*map(variables, expressions))
        for symbol, array in reversed(self._meanings.items()):
            found |= variables(array) if symbol in found else set()
        return found

    def depends_on_nodes(self, expr: sp.Expr) -> bool:
        return not self.held_by(expr).isdisjoint(self._nodes)

    def in_nodes(self, expr: sp.Expr) -> sp.Expr:
        for value, node in self._nodes.items():
            if value in variables(expr):
                expr = replace_entries(expr, value, partial(Entry, node))
        return expr

    def equation(self, left: Any, right: sp.Expr, relation: str = "=") -> Equation:
        return Equation(left, self.in_nodes(right), relation)

    def up_to_constant(self, left: Any, right: sp.Expr) -> Equation:
        return Equation(left, InOrder(self.in_nodes(right), CONSTANT))


def q_of(nodes: Sequence[Node], at: Sequence[Index] = (), given: Sequence[Any] = ()) -> sp.Expr:
    """q(z_h | c)."""
    return density("q", [Draw(node, *at) for node in nodes], given)


def whole_q(nodes: Sequence[Node]) -> sp.Expr:
    """With all the steps of a chain."""
    is_chain = any(node.previous is not None for node in nodes)
    return density("q", [AllSteps(node) if is_chain else node for node in nodes])


def log(notation: sp.Expr) -> sp.Expr:
    return phrase(r"\log #1", notation)


def listing(parts: Iterable[Any]) -> list[Any]:
    """The parts of a paragraph that say "a, b and c"."""
    *others, last = parts
    commas = [piece for part in others for piece in (part, ", ")]
    return [*commas[:-1], " and ", last] if others else [last]
