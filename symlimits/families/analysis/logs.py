"""Rewrite log(pdf) as a sum of logs, where that is valid."""

from collections.abc import Callable

import sympy as sp

from symlimits.families.analysis.density import Density

IsPositive = Callable[[sp.Expr], bool]


def split_logs(expr: sp.Expr, density: Density) -> sp.Expr:
    """The sum exposes the statistics, and does not overflow where the product would."""
    return expr.replace(
        lambda part: isinstance(part, sp.log), lambda part: _log(part.args[0], density.is_positive)
    )


def _log(arg: sp.Expr, positive: IsPositive) -> sp.Expr:
    if isinstance(arg, sp.exp):
        return arg.args[0]
    if isinstance(arg, sp.Piecewise):
        return sp.Piecewise(*((_log(v, positive) if v != 0 else -sp.oo, c) for v, c in arg.args))
    if arg.is_Pow and _has_log(arg.base, positive):
        return arg.exp * _log(arg.base, positive)
    if arg.is_Mul:
        sure = [factor for factor in arg.args if _has_log(factor, positive)]
        rest = sp.Mul(*(factor for factor in arg.args if factor not in sure))
        if sure:
            return sp.Add(*(_log(factor, positive) for factor in sure)) + _log(rest, positive)
    if gammas := _as_gammas(arg, positive):
        return sp.Add(*(sign * sp.loggamma(value) for sign, value in gammas))
    return sp.log(arg)


def _has_log(factor: sp.Expr, positive: IsPositive) -> bool:
    """Whether `factor` is never negative."""
    if isinstance(factor, sp.Abs) or (factor.is_Pow and _has_log(factor.base, positive)):
        return True
    if isinstance(factor, sp.besseli | sp.besselk):
        return positive(factor.args[0] + 1) and positive(factor.args[1])
    return isinstance(factor, sp.exp) or bool(_as_gammas(factor, positive)) or positive(factor)


def _as_gammas(arg: sp.Expr, positive: IsPositive) -> list[tuple[int, sp.Expr]]:
    """The powers and arguments of the gamma functions whose product is `arg`."""
    gammas = []
    if isinstance(arg, sp.gamma):
        gammas = [(1, arg.args[0])]
    elif isinstance(arg, sp.factorial):
        gammas = [(1, arg.args[0] + 1)]
    elif isinstance(arg, sp.beta):
        a, b = arg.args
        gammas = [(1, a), (1, b), (-1, a + b)]
    elif isinstance(arg, sp.binomial):
        n, k = arg.args
        gammas = [(1, n + 1), (-1, k + 1), (-1, n - k + 1)]
    # sympy would multiply out the factorial of a large number.
    if any(value.is_number and value > 1000 for _, value in gammas):
        return []
    return gammas if all(positive(value) for _, value in gammas) else []
