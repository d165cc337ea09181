"""A user's formula in the nodes that the later stages can index, differentiate and lower."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..expressions.powers import replaced
from ..expressions.special import softplus
from ..lowering import Lowerer, Value


class where(sp.Function):
    """The second argument where the first is positive, else the third.

    It stands for `Piecewise`, whose conditions are no expressions and so cannot hold indices.
    """

    is_real = True

    @classmethod
    def eval(cls, test: sp.Expr, then: sp.Expr, otherwise: sp.Expr) -> sp.Expr | None:
        if test.is_positive or then == otherwise:
            return then
        return otherwise if test.is_nonpositive else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return where(self.args[0], int(argindex == 2), int(argindex == 3))

    def plain(self) -> sp.Expr:
        test, then, otherwise = self.args
        return sp.Piecewise((then, test > 0), (otherwise, True))

    def _lower(self, lowerer: Lowerer) -> Value:
        array = lowerer.floats("{}")
        template = f"{lowerer.xp('where')}({array} > 0, {array}, {array})"
        return lowerer.combine(template, *map(lowerer.lower, self.args))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        test, then, otherwise = map(printer._print, self.args)
        cases = rf"{then} & \text{{if }} {test} > 0 \\ {otherwise} & \text{{otherwise}}"
        text = rf"\left(\begin{{cases}} {cases} \end{{cases}}\right)"
        return text if exp is None else f"{text}^{{{exp}}}"


SWITCHES = (where, sp.sign, sp.Heaviside)  # they may jump where their first argument is 0


def for_networks(expr: sp.Expr) -> sp.Expr:
    expr = expr.replace(lambda part: isinstance(part, sp.Piecewise), _from_piecewise)
    return expr.replace(
        lambda part: isinstance(part, sp.log) and isinstance(part.args[0] - 1, sp.exp),
        lambda part: softplus((part.args[0] - 1).args[0]),
    )


def _from_piecewise(piecewise: sp.Piecewise) -> sp.Expr:
    *cases, (result, _) = piecewise.args
    for value, condition in reversed(cases):
        result = _choose(condition, value, result)
    return result


def _choose(condition: sp.Basic, then: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
    if isinstance(condition, sp.And | sp.Or):
        first, rest = (
            condition.args[0],
            _choose(condition.func(*condition.args[1:]), then, otherwise),
        )
        both = isinstance(condition, sp.And)
        return _choose(first, rest, otherwise) if both else _choose(first, then, rest)
    if isinstance(condition, sp.Not):
        return _choose(condition.args[0], otherwise, then)
    if isinstance(condition, sp.Eq | sp.GreaterThan | sp.LessThan):
        return _choose(condition.negated, otherwise, then)
    if isinstance(condition, sp.Ne):
        return where(sp.Abs(condition.lhs - condition.rhs), then, otherwise)
    return where(condition.gts - condition.lts, then, otherwise)


@dataclass(frozen=True)
class Template:
    """An expression as a function of some of its symbols. Unlike a closure, it pickles."""

    expr: sp.Basic
    symbols: tuple[sp.Symbol, ...]

    def __call__(self, *values: Any) -> Any:
        exact = (sp.sympify(value, strict=True) for value in values)
        return replaced(self.expr, dict(zip(self.symbols, exact, strict=True)))
