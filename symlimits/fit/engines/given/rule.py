"""Expectations under a product over nodes: from moments where they suffice, else from draws."""

from dataclasses import dataclass

import sympy as sp

from ....derive.expectations.integral_rule import over_gaussians
from ....derive.expectations.rules import ExpectationRule, covariance, mean_slot
from ....errors import SymlimitsError
from ....expressions import RandomSlot, Variable, degree, variables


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
                return over_gaussians(term, ([node] for node in nodes))
            except SymlimitsError:
                continue
        return term
