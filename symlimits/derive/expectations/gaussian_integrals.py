"""The mean of g(u) under a Gaussian, as a node that can be differentiated and lowered."""

from functools import lru_cache, partial
from typing import Any, Self

import sympy as sp

from ...expressions import Formula, Slot, derivative, variables
from ...lowering import Compiled
from ...lowering.gaussian_means import smooth_abs, smooth_by_quadrature, smooth_log1p_square

U = Slot("u")
KINKS = (sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min)
_OWN_RULES = {sp.Abs(U): smooth_abs, sp.log(1 + U**2): smooth_log1p_square}


class Profile(sp.Atom):
    """A function g of `U` and of the slots `extras`. As an atom it keeps them to itself."""

    g: sp.Expr
    extras: tuple[Slot, ...]

    def __new__(cls, g: sp.Expr, extras: tuple[Slot, ...] = ()) -> Self:
        self = sp.Atom.__new__(cls)
        self.g, self.extras = g, extras
        return self

    def _hashable_content(self) -> tuple[sp.Basic, ...]:
        return self.g, *self.extras

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.g, self.extras


class GaussianIntegral(Formula):
    """dⁿ/dmeanⁿ E g(u) for u ~ N(mean, variance). Args: (profile, n, mean, variance, *extras)."""

    def fdiff(self, argindex: int) -> sp.Expr:
        profile, order, *rest = self.args
        if argindex <= 4:  # by the heat equation, the variance acts as half of two means
            return GaussianIntegral(profile, order + argindex - 2, *rest) / (argindex - 2)
        slope = derivative(profile.g, profile.extras[argindex - 5])
        return GaussianIntegral(Profile(slope, profile.extras), order, *rest)

    def _lower(self, lowerer: Any) -> Any:
        profile, order, *rest = self.args
        if profile.g not in _OWN_RULES:
            return lowerer.apply(lowerer.bind("smooth", _quadrature(profile, int(order))), *rest)
        # The first three orders share their work, and a fit wants them together.
        orders = lowerer.apply(lowerer.bind("smooth", _own_rule(profile.g, max(2, order))), *rest)
        return lowerer.emit(f"{orders.code}[{order}]", orders.axes, orders)


@lru_cache(maxsize=64)
def _own_rule(g: sp.Expr, top: int) -> Any:
    return partial(_OWN_RULES[g], int(top))


@lru_cache(maxsize=1024)
def _quadrature(profile: Profile, order: int) -> Any:
    slope = profile.g
    for _ in range(order):
        slope = derivative(slope, U)
    kinked = any(U in variables(part) for part in profile.g.atoms(*KINKS))
    whole = _function(profile.g, profile.extras) if kinked else None
    return partial(smooth_by_quadrature, order, _function(slope, profile.extras), whole)


def _function(g: sp.Expr, extras: tuple[Slot, ...]) -> Any:
    return partial(_call, Compiled([g]), [slot.key for slot in (U, *extras)])


def _call(function: Compiled, keys: list[str], *arrays: Any) -> Any:
    return function(dict(zip(keys, arrays, strict=True)))[0]
