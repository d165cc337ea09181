"""The gradient and Hessian of a log density in some of its nodes, as one vector and matrix."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ....derive.expectations.rules import in_canonical_order
from ....expressions import Variable, degree, gradient, variables
from ....graph import Factor
from ....lowering import Compiled, Values
from ..base import Unsuited
from ..stack import Stack

# An expression under (), its gradients under (u,), and its negative Hessians under (u, v).
Terms = dict[tuple[Variable, ...], sp.Expr]


def differentiate(expr: sp.Expr, unknowns: Iterable[Variable]) -> Terms:
    """Each pair of unknowns occurs once, in canonical order."""
    own, terms = in_canonical_order(*unknowns), Terms({(): expr})
    for position, u in enumerate(own):
        terms[u,] = gradient(expr, u)
        terms.update({(u, v): -gradient(terms[u,], v) for v in own[position:]})
    return terms


class Derivatives:
    """The derivatives of these `orders` of a sum, compiled together so that they share work.

    `pairs` lists the nodes that meet in one part of the sum.
    """

    def __init__(self, parts: Iterable[Terms], orders: tuple[int, ...] = (0, 1, 2)) -> None:
        sums: Terms = {}
        for part in parts:
            for key, term in part.items():
                if len(key) in orders:
                    sums[key] = sums[key] + term if key in sums else term
        self.nodes = [key[0] for key in sums if len(key) == 1]
        self.pairs = [key for key in sums if len(key) == 2]
        self._compiled = Compiled(
            [
                sums.get((), sp.S.Zero),
                *(sums[u,] for u in self.nodes),
                *(sums[pair] for pair in self.pairs),
            ]
        )
        self._orders = orders

    def __call__(self, stack: Stack, values: Values) -> tuple[Any, Any, Any]:
        """The value, the gradient and the negative Hessian. Those not asked for are 0."""
        value, *arrays = self._compiled(values)
        split = len(self.nodes)
        return (
            value,
            stack.vector(self.nodes, arrays[:split]) if 1 in self._orders else 0.0,
            stack.matrix(self.pairs, arrays[split:]) if 2 in self._orders else 0.0,
        )


class Quadratic:
    """The sum of these factors' log densities, which must be quadratic in the unknowns."""

    def __init__(self, factors: tuple[Factor, ...], unknowns: frozenset[Variable]) -> None:
        parts = []
        for factor in factors:
            own = in_canonical_order(*variables(factor.log_density) & unknowns)
            gappy = factor.node.observed and factor.node.domain != "real"
            if factor.node in unknowns and (gappy or factor.family.ends is not None):
                raise Unsuited(f"node {factor.node.name!r} does not range over the real line")
            if degree(factor.log_density, unknowns) > 2:
                names = ", ".join(repr(node.name) for node in own)
                raise Unsuited(
                    f"the log density of {factor.node.name!r} is not quadratic in {names}"
                )
            parts.append(differentiate(factor.log_density, own))
        self._first, self._second = Derivatives(parts, (1,)), Derivatives(parts, (2,))
        self.pairs = self._second.pairs
        # The other random variables that the precision holds: with any, it is not one matrix.
        hessians = [term for part in parts for key, term in part.items() if len(key) == 2]
        self.varying = {v for hessian in hessians for v in variables(hessian) if v.random}

    def gradient(self, stack: Stack, values: Values) -> np.ndarray:
        """At the values of the unknowns. At 0 it is the linear term."""
        return self._first(stack, values)[1]

    def precision(self, stack: Stack, values: Values) -> np.ndarray:
        return self._second(stack, values)[2]


quadratic = lru_cache(maxsize=128)(Quadratic)
