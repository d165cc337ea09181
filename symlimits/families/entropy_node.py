"""An entropy that has no closed form, as a node of a sympy expression."""

from collections.abc import Callable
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

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        """The same value as a sympy `Sum` or `Integral` over a symbol of this name."""
        raise NotImplementedError

    def number(self, values: tuple, digits: int) -> mpmath.mpf:
        """An mpmath number, or NaN where it cannot be had to that many digits."""
        raise NotImplementedError

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        """Floating-point code."""
        raise NotImplementedError

    def is_certain(self, *args: sp.Expr) -> bool:
        """Whether one outcome has all the mass."""
        return False

    def __call__(self, *args: Any) -> sp.Expr:
        return NumericEntropy.of(self, (0,) * len(args), args)


class NumericFunction(sp.Function):
    """A function that is known only by numbers. `source` and `orders` say which one it is."""

    is_real = True
    source: ClassVar[Any]
    orders: ClassVar[tuple[int, ...]]

    def _hashable_content(self) -> tuple:
        # sympy sorts by class name and content, and all these classes have one name.
        return (repr(self.source), repr(self.orders), *self.args)

    def __reduce_ex__(self, protocol: object) -> tuple:
        return type(self).__mro__[1].of, (self.source, self.orders, self.args)  # type: ignore

    @classmethod
    def of(cls: Any, source: object, orders: tuple[int, ...], args: tuple) -> sp.Expr:
        return _subclass(cls, source, orders, len(args))(*args)


@cache
def _subclass(kind: type, source: object, orders: tuple[int, ...], nargs: int) -> type:
    """The source lives on the class, since sympy rebuilds a node from its class and arguments."""
    return type(kind.__name__, (kind,), {"source": source, "orders": orders, "nargs": nargs})


class NumericEntropy(NumericFunction):
    """The entropy of an `EntropySource` at the arguments, differentiated `orders` times by each."""

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if not any(cls.orders) and cls.source.is_certain(*args) else None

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
        return NumericEntropy.of(self.source, _changed(self.orders, argindex - 1, 1), self.args)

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
        lower_order = partial(NumericEntropy.of, self.source, below)
        return lowerer.lower(_difference(lower_order, self.args, position, step))

    def _sympystr(self, printer: Any) -> str:
        if self.source.guess is not None:
            return f"guessed({printer._print(self.source.guess)})"
        args = ", ".join(map(printer._print, self.args))
        return f"entropy[{self.source.name}]{self._primes('^({})')}" + (f"({args})" if args else "")

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        if self.source.guess is not None:
            guess = printer._print(self.source.guess)
            text = rf"\underbrace{{\left({guess}\right)}}_{{\text{{guessed}}}}"
        else:
            name = latex_text(self.source.name)
            args = ", ".join(map(printer._print, self.args))
            text = rf"\mathcal{{H}}_{{\text{{{name}}}}}{self._primes('^{{({})}}')}"
            text += rf"\left({args}\right)" if args else ""
        return text if exp is None else f"{{{text}}}^{{{exp}}}"

    def _primes(self, template: str) -> str:
        return template.format(",".join(map(str, self.orders))) if any(self.orders) else ""


def _changed(items: tuple, position: int, by: object) -> tuple:
    return (*items[:position], items[position] + by, *items[position + 1 :])


def _difference(function: Callable, at: tuple, position: int, step: Any) -> Any:
    """The derivative of a function of a tuple in one of its entries, from five points."""
    return sum(w * function(_changed(at, position, k * step)) for k, w in _STENCIL) / (12 * step)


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
def _number(source: EntropySource, orders: tuple, values: tuple, digits: int) -> mpmath.mpf:
    if not all(map(mp.isfinite, values)):
        return mp.nan
    if not any(orders):
        return source.number(values, digits)
    position = next(n for n, order in enumerate(orders) if order)
    below, lost = _changed(orders, position, -1), digits // 4 + 1
    with working_digits(2 * digits + 120):
        step = mp.mpf(_room(values[position], source.domains[position])) / 10**lost
        lower_order = partial(_number, source, below, digits=digits + lost)
        return _difference(lower_order, values, position, step) if step else mp.nan
