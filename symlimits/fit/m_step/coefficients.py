"""The coefficients of a regression, however their parameters are wrapped.

In exp(a)·x + b with x far from 0, Q has a narrow ridge. It is straight in u = exp(a) and curved in
a, and Newton's method can follow only the straight one. So u is maximised over, within its range.
The same goes for a positive weight, which elsewhere would move by its logarithm.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...expressions import (
    Dim,
    Entry,
    Param,
    Tensor,
    Total,
    Variable,
    map_children,
    open_array,
    variable_of,
    variables,
)
from ...expressions.special import sigmoid, softplus
from ...graph import Factor, Graph
from .groups import regressors


class _Layer(NamedTuple):
    """A function that is monotone from `least` on, where it takes all of its values."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    least: float = -np.inf


_LAYERS = {
    sp.exp: _Layer(np.exp, np.log),
    sp.tanh: _Layer(np.tanh, np.arctanh),
    sp.Abs: _Layer(np.abs, np.abs, 0.0),
    softplus: _Layer(partial(np.logaddexp, 0), lambda u: u + np.log(-np.expm1(-u))),
    sigmoid: _Layer(lambda x: np.exp(-np.logaddexp(0, -x)), lambda u: np.log(u) - np.log1p(-u)),
}


class Coefficient(NamedTuple):
    """`stand_in` has the parameter's key, and is its value after the `layers`."""

    stand_in: Param
    layers: tuple[_Layer, ...]

    def of(self, value: Any) -> Any:
        for layer in self.layers:
            value = layer.forward(value)
        return value

    def parameter(self, value: Any) -> Any:
        for layer in reversed(self.layers):
            value = layer.inverse(value)
        return value

    def ends(self, low: Any, high: Any) -> tuple[Any, Any]:
        """Its range, given the parameter's, less the ends that only an infinite value reaches."""
        for layer in self.layers:
            ends = layer.forward(np.maximum(low, layer.least)), layer.forward(np.float64(high))
            low, high = np.minimum(*ends), np.maximum(*ends)
        return _nudged(low), -_nudged(-high)

    def is_limit(self, value: Any, slack: Any) -> Any:
        """Whether the coefficient is within `slack` of what an infinite parameter gives."""
        limits = self.of(np.array([-np.inf, np.inf]))
        return np.abs(np.asarray(value)[..., None] - limits).min(-1) <= slack + 1e-140


def _nudged(low: Any) -> Any:
    return low * np.where(low > 0, 1 + 1e-15, 1 - 1e-15) + 1e-150


@lru_cache(maxsize=1024)
def coefficient(graph: Graph, parameter: Param) -> Coefficient | None:
    """None unless the parameter, or a function of it alone, scales a term of a regression."""
    if parameter.domain in ("simplex", "spd"):
        return None
    forms, in_regression = {}, False
    for factor in graph.using(parameter):
        for array in factor.arguments.values():
            for use, in_sum in _uses(open_array(array)[1], parameter, regressors(graph, factor)):
                layers, entry = _peeled(use) or ((), use)
                forms[use.xreplace({entry: Variable("entry")})] = layers, use.is_positive
                in_regression |= in_sum
    if not in_regression:
        return None
    (layers, positive), *others = forms.values()
    if others or not layers or graph.priors_on(parameter):
        return Coefficient(parameter, ())
    domain = "positive" if positive else "real"
    return Coefficient(Param(parameter.name, parameter.shape, domain, identity="unwrapped"), layers)


def range_within(expr: sp.Expr, parameter: Param, most: float) -> tuple[float, float]:
    """The values of a parameter that keep each function of it alone in `expr` below `most`."""
    low, high = -np.inf, np.inf
    for use, _ in _uses(expr, parameter, frozenset()):
        function = Coefficient(parameter, (_peeled(use) or [()])[0])
        end = function.parameter(np.float64(most))
        if function.of(end + abs(end) / 100) > most:
            high = min(high, end)
        elif function.of(end - abs(end) / 100) > most:
            low = max(low, end)
    return low, high


def _uses(
    expr: sp.Expr, parameter: Param, data: frozenset[Variable], in_sum: bool = False
) -> Iterator[tuple[sp.Expr, bool]]:
    """The widest functions of one entry, and whether each is a factor in a sum over the data."""
    if _is_wrapped(expr, parameter):
        yield expr, in_sum
    elif parameter in variables(expr):
        is_sum = (expr.is_Add or isinstance(expr, Total)) and not data.isdisjoint(variables(expr))
        for arg in expr.args:
            yield from _uses(arg, parameter, data, is_sum or (in_sum and expr.is_Mul))


def _is_wrapped(expr: sp.Expr, parameter: Param) -> bool:
    alone = {v for v in variables(expr) if not isinstance(v, Dim)} == {parameter}
    return alone and _peeled(expr) is not None


def _peeled(expr: sp.Expr) -> tuple[tuple[_Layer, ...], sp.Expr] | None:
    """The invertible functions around an entry, from the inside out, and that entry."""
    if variable_of(expr) is not None:
        return (), expr
    inner = [arg for arg in expr.args if not arg.is_number]
    layer = _layer(expr, inner[0]) if len(inner) == 1 else None
    if layer is None or (within := _peeled(inner[0])) is None:
        return None
    return (*within[0], layer), within[1]


def _layer(expr: sp.Expr, inner: sp.Expr) -> _Layer | None:
    if expr.is_Add:
        shift = float(expr - inner)
        return _Layer(lambda x: x + shift, lambda u: u - shift)
    if expr.is_Mul:
        scale = float(expr / inner)
        return _Layer(lambda x: x * scale, lambda u: u / scale)
    if expr.is_Pow and expr.exp == inner and expr.base > 0:
        rate = float(sp.log(expr.base))
        return _Layer(lambda x: np.exp(rate * x), lambda u: np.log(u) / rate)
    if expr.is_Pow and expr.base == inner:
        power = float(expr.exp)
        if inner.is_positive or not expr.exp.is_odd:
            return _Layer(lambda x: np.abs(x) ** power, lambda u: u ** (1 / power), 0.0)
        if power > 0:
            return _Layer(partial(_odd_power, power), partial(_odd_power, 1 / power))
    return _LAYERS.get(type(expr))


def _odd_power(power: float, x: Any) -> Any:
    return np.sign(x) * np.abs(x) ** power


@lru_cache(maxsize=1024)
def unwrapped(graph: Graph, factor: Factor, params: tuple[Param, ...]) -> Factor:
    """The factor in the stand-ins of these parameters' coefficients."""
    wrapped = {p: c for p in params if (c := coefficient(graph, p)) is not None and c.layers}

    def rule(expr: sp.Expr) -> sp.Expr:
        for parameter in wrapped.keys() & variables(expr):
            if _is_wrapped(expr, parameter) and (found := _peeled(expr)) is not None:
                return Entry(wrapped[parameter].stand_in, *found[1].args[1:])
        return map_children(expr, rule) if wrapped.keys() & variables(expr) else expr

    if wrapped.keys().isdisjoint(factor.variables):
        return factor
    opened = {name: open_array(array) for name, array in factor.arguments.items()}
    return replace(factor, arguments={n: Tensor(rule(e), *at) for n, (at, e) in opened.items()})
