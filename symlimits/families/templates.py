"""A user's formula in the nodes that the later stages can index, differentiate and lower."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import sympy as sp

from ..expressions import Dim, Slot, Variable, variables
from ..expressions.powers import build, replaced
from ..expressions.special import softplus
from ..lowering import Lowerer, Value
from ..lowering.block import Block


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
    tests = reversed(condition.args)
    if isinstance(condition, sp.And):
        return reduce(lambda rest, test: _choose(test, rest, otherwise), tests, then)
    if isinstance(condition, sp.Or):
        return reduce(lambda rest, test: _choose(test, then, rest), tests, otherwise)
    if isinstance(condition, sp.Not):
        return _choose(condition.args[0], otherwise, then)
    if isinstance(condition, sp.Eq | sp.GreaterThan | sp.LessThan):
        return _choose(condition.negated, otherwise, then)
    if isinstance(condition, sp.Ne):
        return where(sp.Abs(condition.lhs - condition.rhs), then, otherwise)
    return where(condition.gts - condition.lts, then, otherwise)


class Template(sp.Atom):
    """An expression as a function of some symbols.

    Unlike a closure, it pickles. As an atom in another expression, it keeps its symbols to itself.
    """

    expr: sp.Basic
    symbols: tuple[sp.Symbol, ...]

    def __new__(cls, expr: sp.Basic, symbols: Sequence[sp.Symbol]) -> Self:
        self = sp.Atom.__new__(cls)
        self.expr, self.symbols = expr, tuple(symbols)
        return self

    @classmethod
    def of(cls, expr: sp.Expr, x: Variable) -> tuple[Self, list[sp.Expr]]:
        """`expr` as a function of x and of its parts that are free of x, and those parts."""
        slots: dict[sp.Expr, Slot] = {}

        def visit(part: sp.Expr) -> sp.Expr:
            if (part.is_Add or part.is_Mul) and x in variables(part):
                own = [arg for arg in part.args if x in variables(arg) or arg.is_number]
                rest = part.func(*(arg for arg in part.args if arg not in own))
                return part.func(visit(rest), *map(visit, own))
            if x in variables(part) or part.is_number or not isinstance(part, sp.Expr):
                return build(part.func, *map(visit, part.args)) if part.args else part
            domain = "positive" if part.is_positive else "real"
            return slots.setdefault(part, Slot(f"extra {len(slots)}", (), domain))

        return cls(visit(expr), (x, *slots.values())), list(slots)

    def _hashable_content(self) -> tuple[sp.Basic, ...]:
        return self.expr, *self.symbols

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.expr, self.symbols

    def __call__(self, *values: Any) -> Any:
        exact = (sp.sympify(value, strict=True) for value in values)
        return replaced(self.expr, dict(zip(self.symbols, exact, strict=True)))

    def code(self, outer: Lowerer, arguments: Sequence[sp.Expr] = ()) -> str:
        """It as a Python lambda, in the block that `outer` writes.

        A dim among the `arguments` that it will be called with can be the length of a sum in it.
        """
        names = {s: outer.block.unused_name(f"a{n}") for n, s in enumerate(self.symbols)}
        block = _OneExpression()
        block.taken = outer.block.taken
        inner = Lowerer(outer.backend, block, names, lambda symbol: False)
        inner.bound, inner.like = outer.bound, outer.like
        pairs = zip(self.symbols, arguments, strict=False)
        inner.sizes = {symbol: outer.size(dim) for symbol, dim in pairs if isinstance(dim, Dim)}
        inner.helper = outer.helper  # type: ignore[method-assign]
        body = inner.array(for_networks(self.expr))
        return outer.block.emit(f"lambda {', '.join(names.values())}: {body}")


class _OneExpression(Block):
    """A block for the body of a lambda, which can hold no assignment."""

    def emit(self, code: str, name: str | None = None, comment: str = "") -> str:
        return f"({code})"
