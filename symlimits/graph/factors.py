"""The factors of the joint density, in index form."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sympy as sp

from ..expressions import (
    Entry,
    Index,
    Param,
    Scope,
    Seen,
    Shape,
    Tensor,
    Total,
    Variable,
    canonical_order,
    choices,
    entries_of,
    entry_at,
    free_indices,
    fresh,
    fresh_indices,
    multiply_out,
    shape_of,
    variables,
)
from ..expressions.powers import replaced
from ..families import Family
from ..families.templates import SWITCHES
from .nodes import Node

_MOST_SWITCHES = 4


class Case(NamedTuple):
    """The factor is Σ over `indices` of `weight` times the family's fact at `x` and `arguments`."""

    indices: tuple[Index, ...]
    weight: sp.Expr
    x: sp.Expr
    arguments: tuple[sp.Expr, ...]


@dataclass(frozen=True, eq=False)
class Factor:
    """p(node | parents). It occurs `count` times in a data point, and `scope` says where.

    In a prior, a parameter stands in the place of the node.
    """

    node: Node
    family: Family
    arguments: dict[str, sp.Expr]
    scope: Scope
    count: sp.Expr
    seen: Seen | None = None  # the mask of a node with missing entries

    @cached_property
    def variables(self) -> frozenset[Variable]:
        """What the arguments hold."""
        return frozenset().union(*map(variables, self.arguments.values()))

    @cached_property
    def whole(self) -> Case:
        """The factor as declared: one draw of the family, summed over the independent copies.

        A draw is one entry for a scalar family, and a vector or matrix for a multivariate one.
        """
        at = fresh_indices(copies(self.node, self.family))
        weight = sp.S.One if self.seen is None else Entry(self.seen, *at)
        own = fresh_indices(self.node.axes[len(at) :])
        x = Tensor(Entry(self.node, *at, *own), *own) if at else self.node
        ranks = self.family.ranks
        arguments = (_copy(array, at, ranks.get(n, 0)) for n, array in self.arguments.items())
        return Case(at, weight, x, tuple(arguments))

    @cached_property
    def log_density(self) -> sp.Expr:
        """log p(node | parents), for one occurrence."""
        indices, weight, x, arguments = self.whole
        terms = sp.Add.make_args(self.family.log_density(x, *arguments))
        return sp.Add(*(Total(weight * term, *indices) for term in terms))

    @cached_property
    def entropy(self) -> sp.Expr:
        """H(node | parents), for one occurrence."""
        indices, weight, _, arguments = self.whole
        return Total(weight * self.family.entropy(*arguments), *indices)

    @cached_property
    def cases(self) -> list[Case]:
        """The factor by the states of its discrete parents: f(μ[c]) = Σ_k [c = k] f(μ_k)."""
        indices, weight, x, arguments = self.whole
        while found := choices(*arguments):  # z[c] is one entry of z once c has a state
            for choice in found:
                state = fresh(choice.variable.states)
                indices, weight = (*indices, state), weight * choice.indicator(state)
                arguments = tuple(choice.in_state(argument, state) for argument in arguments)
        switches = self._switches(arguments)
        cases = []
        for states in itertools.product((sp.S.Zero, sp.S.One), repeat=len(switches)):
            setting = dict(zip(switches, states, strict=True))
            chosen = sp.Mul(*(switch if on else 1 - switch for switch, on in setting.items()))
            values = (multiply_out(replaced(a, setting)) if setting else a for a in arguments)
            cases.append(Case(indices, weight * chosen, x, tuple(values)))
        return cases

    def _switches(self, arguments: tuple[sp.Expr, ...]) -> list[sp.Expr]:
        """The binary entries that choose between arguments, and do not merely add to a mean."""
        found: set[sp.Expr] = set()
        for name, argument in zip(self.arguments, arguments, strict=True):
            of_params = (entry for entry in argument.atoms(Entry) if isinstance(entry.base, Param))
            picked = any(index.is_Integer for entry in of_params for index in entry.indices)
            if name != self.family.location or picked:
                bits = [v for v in variables(argument) if v.domain == "binary"]
                uses = (use for bit in bits for use in entries_of(argument, bit))
                found.update(use for use in uses if all(i.is_fresh for i in free_indices(use)))
        return sorted(found, key=canonical_order) if len(found) <= _MOST_SWITCHES else []

    @cached_property
    def bounding(self) -> frozenset[Variable]:
        """The variables that move an end of the support, or a jump of the density."""
        _, _, x, arguments = self.whole
        edges = [] if self.family.ends is None else list(map(sp.S, self.family.ends(*arguments)))
        edges += _jumps(sp.S(self.family.log_density(x, *arguments)), x)
        return frozenset().union(*map(variables, edges)) - {self.node}


def copies(node: Node, family: Family) -> Shape:
    """The leading axes of a node, along which its draws are independent given its parents."""
    return node.axes[: len(node.axes) - family.rank]


def _copy(array: sp.Expr, at: tuple[Index, ...], rank: int) -> sp.Expr:
    """The part of an argument, with `rank` axes, that the copy `at` is drawn with."""
    shape = shape_of(array)
    if len(shape) == rank:
        return array
    own = fresh_indices(shape[len(shape) - rank :])
    return Tensor(entry_at(array, (*at, *own)), *own)


def _jumps(log_p: sp.Expr, x: sp.Expr) -> Iterator[sp.Expr]:
    """Finds the tests in a density at whose zero it could not be shown to be continuous."""
    for test in {switch.args[0] for switch in log_p.atoms(*SWITCHES)}:
        point, step = sp.Dummy(real=True), sp.Dummy(positive=True)
        linear = sp.expand(test.xreplace({x: point}))
        if (slope := linear.diff(point)) != 0 and not slope.has(point):
            root = sp.expand(-linear.subs(point, 0) / slope)
            own = [switch for switch in log_p.atoms(*SWITCHES) if switch.args[0] == test]
            sides = ({s: s.func(side, *s.args[1:]) for s in own} for side in (step, -step))
            above, below = (log_p.xreplace(side).xreplace({x: root}) for side in sides)
            if sp.expand(above - below) == 0:
                continue
        yield test
