"""What the blocks of q share in an exported algorithm."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import sympy as sp

from ..derive.posterior.exponential_form import entry_of
from ..derive.program import SumOver
from ..expressions import Expect, Index, RandomSlot, Scope, Shape, Slot, Tensor, Variable
from ..graph import Node
from ..lowering.lowerer import opened
from .function import AlgorithmFunction, formula

Mean = Callable[[sp.Expr], sp.Expr]  # of an array, under all of q


class Stored(NamedTuple):
    """An array in the dict q. `start` says which values will do before its first update."""

    variable: Variable
    level: Scope
    start: str


class BlockWriter(Protocol):
    """Writes the statements of one block of q as source."""

    nodes: tuple[Node, ...]
    stored: list[Stored]

    def prepare(self, function: AlgorithmFunction) -> None:
        """Write the sizes and tables that its arrays need."""

    def read(self, function: AlgorithmFunction) -> None:
        """Let the function's expressions use its arrays."""

    def update(self, function: AlgorithmFunction, mean: Mean) -> dict[str, str]:
        """Write its update. The result is the code of each new array, by its key in q."""

    def entropy(self, function: AlgorithmFunction, mean: Mean) -> str:
        """Code for its entropy, for each data point."""


def slot(name: str, axes: Shape, level: Scope, domain: str = "real", identity: str = "") -> Slot:
    """A shared array is a constant to ⟨·⟩, and so stays outside the sums over the data."""
    kind = Slot if level is Scope.SHARED else RandomSlot
    return kind(name, tuple(axes), domain, identity=identity)


def unpack(function: AlgorithmFunction, stored: list[Stored]) -> None:
    for variable, level, _ in stored:
        function.hold(variable, function.block.name(f"q[{variable.name!r}]", variable.name), level)


def per_point(function: AlgorithmFunction, scope: Scope) -> sp.Expr:
    """How often the scope occurs in one data point."""
    graph = function.graph
    if scope is Scope.SHARED:
        return 1 / sp.S(graph.n_points)
    return sp.S.One if scope is Scope.POINT else sp.S(scope.occurrences(graph.lengths[0]))


def by_scope(
    statements: Iterable[SumOver], slot: Variable, at: Sequence[Index], mean: Mean
) -> dict[Scope, sp.Expr]:
    """The mean of what one occurrence of each scope adds to the entry `at` of a slot."""
    found: dict[Scope, sp.Expr] = {}
    for scope, _, arrays in statements:
        if slot in arrays:
            found[scope] = found.get(scope, sp.S.Zero) + mean(entry_of(arrays[slot], at))
    return found


def seen_from(
    function: AlgorithmFunction,
    array: sp.Expr,
    scope: Scope,
    level: Scope,
    name: str,
    lag: bool = False,
) -> sp.Expr:
    """For one row of `level`, the sum of the array over the occurrences of `scope` that see it."""
    indices, body = opened(array)
    if scope is level or body == 0:
        return array
    if level is Scope.SHARED:
        count = function.graph.n_points * per_point(function, scope)
        return Tensor(count * Expect(body, scope), *indices)
    total = slot(
        name, tuple(index.size for index in indices), level, identity=str(function.block.mark())
    )
    where = "summed over the rows of each point" if level is Scope.POINT else f"at {scope} steps"
    where = "from the step after" if lag else where.replace("next", "later")
    shown = formula(name, array)
    function.define_sum(total, array, scope, level, lag, shown and f"{shown}, {where}")
    return total
