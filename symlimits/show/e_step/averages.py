"""The terms of the log joint as one block sees them: averaged over the other blocks of q."""

from collections.abc import Iterable, Iterator
from typing import Any

import sympy as sp

from ...derive.expectations.products import by_linearity
from ...derive.posterior.blocks import LatentBlock
from ...derive.posterior.exponential_form import entry_of, put_in
from ...derive.posterior.free_form import own
from ...derive.program import EMProgram, SumOver
from ...expressions import (
    Expect,
    Previous,
    RandomSlot,
    Scope,
    Tensor,
    Total,
    Variable,
    holds,
    map_children,
    open_array,
    separate,
    variables,
)
from ...printing import Equation, Paragraph, prose
from .glossary import listing

_DEPTHS = {Scope.SHARED: 0, Scope.POINT: 1, Scope.FIRST: 2, Scope.NEXT: 2, Scope.STEP: 2}
_ROWS, _GIVEN = "the rows that are summed", "data, or the block's own values"


class Averages:
    """A mean under another block is an `Expect` around that block's nodes alone.

    A sum over rows or data points is their number times one `Expect`, in the scope of the factor,
    around all that changes from row to row.
    """

    def __init__(self, program: EMProgram, block: LatentBlock) -> None:
        self.program, self.block, self.graph = program, block, program.unknowns.graph
        self._owners = {v: other for other in program.blocks for v in other.variables}
        self.update = program.update(block)
        self._own = set(map(own, block.variables))
        self.factors = program.unknowns.factors_holding(block.nodes)
        # The means that a local bound holds still, each under a symbol that can be shown.
        self._held: dict[Variable, Variable] = {}
        self._held_arrays: dict[Variable, sp.Expr] = {}
        for number, (slot, array) in enumerate(program.held_means.items(), 1):
            depth = max(self._depth(v) for v in variables(array) if v.random)
            name = f"xi{number}" if len(program.held_means) > 1 else "xi"
            symbol = self._held[slot] = RandomSlot(name, slot.axes, identity=slot.name)
            symbol.shared, symbol.per_step = depth == 0, depth == 2
            self._held_arrays[symbol] = array

    @staticmethod
    def _depth(variable: Variable) -> int:
        stepping = isinstance(variable, Previous) or getattr(variable, "per_step", False)
        return 0 if variable.shared else 2 if stepping else 1

    def cases(self) -> list[Scope | None]:
        """A block with a value at each step has other terms at the first step than later."""
        scopes = {factor.scope for factor in self.factors}
        apart = self.block.level is Scope.STEP and scopes & {Scope.FIRST, Scope.NEXT}
        return [Scope.FIRST, Scope.NEXT] if apart else [None]

    def total(self, parts: Iterable[tuple[Scope, sp.Expr]], case: Scope | None) -> sp.Expr:
        """The sum of the means of arrays of one shape, each as often as its scope occurs."""
        left_out = {Scope.FIRST: [Scope.NEXT], Scope.NEXT: [Scope.FIRST, Scope.POINT], None: []}
        parts = list(parts)
        at, _ = opened(parts[0][1])
        entries = (
            self._count(scope) * self._mean(entry_of(array, at), scope, case)
            for scope, array in parts
            if scope not in left_out[case]
        )
        return Tensor(sp.Add(*entries), *at)

    def summed(self, statements: Iterable[SumOver], slot: Variable, case: Scope | None) -> sp.Expr:
        """What these statements leave in the slot."""
        return self.total([(s.scope, s.arrays[slot]) for s in statements if slot in s.arrays], case)

    def _count(self, scope: Scope) -> sp.Expr:
        level, graph = self.block.level, self.graph
        if _DEPTHS[scope] <= _DEPTHS[level]:
            return sp.S.One
        own = next(factor for factor in self.factors if factor.scope is scope)
        return own.count * (graph.n_points if level is Scope.SHARED else 1)

    def _owner(self, variable: Variable) -> Any:
        if variable in self._own:
            return _GIVEN
        if self._depth(variable) > _DEPTHS[self.block.level]:
            return _ROWS
        return self._owners.get(variable, _GIVEN)

    def _mean(self, expr: sp.Expr, scope: Scope, case: Scope | None) -> sp.Expr:
        expr = put_in(expr, self._held)
        owners = {v: self._owner(v) for v in variables(expr) if v.random}
        return _mean(expr, owners, scope, Scope.FIRST if case is Scope.FIRST else Scope.POINT)

    def _held_mean(self, symbol: Variable) -> sp.Expr:
        at, body = opened(self._held_arrays[symbol])
        owners = {v: self._owners.get(v, _GIVEN) for v in variables(body) if v.random}
        return Tensor(_mean(body, owners, Scope.POINT, Scope.POINT), *at)

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        """With the held means in the place of their symbols. One for each row stays in its sum."""
        if isinstance(expr, Expect) or self._held_arrays.keys().isdisjoint(variables(expr)):
            return expr
        if not expr.has(Expect):
            used = self._held_arrays.keys() & variables(expr)
            return put_in(expr, {symbol: self._held_mean(symbol) for symbol in used})
        return map_children(expr, self.written_out)

    def about_bounds(self) -> Iterator[Any]:
        bounded = [
            factor for factor in self.factors if factor in self.program.unknowns.bounded_factors
        ]
        for factor in bounded:
            found = self.program.unknowns.log_density(factor)
            yield prose(
                "The log density of #1 has no closed mean, so $F$ takes in its place the mean of "
                "the lower bound",
                factor.node,
            )
            yield Equation(None, put_in(found.bound, self._held))
            yield prose(
                "Its tangent stands in the terms below, with these means held at the last $q$:"
            )
            for slot, _ in found.means:
                yield Equation(self._held[slot], self._held_mean(self._held[slot]))

    def about_sums(self) -> Iterator[Paragraph]:
        counts = {self._count(factor.scope) for factor in self.factors} - {sp.S.One}
        if counts:
            shared = self.block.level is Scope.SHARED
            rows = "all the data" if shared else "the rows of the data point"
            yield prose(
                f"Here the brackets also average over {rows}, so times #1 they are sums.",
                listing(sorted(counts, key=sp.default_sort_key)),
            )


def opened(array: sp.Expr) -> tuple[Any, sp.Expr]:
    return array.open() if isinstance(array, Tensor) else open_array(array)


def _mean(expr: sp.Expr, owners: dict[Variable, Any], scope: Scope, here: Scope) -> sp.Expr:
    """Factors with different owners are independent, so each owner gets its own brackets.

    Those of a sum over rows have the `scope` of the factor, and all others the scope `here`.
    """
    averaged = frozenset(v for v, owner in owners.items() if owner is not _GIVEN)

    def owners_of(part: sp.Expr) -> frozenset[Any]:
        return frozenset(owners[v] for v in variables(part) if v in owners)

    def bracketed(product: sp.Expr) -> sp.Expr:
        groups: dict[frozenset[Any], sp.Expr] = {}
        for factor in sp.Mul.make_args(product):
            key = owners_of(factor)
            for other in [other for other in groups if (other & key) - {_GIVEN}]:
                key, factor = key | other, factor * groups.pop(other)
            groups[key] = factor
        return sp.Mul(*(Expect(g, scope if _ROWS in k else here) for k, g in groups.items()))

    def of_product(product: sp.Expr) -> sp.Expr:
        if all(len(owners_of(factor)) == 1 for factor in sp.Mul.make_args(product)):
            return bracketed(product)
        terms = separate(product, holds(*averaged))
        return sp.Add(*(Total(t.outer * bracketed(t.inner), *t.indices) for t in terms))

    return by_linearity(expr, averaged, of_product)
