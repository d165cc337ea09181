"""Candidate closed forms for a density's entropy. The caller checks them by quadrature."""

from collections.abc import Iterator
from functools import partial

import sympy as sp

from ...expressions.budget import within_budget
from ...expressions.precision import mp, working_digits
from ...expressions.special import Special, digamma, polygamma
from .density import Density
from .euler import entropy_by_euler
from .identities import entropy_by_identities
from .measure import measure_within_budget

_MOST_STATES = 8
_DIGITS, _SEARCH_DIGITS = 36, 22


def closed_forms(density: Density) -> Iterator[sp.Expr]:
    """Gives the formula that each method finds within its budget, the simplest method first."""
    # A few checked points say nothing of a branch in the parameters that they did not visit.
    branches = density.log_p.atoms(sp.core.relational.Relational, sp.Abs, sp.Max, sp.Min, sp.sign)
    if any(part.free_symbols and not part.has(density.x) for part in branches):
        return
    for method in (_entropy_by_enumeration, entropy_by_euler, entropy_by_identities):
        try:
            entropy = within_budget(partial(method, density), 600_000)
        except (sp.PolynomialError, NotImplementedError):
            continue
        if entropy is not None and not entropy.has(sp.Subs, sp.Derivative, sp.Piecewise, sp.sign):
            tidied = within_budget(partial(tidy, entropy, density))
            yield entropy if tidied is None else tidied


def guess_entropy(density: Density) -> sp.Expr | None:
    """Matches a constant entropy to 22 digits, and confirms it to 32. That is no proof."""
    found = measure_within_budget(density, [], 28)
    # The error is that of a coarser rule: a smooth density has many more digits right.
    if found is None or not found.error < 1e-25:
        return None
    usual = [sp.S.One, sp.log(2), sp.log(sp.pi), sp.EulerGamma, sp.log(3)]
    rare = [sp.log(5), sp.pi, sp.pi * sp.sqrt(3), sp.Catalan / sp.pi, sp.zeta(3) / sp.pi**2]
    with working_digits(_DIGITS + 4):
        if abs(found.entropy) < 10.0 ** (4 - _DIGITS):
            return sp.S.Zero
        for basis in [usual, *([*usual, constant] for constant in rare)]:
            values = [found.entropy, *(mp.mpf(c.evalf(_DIGITS + 4)) for c in basis)]
            relation = mp.pslq(values, tol=10.0**-_SEARCH_DIGITS, maxcoeff=500, maxsteps=2000)
            if relation and relation[0] and abs(mp.fdot(relation, values)) < 10.0 ** (4 - _DIGITS):
                terms = zip(relation[1:], basis, strict=True)
                return sp.Add(*(sp.Rational(-n, relation[0]) * constant for n, constant in terms))
    return None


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
    """Collects one term for each special function, with its coefficient factored."""
    simple = {call: call.doit() for call in entropy.atoms(Special) if _is_simple(call)}
    entropy = density.split_logs(entropy.xreplace(simple))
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
    return entropy - sum(power * call for call, power in powers.items()) + sp.log(product) / root
