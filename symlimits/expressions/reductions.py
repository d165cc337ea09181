"""Sums, products, maxima and log-sum-exp over bound indices."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from .budget import NODES_PER_STEP, spend, tree_size
from .indices import (
    Binder,
    Delta,
    Formula,
    Index,
    Rewritten,
    SignedAsBody,
    canonical_order,
    free_indices,
    substitute,
)
from .powers import power

_MAX_ORDERINGS = 24


class Total(SignedAsBody, Binder):
    """Σ over indices. Its body is a product of factors that the indices tie together."""

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        return _sum(body, bound)

    def write_out(self, entries: np.ndarray) -> sp.Expr:
        return sp.Add(*entries.flat)


def _sum(body: sp.Expr, bound: tuple[Index, ...]) -> sp.Expr:
    if not bound or body is sp.S.Zero:
        return body
    if body.is_Add:
        return sp.Add(*(_sum(term, bound) for term in body.args))
    spend(tree_size(body) / NODES_PER_STEP)
    factors = sp.Mul.make_args(body)
    outside, inside = sp.sift(factors, lambda f: free_indices(f).isdisjoint(bound), binary=True)
    for rule in (_collapse_delta, _merge_inner_sum, _open_brackets, _contract):
        if (rewritten := rule(inside, bound)) is not None:
            return sp.Mul(*outside, _sum(*rewritten))
    unused = [index.size for index in bound if index not in free_indices(body)]
    return sp.Mul(*outside, *unused, *itertools.starmap(_close, _connected(inside, bound)))


def _others(factors: Sequence[sp.Expr], factor: sp.Expr) -> sp.Expr:
    return sp.Mul(*(other for other in factors if other is not factor))


def _collapse_delta(factors: list[sp.Expr], bound: tuple[Index, ...]) -> Rewritten:
    for factor in factors:
        if isinstance(factor, Delta):
            gone, kept = factor.args if factor.args[0] in bound else factor.args[::-1]
            if gone in bound:
                body = substitute(_others(factors, factor), {gone: kept})
                return body, tuple(index for index in bound if index != gone)
    return None


def _merge_inner_sum(factors: list[sp.Expr], bound: tuple[Index, ...]) -> Rewritten:
    for factor in factors:
        if isinstance(factor, Total):
            indices, body = factor.open()
            return _others(factors, factor) * body, bound + indices
    return None


def _open_brackets(factors: list[sp.Expr], bound: tuple[Index, ...]) -> Rewritten:
    """Distribute over a bracket that stands alone, or that hides a delta."""

    def hides_delta(expr: sp.Expr) -> bool:
        if isinstance(expr, Delta):
            return not free_indices(expr).isdisjoint(bound)
        return (expr.is_Add or expr.is_Mul) and any(map(hides_delta, expr.args))

    for factor in factors:
        if factor.is_Add and (len(factors) == 1 or hides_delta(factor)):
            rest = _others(factors, factor)
            return sp.Add(*(rest * term for term in factor.args)), bound
    return None


def _contract(factors: list[sp.Expr], bound: tuple[Index, ...]) -> Rewritten:
    for factor in factors:
        if isinstance(factor, Formula):
            others = [other for other in factors if other is not factor]
            if (rewritten := factor.contracted(others, bound)) is not None:
                return rewritten
    return None


def _connected(
    factors: Sequence[sp.Expr], indices: Sequence[Index]
) -> list[tuple[list[sp.Expr], list[Index]]]:
    """Group the factors that these indices tie together, each group with its indices."""
    groups: list[tuple[list[sp.Expr], frozenset[Index]]] = []
    for factor in factors:
        members, used = [factor], free_indices(factor).intersection(indices)
        for group in [group for group in groups if group[1] & used]:
            groups.remove(group)
            members, used = group[0] + members, used | group[1]
        groups.append((members, used))
    return [(members, [i for i in indices if i in used]) for members, used in groups]


def _close(factors: list[sp.Expr], bound: list[Index]) -> sp.Expr:
    for index in bound:
        users = [factor for factor in factors if index in free_indices(factor)]
        alone = len(users) == 1 and isinstance(users[0], Formula)
        if alone and (summed := users[0].summed_over(index)) is not None:
            rest = tuple(other for other in bound if other != index)
            return _sum(summed * _others(factors, users[0]), rest)
    if len(factors) == 1 and factors[0].is_Add:
        return _sum(factors[0], tuple(bound))
    body = sp.Mul(*factors)
    by_size = sorted(bound, key=lambda index: canonical_order(index.size))
    alike = [list(group) for _, group in itertools.groupby(by_size, lambda index: index.size)]
    if math.prod(math.factorial(len(group)) for group in alike) > _MAX_ORDERINGS:
        return Total.close(body, tuple(by_size))
    orders = itertools.product(*map(itertools.permutations, alike))
    return min((Total.close(body, sum(order, ())) for order in orders), key=canonical_order)


class Reduction(Binder):
    """A reduction over one index, other than a sum."""

    of_constant: Callable[[sp.Expr, sp.Expr], sp.Expr]  # of a body without the index, and its size

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        if bound[0] not in free_indices(body):
            return cls.of_constant(body, bound[0].size)
        return cls.close(body, bound)


class Product(SignedAsBody, Reduction):
    of_constant = staticmethod(power)

    def write_out(self, entries: np.ndarray) -> sp.Expr:
        return sp.Mul(*entries.flat)


class Maximum(SignedAsBody, Reduction):
    of_constant = staticmethod(lambda body, size: body)

    def write_out(self, entries: np.ndarray) -> sp.Expr:
        return sp.Max(*entries.flat)


class LogSumExp(Reduction):
    of_constant = staticmethod(lambda body, size: body + sp.log(size))

    @classmethod
    def build(cls, body: sp.Expr, bound: tuple[Index, ...], outer: tuple[Any, ...]) -> sp.Expr:
        terms = sp.Add.make_args(body)
        shift = sp.Add(*(term for term in terms if bound[0] not in free_indices(term)))
        return shift + super().build(body - shift, bound, outer)

    def write_out(self, entries: np.ndarray) -> sp.Expr:
        return sp.log(sp.Add(*map(sp.exp, entries.flat)))


class Winner(Binder):
    """1 where the body is largest at the outer index, else 0. Ties share the 1."""

    outer_count = 1
    is_nonnegative = True
