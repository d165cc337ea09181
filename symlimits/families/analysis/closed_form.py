"""Candidate closed forms for a density's entropy. The caller checks them by quadrature."""

from collections.abc import Iterator
from functools import partial

import sympy as sp

from ...expressions.budget import within_budget
from ...expressions.special import Special, digamma, polygamma
from .density import Density
from .euler import entropy_by_euler
from .identities import entropy_by_identities
from .logs import split_logs

_MOST_STATES = 8


def closed_forms(density: Density) -> Iterator[sp.Expr]:
    # A few checked points say nothing of a branch in the parameters that they did not visit.
    if any(
        _branches_on_parameters(part, density.x) for part in sp.preorder_traversal(density.log_p)
    ):
        return
    for method in (_entropy_by_enumeration, entropy_by_euler, entropy_by_identities):
        try:
            entropy = within_budget(partial(method, density), 600_000)
        except (sp.PolynomialError, NotImplementedError):
            continue
        if entropy is not None and not entropy.has(sp.Subs, sp.Derivative, sp.Piecewise, sp.sign):
            tidied = within_budget(partial(tidy, entropy, density))
            yield entropy if tidied is None else tidied


def _branches_on_parameters(part: sp.Basic, x: sp.Symbol) -> bool:
    branching = part.is_Relational or isinstance(part, sp.Abs | sp.Max | sp.Min | sp.sign)
    return bool(branching and part.free_symbols and not part.has(x))


def _entropy_by_enumeration(density: Density) -> sp.Expr | None:
    support = density.support
    if not support.discrete or support.high - support.low >= _MOST_STATES:
        return None
    states = range(support.low, support.high + 1)
    logs = [density.log_p.xreplace({density.x: sp.Integer(state)}) for state in states]
    return -sp.Add(*(sp.exp(log_p) * log_p for log_p in logs if log_p != -sp.oo))


def _is_simple(call: sp.Expr) -> bool:
    """Whether sympy writes this gamma function in elementary constants."""
    return bool((2 * call.args[-1]).is_Integer and call.args[0] in (0, call.args[-1]))


def tidy(entropy: sp.Expr, density: Density) -> sp.Expr:
    """One term for each special function, with its coefficient factored."""
    entropy = entropy.xreplace(
        {call: call.doit() for call in entropy.atoms(Special) if _is_simple(call)}
    )
    entropy = split_logs(entropy, density)
    for call in entropy.atoms(polygamma):
        order, a = call.args
        if order == 0 and entropy.has(above := digamma(a + 1)):
            entropy = entropy.xreplace({above: call + 1 / a})
    calls = {call: sp.Dummy() for call in sp.ordered(entropy.atoms(sp.Function) | {sp.EulerGamma})}
    special = [dummy for call, dummy in calls.items() if not isinstance(call, sp.exp)]
    groups: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(sp.expand(entropy.xreplace(calls), power_exp=False)):
        coefficient, call = sp.factor(term).as_independent(*special, as_Add=False)
        groups[call] = groups.get(call, 0) + coefficient
    total = sp.Add(*(sp.factor(coefficient) * call for call, coefficient in groups.items()))
    return total.xreplace({dummy: call for call, dummy in calls.items()})


def merge_logs(entropy: sp.Expr) -> sp.Expr:
    """Write log(2)/2 + log(pi)/2 + log(v)/2 as log(2 pi v)/2."""
    powers = {}
    for term in sp.Add.make_args(entropy):
        power, call = term.as_coeff_Mul()
        simple = isinstance(call, sp.log) and call.args[0].is_Atom and call.args[0].is_positive
        if simple and power.q <= 2 and abs(power) <= 4:
            powers[call] = power
    root = max((power.q for power in powers.values()), default=1)
    product = sp.Mul(*(call.args[0] ** (power * root) for call, power in powers.items()))
    if len(powers) < 2 or sp.numer(product) == 1:
        return entropy
    return (
        entropy - sp.Add(*(power * call for call, power in powers.items())) + sp.log(product) / root
    )
