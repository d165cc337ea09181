"""Means under a q that is a product: over blocks of latents, or over the entries of an array."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import sympy as sp
from sympy.utilities.iterables import multiset_partitions

from ...expressions import (
    Entry,
    Total,
    Variable,
    deltas,
    entries_of,
    free_indices,
    holds,
    put_in,
    separate,
    variables,
)
from .rules import ExpectationRule, NoClosedMean

Mean = Callable[[sp.Expr], sp.Expr]
Place = tuple[sp.Expr, ...]  # the leading indices of an entry
MeanAt = Callable[[sp.Expr, Place], sp.Expr]  # of an expression that reads this place only

_MOST_PLACES = 4  # in one product; the partitions of more are too many


@dataclass(frozen=True)
class ProductRule(ExpectationRule):
    """The blocks are independent, so each takes its mean with the others as constants."""

    blocks: tuple[ExpectationRule, ...]

    @lru_cache(maxsize=8192)  # noqa: B019 - a rule is a small value
    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        for block in self.blocks:
            expr = block.mean_of(expr)
        return expr


def by_linearity(expr: sp.Expr, nodes: frozenset[Variable], of_product: Mean) -> sp.Expr:
    """The mean of `expr`, from that of each product of factors that all hold some of the nodes."""
    if nodes.isdisjoint(variables(expr)):
        return expr
    if expr.is_Add:
        return sp.Add(*(by_linearity(term, nodes, of_product) for term in expr.args))
    if isinstance(expr, Total):
        indices, body = expr.open()
        return Total(by_linearity(body, nodes, of_product), *indices)
    uncertain, certain = sp.sift(sp.Mul.make_args(expr), holds(*nodes), binary=True)
    if not certain:
        return of_product(expr)
    return sp.Mul(*certain, by_linearity(sp.Mul(*uncertain), nodes, of_product))


@dataclass(frozen=True)
class Entries:
    """Nodes whose first `rank` axes run over places, with a q that is a product over the places."""

    nodes: frozenset[Variable]
    rank: int

    def place_of(self, expr: sp.Expr) -> Place | None:
        """The one place at which `expr` reads the nodes, or None if it reads several."""
        places = {e.args[1:][: self.rank] for node in self.nodes for e in entries_of(expr, node)}
        if len(places) != 1 or len(place := places.pop()) != self.rank:
            return None
        return place if all(free_indices(i) <= free_indices(expr) for i in place) else None

    def by_place(self, product: sp.Expr) -> dict[Place, sp.Expr]:
        """The factors of a product, grouped by the place that they read."""
        groups: dict[Place, sp.Expr] = {}
        for factor in sp.Mul.make_args(product):
            if (place := self.place_of(factor)) is None:
                raise NoClosedMean("has a function of several entries at once")
            groups[place] = groups.get(place, sp.S.One) * factor
        if len(groups) > _MOST_PLACES:
            raise NoClosedMean(f"has a product of more than {_MOST_PLACES} entries")
        return groups

    def moved(self, expr: sp.Expr, place: Sequence[sp.Expr], rename: Any = None) -> sp.Expr:
        """`expr` at another place, and with each node renamed if a function for that is given."""

        def entry(node: Variable, *at: sp.Expr) -> sp.Expr:
            return Entry(node if rename is None else rename(node), *place, *at[self.rank :])

        return put_in(expr, {node: partial(entry, node) for node in self.nodes & variables(expr)})

    def mean(self, expr: sp.Expr, at_one_place: MeanAt) -> sp.Expr:
        """The mean of `expr`, from the means of what reads one place only."""
        return by_linearity(expr, self.nodes, lambda part: self._of_product(part, at_one_place))

    def _of_product(self, product: sp.Expr, at_one_place: MeanAt) -> sp.Expr:
        if (place := self.place_of(product)) is not None:
            return at_one_place(product, place)

        def monomial(inner: sp.Expr) -> sp.Expr:
            return inner if inner == 1 else sp.Add(*self._partitions(inner, at_one_place))

        chosen = holds(*self.nodes)
        pair = (product.base,) * 2 if product.is_Pow and product.exp == 2 else product.args
        if not (len(pair) == 2 and (product.is_Mul or pair[0] is pair[1])):
            terms = separate(product, chosen)
            return sp.Add(*(Total(t.outer * monomial(t.inner), *t.indices) for t in terms))
        # As means and a covariance, so that a large offset is not squared and cancelled.
        sides, covariances = ([t for t in separate(s, chosen) if t.inner != 1] for s in pair), []
        for a, b in itertools.product(*sides):
            covariance = monomial(a.inner * b.inner) - monomial(a.inner) * monomial(b.inner)
            for term in sp.Add.make_args(covariance):
                covariances.append(Total(a.outer * b.outer * term, *a.indices, *b.indices))
        return sp.Mul(*(self.mean(side, at_one_place) for side in pair)) + sp.Add(*covariances)

    def _partitions(self, monomial: sp.Expr, at_one_place: MeanAt) -> Iterator[sp.Expr]:
        """A moment is a sum of products of cumulants, and those vanish between two places."""
        groups = list(self.by_place(monomial).items())

        def cumulant(members: list[int]) -> sp.Expr:
            place = groups[members[0]][0]
            same = sp.Mul(*(deltas(place, groups[n][0]) for n in members[1:]))
            if same == 0:
                return same
            factors = [self.moved(groups[n][1], place) for n in members]
            terms = []
            for parts in multiset_partitions(len(factors)):
                moments = (at_one_place(sp.Mul(*(factors[n] for n in p)), place) for p in parts)
                weight = (-1) ** (len(parts) - 1) * math.factorial(len(parts) - 1)
                terms.append(weight * sp.Mul(*moments))
            return same * sp.Add(*terms)

        for partition in multiset_partitions(len(groups)):
            yield sp.Mul(*map(cumulant, partition))
