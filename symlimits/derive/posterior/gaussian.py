"""Blocks whose q is Gaussian, in coordinates that range over the whole real line."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce

import sympy as sp

from ...expressions import (
    Entry,
    RandomSlot,
    Total,
    Variable,
    degree,
    fresh_indices,
    put_in,
    variables,
)
from ...graph import Node
from ..expectations.integral_rule import over_gaussians
from ..expectations.products import by_linearity
from ..expectations.rules import (
    ExpectationRule,
    NoClosedMean,
    covariance,
    in_canonical_order,
    mean_slot,
)
from .blocks import LatentBlock
from .free_form import over_draws
from .unknowns import LEVELS, Unknowns, level_of, with_previous


@dataclass(frozen=True)
class GaussianBlock(LatentBlock):
    """One Gaussian over all entries of the nodes, and over all steps if one of them is a chain.

    The nodes in `transformed` are functions of its coordinates, such as exp for a positive one.
    If the log joint `is_quadratic` in the nodes, no other q would be better.

    A Gaussian across levels has a block for each, and all their nodes in `joint`. A block is then
    the conditional given the outer levels: its nodes are their own Gaussian part, plus `slope`s
    times the nodes that are `given`.

    If it is `by_unit`, a covariance of two entries with the same first index has a slot of its own.
    """

    transformed: tuple[Node, ...]
    is_quadratic: bool
    is_diagonal: bool = False
    joint: tuple[Node, ...] = ()
    by_unit: bool = False

    @classmethod
    def of(cls, unknowns: Unknowns, nodes: list[Node], diagonal: bool = False) -> "GaussianBlock":
        plain = [n for n in nodes if unknowns.is_unconstrained(n) and not n.observed]
        own = frozenset(with_previous(nodes))
        terms = (unknowns.log_density(f).tangent for f in unknowns.factors_holding(nodes))
        quadratic = plain == nodes and all(degree(term, own) <= 2 for term in terms)
        # Chains first, so that the part of a step that the next one sees is its head.
        nodes = sorted(nodes, key=lambda node: node.previous is None)
        transformed = tuple(node for node in nodes if node not in plain)
        return cls(tuple(nodes), transformed, quadratic, diagonal and nodes[0].previous is None)

    def by_level(self) -> list["GaussianBlock"]:
        """The same Gaussian as a chain of conditionals, the innermost first."""
        nodes = sp.sift(self.nodes, level_of)
        joint = self.nodes if len(nodes) > 1 else ()
        levels = (level for level in LEVELS[::-1] if level in nodes)
        return [replace(self, nodes=tuple(nodes[level]), joint=joint) for level in levels]

    @property
    def together(self) -> tuple[Node, ...]:
        return self.joint or self.nodes

    @cached_property
    def given(self) -> tuple[Node, ...]:
        outer = LEVELS[: LEVELS.index(self.level)]
        return tuple(node for node in self.joint if level_of(node) in outer)

    @cached_property
    def inner(self) -> list["GaussianBlock"]:
        """The blocks that are given this one."""
        blocks = replace(self, nodes=self.joint).by_level() if self.joint else []
        return [block for block in blocks if self.nodes[0] in block.given]

    def with_slopes(self, expr: sp.Expr, name: Callable[[Variable], Variable]) -> sp.Expr:
        """`expr`, in which the nodes stand for their own Gaussian parts. All go by their `name`."""

        def whole(variable: Variable, *at: sp.Expr) -> sp.Expr:
            opened = ((node, fresh_indices(node.axes)) for node in self.given)
            terms = (
                Total(Entry(slope(variable, w), *at, *j) * Entry(name(w), *j), *j)
                for w, j in opened
            )
            return sp.Add(Entry(name(variable), *at), *terms)

        return put_in(expr, {name(v): partial(whole, v) for v in self.stacked if self.given})

    @property
    def is_optimal(self) -> bool:
        return self.is_quadratic and not self.is_diagonal

    @property
    def stacked(self) -> tuple[Variable, ...]:
        """The nodes in the order of the vector, and then each chain at the step before."""
        return (*self.nodes, *(node.previous for node in self.nodes if node.previous is not None))


@lru_cache(maxsize=4096)
def slope(inner: Variable, outer: Variable) -> RandomSlot:
    """The slot for how the mean of an inner node moves with an outer one."""
    return RandomSlot(f"slope {inner.key} {outer.key}", inner.axes + outer.axes)


@lru_cache(maxsize=4096)
def within_units(left: Variable, right: Variable) -> RandomSlot:
    """The slot for a `covariance` at equal first indices. It has that index once."""
    return RandomSlot(f"unit cov {left.key} {right.key}", left.axes + right.axes[1:])


@dataclass(frozen=True)
class SlopesRule(ExpectationRule):
    """Writes the nodes of a Gaussian across levels in independent parts, one for each level.

    An exact conditional has its slopes in the outer nodes, so that one sweep from the inside out
    finds it. One that is found by ascent has them in those nodes' own parts, which are independent.
    """

    blocks: tuple[GaussianBlock, ...]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        depths = {b: LEVELS.index(b.level) * (-1 if b.is_quadratic else 1) for b in self.blocks}
        for block in sorted(depths, key=depths.__getitem__):
            expr = block.with_slopes(expr, lambda node: node)
        return expr


@dataclass(frozen=True)
class GaussiansRule(ExpectationRule):
    """Means under independent Gaussian blocks: in closed form, or else over fixed draws.

    F, the updates of q and the M-step split a term in different ways, and must still agree on its
    mean. So unless the log joint's means are `all_closed`, a closed form is used only where no
    split can change the result: for squares, which the draws also get exactly, and for |x|.
    """

    blocks: tuple[GaussianBlock, ...]
    all_closed: bool

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(block.variables for block in self.blocks))

    @lru_cache(maxsize=8192)  # noqa: B019 - a rule is a small value
    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return by_linearity(expr, self.variables, self._of_product)

    def _of_product(self, product: sp.Expr) -> sp.Expr:
        transformed = (with_previous(block.transformed) for block in self.blocks)
        is_gaussian = variables(product).isdisjoint(itertools.chain(*transformed))
        is_stable = isinstance(product, sp.Abs) or degree(product, self.variables) <= 2
        if is_gaussian and (self.all_closed or is_stable):
            with suppress(NoClosedMean):
                mean = over_gaussians(product, (block.variables for block in self.blocks))
                return reduce(_by_unit, (b for b in self.blocks if b.by_unit), mean)
        return over_draws(product, self.variables)


def _by_unit(mean: sp.Expr, block: GaussianBlock) -> sp.Expr:
    def entry(u: Variable, v: Variable, *at: sp.Expr) -> sp.Expr:
        left, right = at[: len(u.axes)], at[len(u.axes) :]
        if left and left[:1] == right[:1] and u.axes[0] == v.axes[0]:
            return Entry(within_units(u, v), *left, *right[1:])
        return Entry(covariance(u, v), *at)

    means = in_canonical_order(*map(mean_slot, block.nodes))
    pairs = itertools.combinations_with_replacement(means, 2)
    return put_in(mean, {covariance(u, v): partial(entry, u, v) for u, v in pairs})
