"""Parts of distribution functions, in logarithms, which stay accurate far out in both tails."""

from collections.abc import Callable

import sympy as sp

from ..expressions.special import log_normal_cdf, softplus


def log_complement(log_p: sp.Expr) -> sp.Expr:
    """log(1 - p). It uses 1 - p = (1 + p) tanh(-log(p) / 2), in which nothing cancels."""
    return softplus(log_p) + sp.log(sp.tanh(-log_p / 2))


def symmetric_tails(
    log_cdf: Callable[[sp.Expr], sp.Expr], x: sp.Expr, loc: sp.Expr, scale: sp.Expr
) -> tuple[sp.Expr, sp.Expr]:
    """`log_cdf` is that of the family's member with the location 0 and the scale 1."""
    return log_cdf((x - loc) / scale), log_cdf((loc - x) / scale)


def normal_tails(x: sp.Expr, mean: sp.Expr, var: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    return symmetric_tails(log_normal_cdf, x, mean, sp.sqrt(var))


def by_hazard(cumulative_hazard: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    return log_complement(-cumulative_hazard), -cumulative_hazard
