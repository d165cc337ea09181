"""A censored value that nothing depends on, integrated out given its parents.

Two functions of the interval's ends and of the family's arguments do that. `LogMass` takes the
place of the log density, and `IntervalMean` is a mean under the density cut off at those ends.
Each is closed where the family's distribution function is, and a quadrature otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import sympy as sp

from ...expressions import (
    Binder,
    Entry,
    Formula,
    Slot,
    Total,
    degree,
    derivative,
    replace_entries,
    substitute,
)
from ...families import Family
from ...families.domains import natural_ends
from ...families.location_scale import log_complement
from ...families.templates import Template
from ...graph import Factor
from ...graph.intervals import interval_slots
from ...lowering import Compiled, Lowerer, Value, compiled
from ...quadrature.coordinates import IntervalMap
from ...quadrature.grids import Grid, integrate
from .breaks import breaks_in, zero_of
from .products import Entries, Place
from .rules import ExpectationRule, NoClosedMean

X, LOW, HIGH = Slot("x"), Slot("low"), Slot("high")
_NARROW = 1e-3  # of an interval's mass over its tail's. Below it, their difference loses digits
_NEAREST, _NEAREST_TO_ZERO = 2.0**-33, 2.0**-300  # to an end, where a density is still evaluated
_MOST_NODES, _ENTRIES_AT_ONCE = 2000, 1000


class Integrand(sp.Atom):
    """A family, and an expression `g` in `X` and in the `slots`, which begin with its arguments."""

    family: Family
    g: sp.Expr
    slots: tuple[Slot, ...]

    def __new__(cls, family: Family, g: sp.Expr, slots: tuple[Slot, ...]) -> Self:
        self = sp.Atom.__new__(cls)
        self.family, self.g, self.slots = family, g, slots
        return self

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.family.key, _log_density(self.family), self.g, *self.slots

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.family, self.g, self.slots

    def of(self, g: sp.Expr) -> "Integrand":
        return Integrand(self.family, g, self.slots)


def _arguments(family: Family) -> tuple[Slot, ...]:
    domains = ("positive" if own == "positive" else "real" for own in family.domains.values())
    return tuple(Slot(f"argument {n}", (), domain) for n, domain in enumerate(domains))


@lru_cache(maxsize=256)
def _log_density(family: Family) -> sp.Expr:
    return sp.S(family.log_density(X, *_arguments(family)))


class LogMass(Formula):
    """log P(low < x < high) or a derivative of it, and 0 where the ends are equal.

    Args: (integrand, low, high, *arguments). The integrand's `g` is the product of the arguments
    that it was differentiated by.
    """

    def fdiff(self, argindex: int) -> sp.Expr:
        integrand, *rest = self.args
        return LogMass(integrand.of(integrand.g * integrand.slots[argindex - 4]), *rest)

    def _lower(self, lowerer: Lowerer) -> Value:
        function = lowerer.bind("log_mass", partial(_log_mass, self.args[0]))
        return lowerer.apply(function, *self.args[1:])


class IntervalMean(Formula):
    """E[g(x) | low ≤ x ≤ high]. Args: (integrand, low, high, *values of its slots)."""

    def fdiff(self, argindex: int) -> sp.Expr:
        integrand, *rest = self.args
        slot, g = integrand.slots[argindex - 4], integrand.g
        score = derivative(_log_density(integrand.family), slot)
        of_product, of_score = (
            self.func(integrand.of(part), *rest) if part != 0 else part
            for part in (derivative(g, slot) + g * score, score)
        )
        return of_product - self * of_score

    def _lower(self, lowerer: Lowerer) -> Value:
        closed = None if isinstance(self, _NumericMean) else _by_moments(self.args[0])
        function = lowerer.bind("interval_mean", partial(_interval_mean, self.args[0], closed))
        return lowerer.apply(function, *self.args[1:])


class _NumericMean(IntervalMean):
    """One that stands for a derivative of `LogMass`, and so cannot be had from those."""


def log_mass(factor: Factor) -> sp.Expr:
    """The log probability of the factor's intervals, by cases. Exact entries add nothing."""
    low, high, _, _ = interval_slots(factor.node)
    integrand = Integrand(factor.family, sp.S.One, _arguments(factor.family))
    ends = [Entry(end, *factor.whole.indices) for end in (low, high)]
    masses = (
        Total(weight * LogMass(integrand, *ends, *arguments), *indices)
        for indices, weight, _, arguments in factor.cases
    )
    return sp.Add(*masses)


@dataclass(frozen=True)
class IntervalRule(ExpectationRule):
    """The mean over a factor's censored node. It is a function of the parents and the ends."""

    factor: Factor

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        node = self.factor.node
        return Entries(frozenset([node]), len(node.axes)).mean(expr, self._at)

    def _at(self, expr: sp.Expr, place: Place) -> sp.Expr:
        node, family, whole = self.factor.node, self.factor.family, self.factor.whole
        g, extras = Template.of(replace_entries(expr, node, lambda *at: X), X)
        if g.expr.has(Binder):
            raise NoClosedMean("has a censored value inside a function of a sum")
        moves = dict(zip(whole.indices, place, strict=True))
        integrand = Integrand(family, g.expr, (*_arguments(family), *g.symbols[1:]))
        ends = (Entry(end, *place) for end in interval_slots(node)[:2])
        arguments = (substitute(argument, moves) for argument in whole.arguments)
        return IntervalMean(integrand, *ends, *arguments, *extras)


# The two functions on arrays


@lru_cache(maxsize=64)
def _support(family: Family) -> Compiled:
    ends = family.ends(*_arguments(family)) if family.ends else natural_ends(family.support)
    return compiled(*map(sp.S, ends))


class _Intervals:
    """Some entries, with a flat array under the key of each slot. Ends lie within the support."""

    def __init__(self, integrand: Integrand, arrays: Sequence[Any]) -> None:
        family, arrays = integrand.family, np.broadcast_arrays(*arrays)
        self.shape, slots = arrays[0].shape, (LOW, HIGH, *integrand.slots)
        self.values = {slot.key: np.ravel(a) for slot, a in zip(slots, arrays, strict=True)}
        low, high = self.values[LOW.key], self.values[HIGH.key]
        lowest, highest = _support(family)(self.values)
        self.wide = low < high
        self.from_below, self.to_top = low <= lowest, high >= highest
        if family.support == "circle":  # an arc may reach past either end
            is_arc = np.isfinite(high - low)
            lowest, highest = np.where(is_arc, low, lowest), np.where(is_arc, high, highest)
        self.values |= {LOW.key: np.maximum(low, lowest), HIGH.key: np.minimum(high, highest)}

    def at(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        return {key: array[chosen] for key, array in self.values.items()}


def _log_mass(integrand: Integrand, *arrays: Any) -> np.ndarray:
    family, intervals = integrand.family, _Intervals(integrand, arrays)
    below, above, left = intervals.from_below, intervals.to_top, intervals.wide
    result, kinds = np.zeros(len(left)), {}
    left = left & ~(below & above & (family.support != "circle"))
    if family.log_tails is not None:
        kinds = {"below": left & below, "above": left & above}
        if (left := left & ~below & ~above).any():
            lower, upper = _tail_ratios(family)(intervals.values)
            kinds["lower"] = left & (lower < -_NARROW) & (lower <= upper)
            kinds["upper"] = left & (upper < -_NARROW) & (upper < lower)
            left = left & ~kinds["lower"] & ~kinds["upper"]
    for kind, mask in {**kinds, "numeric": left}.items():
        if len(chosen := np.flatnonzero(mask)):
            if kind == "numeric" and integrand.g == 1:
                result[chosen] = _by_quadrature(family, sp.S.One, intervals, chosen)[0]
            else:
                result[chosen] = compiled(_formula(integrand, kind))(intervals.at(chosen))[0]
    return result.reshape(intervals.shape)


def _tails(family: Family) -> list[tuple[sp.Expr, sp.Expr]]:
    """log P(x < end) and log P(x > end), at the low end and at the high one."""
    assert family.log_tails is not None
    return [family.log_tails(end, *_arguments(family)) for end in (LOW, HIGH)]


@lru_cache(maxsize=64)
def _tail_ratios(family: Family) -> Compiled:
    (below_low, above_low), (below_high, above_high) = _tails(family)
    return compiled(below_low - below_high, above_high - above_low)


@lru_cache(maxsize=1024)
def _formula(integrand: Integrand, kind: str) -> sp.Expr:
    """Of `LogMass`, for one kind of interval. One between two ends is a part of a tail."""
    powers = integrand.g.as_powers_dict().items()
    slots = [slot for slot, power in powers if slot != 1 for _ in range(power)]
    if kind == "numeric":
        score = derivative(_log_density(integrand.family), slots.pop())
        formula = _NumericMean(integrand.of(score), LOW, HIGH, *integrand.slots)
    else:
        (below_low, above_low), (below_high, above_high) = _tails(integrand.family)
        formula = {
            "below": below_high,
            "above": above_low,
            "lower": below_high + log_complement(below_low - below_high),
            "upper": above_low + log_complement(above_high - above_low),
        }[kind]
    for slot in slots:
        formula = derivative(formula, slot)
    return formula


def _interval_mean(integrand: Integrand, closed: sp.Expr | None, *arrays: Any) -> np.ndarray:
    intervals = _Intervals(integrand, arrays)
    values, chosen = intervals.values, np.flatnonzero(intervals.wide)
    at_low_end = compiled(integrand.g)({**values, X.key: values[LOW.key]})[0]
    result = np.full(intervals.wide.shape, at_low_end, float)
    if closed is not None:
        result[chosen] = compiled(closed)(intervals.at(chosen))[0]
    elif len(chosen):
        result[chosen] = _by_quadrature(integrand.family, integrand.g, intervals, chosen)[1]
    return result.reshape(intervals.shape)


@lru_cache(maxsize=1024)
def _by_moments(integrand: Integrand) -> sp.Expr | None:
    """The mean of a quadratic, where the score in some argument is a x + b.

    The first two derivatives of the log mass are then linear in the mean and the variance of x.
    """
    family, g, x = integrand.family, integrand.g, frozenset([X])
    arguments = _arguments(family)
    for slot in arguments if family.log_tails and degree(g, x) <= 2 else ():
        score = derivative(_log_density(family), slot)
        if degree(score, x) == 1:
            mass = LogMass(Integrand(family, slot, arguments), LOW, HIGH, *arguments)
            a = derivative(score, X)
            mean = (mass - score.xreplace({X: sp.S.Zero})) / a
            variance = (derivative(mass, slot) - derivative(score, slot)) / a**2
            return (g + derivative(derivative(g, X), X) * variance / 2).xreplace({X: mean})
    return None


@lru_cache(maxsize=64)
def _cuts(family: Family) -> list[sp.Expr]:
    """Where a quadrature is split: at the density's kinks, and at its location."""
    named = dict(zip(family.domains, _arguments(family), strict=True))
    cuts: list[sp.Expr | None] = [named[family.location]] if family.location else []
    cuts += (zero_of(line, X) for line in breaks_in(_log_density(family), X))
    return [cut for cut in dict.fromkeys(cuts) if cut is not None]


def _by_quadrature(
    family: Family, g: sp.Expr, intervals: _Intervals, chosen: np.ndarray
) -> np.ndarray:
    """The log mass and the mean of g, for each chosen entry."""
    pieces = np.array_split(chosen, 1 + len(chosen) // _ENTRIES_AT_ONCE)
    return np.hstack([_integrals(family, g, intervals.at(piece)) for piece in pieces])


def _integrals(family: Family, g: sp.Expr, values: dict[str, np.ndarray]) -> np.ndarray:
    low, high = values[LOW.key], values[HIGH.key]
    cuts = (np.clip(cut, low, high) for cut in compiled(*_cuts(family))(values))
    ends = np.sort([low, *cuts, high], 0)
    exists = ends[:-1] < ends[1:]
    coordinates, mapped = IntervalMap(ends[:-1], ends[1:]), list[np.ndarray]()

    def at_the_nodes(expr: sp.Expr) -> np.ndarray:
        """Floats cannot come close enough to an end of the support where the density has a pole.

        There `expr` is continued as a parabola in the log distance, which the log Jacobian is.
        """
        (nodes, log_distance), code = mapped, compiled(expr)
        (found,) = code({**values, X.key: nodes})
        for end, own, sign in zip(_support(family)(values), coordinates, (1, -1), strict=True):
            step = sign * np.maximum(_NEAREST * np.abs(end), _NEAREST_TO_ZERO)
            beyond = (own == end) & ((nodes - end) / step < 1) & (np.abs(1e4 * step) < high - low)
            if beyond.any():
                a, b, c = (code({**values, X.key: end + n * step})[0] for n in (1, 2, 4))
                t = (log_distance - np.log(np.abs(step))) / np.log(2)
                found = np.where(beyond, a + t * (b - a + (t - 1) / 2 * (a - 2 * b + c)), found)
        return found

    def log_integrand(x: np.ndarray) -> np.ndarray:
        mapped[:] = coordinates(x[..., 0])
        found = at_the_nodes(_log_density(family)) + mapped[1]
        return np.where(exists & (found < np.inf), found, -np.inf)

    grid = Grid.standard(exists.shape, 1)
    log_terms = integrate(log_integrand, grid, True, _MOST_NODES).log_terms
    top = log_terms.max((0, 1))
    weights = np.exp(log_terms - top)
    terms = np.where(weights > 1e-30, weights * at_the_nodes(g), 0.0)
    return np.stack([top + np.log(weights.sum((0, 1))), terms.sum((0, 1)) / weights.sum((0, 1))])
