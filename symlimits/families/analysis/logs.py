"""Rewrite log(pdf) as a sum of logs, where that is valid."""

from collections.abc import Callable

import sympy as sp

from .density import Density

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
        return sp.Piecewise(*((_log(value, positive), test) for value, test in arg.args))
    if arg.is_Pow and _has_log(arg.base, positive):
        return arg.exp * _log(arg.base, positive)
    if arg.is_Mul:
        sure = [factor for factor in arg.args if _has_log(factor, positive)]
        rest = sp.Mul(*(factor for factor in arg.args if factor not in sure))
        if sure:
            return sp.Add(*(_log(factor, positive) for factor in sure)) + _log(rest, positive)
    return sp.log(arg)


def _has_log(factor: sp.Expr, positive: IsPositive) -> bool:
    """Whether `factor` is never negative."""
    if isinstance(factor, sp.Abs) or (factor.is_Pow and _has_log(factor.base, positive)):
        return True
    if factor.is_Add and (power := 1 - factor).is_Pow:
        return all(map(positive, (power.base, 1 - power.base, power.exp))) or positive(factor)
    if isinstance(factor, sp.besseli):
        return bool(factor.args[1].is_nonnegative) or positive(factor.args[1])
    return isinstance(factor, sp.exp) or positive(factor)
