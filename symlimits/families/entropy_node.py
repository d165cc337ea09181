"""An entropy that has no closed form, as a node of a sympy expression."""

from functools import cache, lru_cache, partial
from typing import Any, ClassVar

import mpmath
import numpy as np
import sympy as sp

from ..expressions.precision import mp, working_digits
from ..lowering import Lowerer, Value
from ..printing.escape import latex_text

# A five-point first derivative: offsets in steps, and weights in twelfths.
_STENCIL = ((-2, 1), (-1, -8), (1, 8), (2, -1))


class EntropySource:
    """A series or an integral. Subclasses are frozen dataclasses: equal sources, equal nodes."""

    name: str
    domains: tuple[str, ...]
    guess: sp.Expr | None = None  # shown, and never used as the value
    written_out = False  # whether it is short enough to print in full

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        """The same value as a sympy `Sum` or `Integral` over a symbol of this name."""
        raise NotImplementedError

    def number(self, values: tuple[Any, ...], digits: int) -> Any:
        """An mpmath number, or NaN where it cannot be had to that many digits."""
        raise NotImplementedError

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        """Floating-point code."""
        raise NotImplementedError

    def is_certain(self, *args: sp.Expr) -> bool:
        """Whether one outcome has all the mass."""
        return False

    def __call__(self, *args: Any) -> sp.Expr:
        return _node(self, (0,) * len(args), args)


class NumericEntropy(sp.Function):
    """The entropy of `source` at the arguments, differentiated `orders` times by each."""

    is_real = True
    source: ClassVar[EntropySource]
    orders: ClassVar[tuple[int, ...]]

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if not any(cls.orders) and cls.source.is_certain(*args) else None

    def _hashable_content(self) -> tuple[Any, ...]:
        # sympy sorts by class name and content, and all these classes have one name.
        return (repr(self.source), repr(self.orders), *self.args)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _node, (self.source, self.orders, self.args)

    def definition(self) -> sp.Expr:
        """This node in plain sympy, as a `Sum` or an `Integral`."""
        if any(self.orders):
            stand_ins = [sp.Dummy() for _ in self.args]
            whole = self.source(*stand_ins).definition()
            orders = zip(stand_ins, self.orders, strict=True)
            return sp.Subs(sp.Derivative(whole, *orders), stand_ins, self.args)
        # Indices are named after their dims, in lower case.
        taken = {symbol.name.lower() for symbol in self.atoms(sp.Symbol)}
        name = next((letter for letter in "xuvwmj" if letter not in taken), "xi")
        return self.source.definition(name, *self.args)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return _node(self.source, _changed(self.orders, argindex - 1, 1), self.args)

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not all(arg.is_number and arg.is_real for arg in self.args):
            return None
        digits = max(15, mpmath.libmp.prec_to_dps(prec))
        # An argument near an end of its domain, such as 1 - 1e-30, needs its own digits.
        values = tuple(mp.convert(arg._to_mpmath(prec + 400, False)) for arg in self.args)
        with working_digits(digits):
            value = _number(self.source, self.orders, values, digits)
        return None if mp.isnan(value) else sp.Float(value, precision=prec)

    def _lower(self, lowerer: Lowerer) -> Value:
        if lowerer.backend.exact:
            function = partial(_at_working_precision, self.source, self.orders)
            return lowerer.apply(lowerer.bind("entropy", function), *self.args)
        if not any(self.orders):
            return self.source.lower(lowerer, self.args)
        position = next(n for n, order in enumerate(self.orders) if order)
        step = _room(self.args[position], self.source.domains[position]) / 500
        below = _changed(self.orders, position, -1)
        terms = (
            weight * _node(self.source, below, _changed(self.args, position, offset * step))
            for offset, weight in _STENCIL
        )
        return lowerer.lower(sp.Add(*terms) / (12 * step))

    def _sympystr(self, printer: Any) -> str:
        if self.source.guess is not None:
            return f"guessed({printer._print(self.source.guess)})"
        if self.source.written_out and not any(self.orders):
            return f"({printer._print(self.definition())})"
        args = ", ".join(map(printer._print, self.args))
        return f"entropy[{self.source.name}]{self._primes('^({})')}" + f"({args})" * bool(args)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        if self.source.guess is not None:
            guess = printer._print(self.source.guess)
            text = rf"\underbrace{{\left({guess}\right)}}_{{\text{{guessed}}}}"
        elif self.source.written_out and not any(self.orders):
            text = rf"\left({printer._print(self.definition())}\right)"
        else:
            name = latex_text(self.source.name)
            args = ", ".join(map(printer._print, self.args))
            text = rf"\mathcal{{H}}_{{\text{{{name}}}}}{self._primes('^{{({})}}')}"
            text += rf"\left({args}\right)" * bool(args)
        return text if exp is None else f"{{{text}}}^{{{exp}}}"

    def _primes(self, template: str) -> str:
        return template.format(",".join(map(str, self.orders))) if any(self.orders) else ""


@cache
def _node_class(source: EntropySource, orders: tuple[int, ...]) -> Any:
    """The source lives on the class, since sympy rebuilds a node from its class and arguments."""
    traits = {"source": source, "orders": orders, "nargs": len(orders)}
    return type("NumericEntropy", (NumericEntropy,), traits)


def _node(source: EntropySource, orders: tuple[int, ...], args: tuple[Any, ...]) -> sp.Expr:
    return _node_class(source, orders)(*args)


def _changed(items: tuple[Any, ...], position: int, by: Any) -> tuple[Any, ...]:
    return (*items[:position], items[position] + by, *items[position + 1 :])


def _room(value: Any, domain: str) -> Any:
    """The scale on which a function of `value` varies: its distance from the domain's ends."""
    return sp.S.One if domain == "real" else value * (1 - value) if domain == "unit" else value


def _at_working_precision(source: EntropySource, orders: tuple[int, ...], *arrays: Any) -> Any:
    # Most of the guard digits of `to_mpmath` are spare, and quadrature pays for each.
    digits = max(15, mp.dps - 35)

    def entry(*values: Any) -> Any:
        return _number(source, orders, tuple(map(mp.mpf, values)), digits)

    return np.frompyfunc(entry, len(arrays), 1)(*arrays) if arrays else entry()


@lru_cache(maxsize=4096)
def _number(
    source: EntropySource, orders: tuple[int, ...], values: tuple[Any, ...], digits: int
) -> Any:
    if not all(map(mp.isfinite, values)):
        return mp.nan
    if not any(orders):
        return source.number(values, digits)
    position = next(n for n, order in enumerate(orders) if order)
    below, lost = _changed(orders, position, -1), digits // 4 + 1
    with working_digits(2 * digits + 120):
        step = mp.mpf(_room(values[position], source.domains[position])) / 10**lost
        terms = (
            weight
            * _number(source, below, _changed(values, position, offset * step), digits + lost)
            for offset, weight in _STENCIL
        )
        return mp.fsum(terms) / (12 * step) if step else mp.nan
