"""The mean of g(u) under a Gaussian, as a node that can be differentiated and lowered."""

from functools import lru_cache, partial
from typing import Any

import sympy as sp

from ...expressions import Formula, Slot, derivative
from ...families.templates import Template
from ...lowering import Compiled
from ...lowering.gaussian_means import smooth_abs, smooth_by_quadrature, smooth_log1p_square
from .breaks import breaks_in

U = Slot("u")
_OWN_RULES = {sp.Abs(U): smooth_abs, sp.log(1 + U**2): smooth_log1p_square}


class GaussianIntegral(Formula):
    """dⁿ/dmeanⁿ E g(u) for u ~ N(mean, variance).

    Its args are (profile, n, mean, variance, *extras). The profile is g, in `U` and the extras.
    """

    def fdiff(self, argindex: int) -> sp.Expr:
        profile, order, *rest = self.args
        if argindex <= 4:  # by the heat equation, the variance acts as half of two means
            return GaussianIntegral(profile, order + argindex - 2, *rest) / (argindex - 2)
        slope = derivative(profile.expr, profile.symbols[argindex - 4])
        return GaussianIntegral(Template(slope, profile.symbols), order, *rest)

    def _lower(self, lowerer: Any) -> Any:
        profile, order, *rest = self.args
        if profile.expr not in _OWN_RULES:
            return lowerer.apply(lowerer.bind("smooth", _quadrature(profile, int(order))), *rest)
        # The first three orders share their work, and a fit wants them together.
        orders = lowerer.apply(
            lowerer.bind("smooth", _own_rule(profile.expr, max(2, order))), *rest
        )
        return lowerer.emit(f"{orders.code}[{order}]", orders.axes, orders)


@lru_cache(maxsize=64)
def _own_rule(g: sp.Expr, top: int) -> Any:
    return partial(_OWN_RULES[g], int(top))


@lru_cache(maxsize=1024)
def _quadrature(profile: Template, order: int) -> Any:
    slope = profile.expr
    for _ in range(order):
        slope = derivative(slope, U)
    whole = _function(profile.expr, profile.symbols) if set(breaks_in(profile.expr, U)) else None
    return partial(smooth_by_quadrature, order, _function(slope, profile.symbols), whole)


def _function(g: sp.Expr, slots: tuple[Slot, ...]) -> Any:
    return partial(_call, Compiled([g]), [slot.key for slot in slots])


def _call(function: Compiled, keys: list[str], *arrays: Any) -> Any:
    return function(dict(zip(keys, arrays, strict=True)))[0]
