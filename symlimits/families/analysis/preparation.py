"""Bring a user's formula into the few functions that every later step can handle, or refuse it."""

from dataclasses import replace
from functools import partial

import sympy as sp

from ...errors import SymlimitsError
from ...expressions.budget import within_budget
from ...expressions.special import loggamma, polygamma
from .density import Density
from .evaluate import in_floats

_GAMMAS = (sp.gamma, sp.factorial, sp.beta, sp.binomial)
_LARGEST_EXPONENT = 10_000


def prepared(density: Density) -> Density:
    """Rewrites the log density, and refuses one that later steps could not handle."""
    log_p = _prepared(density.log_p, density, split=True)
    for power in log_p.atoms(sp.Pow):
        # Exact powers of numbers are taken in arithmetic that no budget can interrupt.
        if any(abs(number) > _LARGEST_EXPONENT for number in power.exp.atoms(sp.Rational)):
            raise SymlimitsError(f"The exponent {power.exp} is too large. Make it a parameter.")
    for end in (density.support.low, density.support.high):
        in_floats(end, density.params)
    clipped = any(0 in top.args and log_p.has(sp.log(top)) for top in log_p.atoms(sp.Max))
    if clipped or log_p.has(sp.zoo, -sp.oo):
        raise SymlimitsError(
            "The density is 0 in places. Say where it is positive with `support` instead."
        )
    if any(cases.args[-1].cond != sp.true for cases in log_p.atoms(sp.Piecewise)):
        raise SymlimitsError("The last condition of a Piecewise must be True.")
    return replace(density, log_p=log_p)


def prepared_entropy(entropy: sp.Expr, density: Density) -> sp.Expr:
    if entropy.has(sp.Piecewise, sp.sign):
        raise SymlimitsError("A given entropy cannot jump: leave out Piecewise and sign.")
    return _prepared(entropy, density, split=entropy.has(*_GAMMAS))


def _prepared(expr: sp.Expr, density: Density, split: bool) -> sp.Expr:
    """Rewrites gamma and Bessel functions, and with `split` also logarithms of products."""

    def rewrite() -> sp.Expr:
        plain = expr.replace(lambda e: isinstance(e, _GAMMAS), partial(_by_loggamma, density))
        plain = plain.replace(sp.besseli, partial(_bessel, density))
        # Compiling refuses unknown functions, before sympy spends any time on them.
        in_floats(plain, [density.x, *density.params])
        return density.split_logs(plain) if split else plain

    result = within_budget(rewrite, 2_000_000)
    if result is None:
        raise SymlimitsError("The formula is too intricate. Write its logarithms out as sums.")
    if any(not call.args[0].is_Integer for call in result.atoms(polygamma)):
        raise SymlimitsError("The order of polygamma must be a whole number.")
    return result


def _by_loggamma(density: Density, call: sp.Expr) -> sp.Expr:
    """Writes a gamma or beta function, a factorial or a binomial as exp of log-gamma terms."""
    a, b = call.args[0], call.args[-1]
    if isinstance(call, sp.beta):
        above, below = [a, b], [a + b]
    elif isinstance(call, sp.binomial):
        above, below = [a + 1], [b + 1, a - b + 1]
    else:
        above, below = [a if isinstance(call, sp.gamma) else a + 1], []
    for value in (*above, *below):
        if not density.is_positive(value):
            raise SymlimitsError(
                f"{call} needs {value} to be positive, which `support` and `domains` do not show."
            )
    return sp.exp(sp.Add(*map(loggamma, above)) - sp.Add(*map(loggamma, below)))


def _bessel(density: Density, order: sp.Expr, x: sp.Expr) -> sp.Expr:
    """Numeric code scales Iₙ(x) by e⁻ˣ, and takes x to be positive."""
    if not order.is_Integer:
        raise SymlimitsError(f"The order of besseli({order}, {x}) must be a whole number.")
    if x.is_nonnegative or density.is_positive(x):
        return sp.besseli(order, x)
    return sp.sign(x) ** (order % 2) * sp.besseli(order, sp.Abs(x))
