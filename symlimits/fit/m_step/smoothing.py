"""Maximising across any kinks: round them off, and let the rounding shrink to nothing.

A gradient method stalls at a kink. With |u| as √(u² + w²), Newton's method follows the maximum
while the width w goes to 0, as an interior-point method follows its path.
"""

from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np
import sympy as sp

from ...expressions import LogSumExp, Maximum, Param, Slot, holds, map_children
from ..optimise.newton import Ascent, Newton, StoppingRule
from .objective import Objective
from .surface import Surface

_WIDTH = Slot("width of the kinks", (), "positive")
_KINKS = (sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside, Maximum)
_FIRST_BIAS, _LAST_BIAS = 0.1, 1e-14  # in nats: what the rounding changes in Q
_SHRINK, _MOST_STAGES = 10.0, 40


@lru_cache(maxsize=1024)
def kinks_in(expr: sp.Expr, params: tuple[Param, ...]) -> frozenset[type]:
    """The kinds of kink that move with the parameters."""
    if not isinstance(expr, sp.Expr) or not holds(*params)(expr):
        return frozenset()
    own = frozenset([type(expr)] if isinstance(expr, _KINKS) else [])
    return own.union(*(kinks_in(arg, params) for arg in expr.args))


@lru_cache(maxsize=256)
def _rounded(energy: Objective) -> Objective:
    def size(u: sp.Expr) -> sp.Expr:
        return sp.sqrt(u**2 + _WIDTH**2)

    def rule(expr: sp.Expr) -> sp.Expr:
        if not kinks_in(expr, energy.params):
            return expr
        if isinstance(expr, Maximum):
            bound, body = expr.open()
            return _WIDTH * LogSumExp(rule(body) / _WIDTH, *bound)
        if not isinstance(expr, _KINKS):
            return map_children(expr, rule)
        u, *others = map(rule, expr.args)
        if isinstance(expr, sp.Max | sp.Min):
            side = 1 if isinstance(expr, sp.Max) else -1
            return reduce(lambda a, b: (a + b + side * size(a - b)) / 2, others, u)
        if isinstance(expr, sp.Abs):
            return size(u)
        return u / size(u) if isinstance(expr, sp.sign) else (1 + u / size(u)) / 2

    return energy.map(rule)


def _at_width(surface: Surface, width: float) -> Surface:
    values = {**surface.values, _WIDTH.key: np.float64(width)}
    return replace(surface, energy=_rounded(surface.energy), values=values)


class Smoothing:
    """The M-steps of one run, which share the width that their paths start from."""

    def __init__(self, newton: Newton) -> None:
        self._newton, self._width, self._distance, self.noise = newton, 1.0, np.inf, 0.0

    def widest(self, surface: Surface, x: np.ndarray) -> Surface:
        """The surface with its kinks rounded off at the scale of the data."""
        value = surface(x)[0]
        for _ in range(_MOST_STAGES):
            bias = abs(_at_width(surface, self._width)(x)[0] - value)
            if _FIRST_BIAS / _SHRINK**2 <= bias <= _FIRST_BIAS:
                break
            self._width *= _SHRINK if bias < _FIRST_BIAS else 1 / _SHRINK
        self._width = float(np.clip(self._width, 1e-100, 1e100))
        return _at_width(surface, self._width)

    def ascend(self, surface: Surface, x: np.ndarray, fully: bool) -> Ascent:
        """The distance is that of a parabola with the same gain."""
        value = surface(x)[0]
        self.widest(surface, x)
        # A short way needs little rounding. A wide one may lead to a lower peak than x is on.
        first = 1.0 if fully else float(np.clip(10 * self._distance, _SHRINK**-4, 1))
        for share in dict.fromkeys((first, 1.0, _SHRINK**-4)):
            best, there = self._follow(surface, x, share, np.inf if fully else value)
            if (gain := best - value) > 4 * self.noise + _LAST_BIAS * (1 + abs(value)):
                self._distance = float(np.sqrt(2 * gain))
                return Ascent(there, self._distance, False)
        return Ascent(x, 0.0, False)

    def _follow(
        self, surface: Surface, x: np.ndarray, share: float, to_beat: float
    ) -> tuple[float, np.ndarray]:
        """The path from this share of the widest rounding. It ends once `to_beat` is far behind."""
        width, bias = share * self._width, share * _FIRST_BIAS
        best, path = (-np.inf, x), list[np.ndarray]()
        for _ in range(_MOST_STAGES):
            rounded = _at_width(surface, width)
            if len(path) > 1:  # near its end the path is a straight line
                guess = surface.space.clip(x + (x - path[-2]) / _SHRINK)
                x = guess if rounded(guess)[0] > rounded(x)[0] else x
            self._newton.forget()
            x = self._newton.ascend(rounded, x, StoppingRule(absolute=0.03 * np.sqrt(bias))).x
            if not path and share == 1:
                self.noise = self._newton.noise
            path.append(x)
            value = surface(x)[0]
            best = (value, x) if value > best[0] else best
            bias = abs(rounded(x)[0] - value)
            if not bias > max(_LAST_BIAS + self.noise / 10, 1e-2 * (value - to_beat)):
                break
            width /= _SHRINK
        # The path only nears a kink at 0, where a sparse prior means its weights to be.
        sparse = surface.space.clip(np.where(np.abs(best[1]) < 30 * width, 0, best[1]))
        return (value, sparse) if (value := surface(sparse)[0]) >= best[0] else best
