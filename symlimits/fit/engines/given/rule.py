"""Expectations under a product over nodes: from moments where they suffice, else from draws."""

import itertools
from dataclasses import dataclass
from functools import partial

import sympy as sp

from ....derive.expectations.integral_rule import GaussianIntegralRule
from ....derive.expectations.rules import ExpectationRule, covariance, in_canonical_order
from ....errors import SymlimitsError
from ....expressions import Entry, RandomSlot, Variable, degree, replace_entries, variables


def mean_slot(variable: Variable) -> RandomSlot:
    """A real stand-in, since the square of a probability is not the probability."""
    return RandomSlot(f"mean {variable.key}", variable.axes)


def covariance_slot(variable: Variable) -> RandomSlot:
    return covariance(mean_slot(variable), mean_slot(variable))


@dataclass(frozen=True)
class MomentsOrDrawsRule(ExpectationRule):
    """A node's own array holds draws. The `gaussian` and `finite` ones have moments too."""

    gaussian: frozenset[Variable]
    finite: frozenset[Variable]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return sp.Add(*map(self._mean_of_term, sp.Add.make_args(expr)))

    def _mean_of_term(self, term: sp.Expr) -> sp.Expr:
        # Up to degree 2, the Gaussian rules hold for any distribution.
        used = variables(term)
        finite = {node for node in self.finite & used if degree(term, frozenset([node])) <= 2}
        for nodes in (finite | (self.gaussian & used), finite):
            try:
                return _by_moments(term, nodes)
            except SymlimitsError:
                continue
        return term


def _by_moments(expr: sp.Expr, nodes: set[Variable]) -> sp.Expr:
    for node in nodes:
        expr = replace_entries(expr, node, partial(Entry, mean_slot(node)))
    means = in_canonical_order(*map(mean_slot, nodes))
    expr = GaussianIntegralRule(frozenset(means)).mean_of(expr)
    for pair in itertools.combinations(means, 2):
        expr = replace_entries(expr, covariance(*pair), lambda *at: sp.S.Zero)
    return expr
