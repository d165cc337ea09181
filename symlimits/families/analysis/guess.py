"""Guess a closed form for a constant from its digits."""

import sympy as sp

from ...expressions.precision import mp, working_digits
from .density import Density
from .measure import measure_within_budget

_DIGITS, _SEARCH_DIGITS = 36, 22


def guess_entropy(density: Density) -> sp.Expr | None:
    """An integer relation found at 22 digits that still holds at 32. It is no proof."""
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
