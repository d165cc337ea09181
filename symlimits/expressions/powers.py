"""Powers of numbers that stay unevaluated where sympy would write them out without end.

sympy takes (999/1000)**100000000 exactly, and 135**(123456789/100000000) by way of integers with
millions of digits. It does so whenever it builds such a power, even as a factor of (135 s)**p.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy as sp

_MOST_BITS, _LARGEST_EXPONENT = 2_000, 10**6


class Held(sp.Function):
    """A positive exponent that sympy's algebra takes for a symbol. It prints as itself."""

    is_positive = True
    is_number = False  # or sympy would evaluate nested powers again for each sign that it asks

    @classmethod
    def of(cls, number: sp.Expr) -> sp.Expr:
        return cls(number) if number > 0 else -cls(-number)

    def _eval_is_integer(self) -> bool:
        return bool(self.args[0].is_integer)

    def _eval_is_even(self) -> bool:
        return bool(self.args[0].is_even)

    def _eval_evalf(self, prec: int) -> sp.Expr:
        return self.args[0]._eval_evalf(prec + 64)  # a large exponent magnifies its own error

    def _lower(self, lowerer: Any) -> Any:
        return lowerer.apply(lowerer.helper("asarray"), self.args[0])  # no power of Python ints

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = printer._print(self.args[0])
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    def _sympystr(self, printer: Any) -> str:
        text = printer._print(self.args[0])
        return text if self.args[0].is_Integer else f"({text})"

    _pythoncode = _numpycode = _mpmathcode = _lambdacode = _sympystr


def complexity(number: sp.Rational) -> int:
    """The larger of the numerator and the denominator."""
    return int(max(abs(number.p), number.q))


def _bits(base: sp.Expr) -> int:
    """The size of the rationals that sympy may raise, if it raises `base`."""
    if base.is_Rational:
        return (complexity(base) - 1).bit_length()
    if base.is_Pow:
        return _bits(base.base) if base.exp.is_Rational else 0
    return sum(map(_bits, base.args)) if base.is_Mul else 0


def _held(term: sp.Expr, bits: int) -> sp.Expr:
    if term.is_number and not term.is_Atom and term.is_real and abs(term) > _LARGEST_EXPONENT:
        return Held.of(term)  # to sign exp(exp(exp(exp(4)))), sympy would evaluate it
    number, rest = term.as_coeff_Mul()
    costly = (
        number.is_Rational and complexity(number) > 1 and bits * complexity(number) > _MOST_BITS
    )
    return Held.of(number) * rest if costly else term


def power(base: Any, exponent: Any) -> sp.Expr:
    """base**exponent, at a bounded cost."""
    base, exponent = sp.S(base), sp.S(exponent)
    return sp.Pow(base, _held(exponent, _bits(base) * bool(exponent.is_Rational)))


def exponential(exponent: sp.Expr) -> sp.Expr:
    """exp(exponent), at a bounded cost: sympy turns each term n log x into a power."""
    terms = sp.Add.make_args(exponent)
    held = [_held(term, _bits_in_logs(term)) for term in terms]
    return sp.exp(exponent if held == list(terms) else sp.Add(*held))


def _bits_in_logs(term: sp.Expr) -> int:
    factors = sp.Mul.make_args(term)
    if not all(factor.is_number or isinstance(factor, sp.log) for factor in factors):
        return 0
    return sum(_bits(factor.args[0]) for factor in factors if isinstance(factor, sp.log))


def merge_exponentials(product: sp.Expr) -> sp.Expr:
    """Cancel exp(a + b) against exp(-a - b), which sympy does only for exponents of one term."""
    if not product.is_Mul:
        return product
    growing = [factor for factor in product.args if isinstance(factor, sp.exp)]
    if len(growing) < 2:
        return product
    total = sp.Add(*(factor.args[0] for factor in growing))
    if len(sp.Add.make_args(total)) == sum(len(sp.Add.make_args(f.args[0])) for f in growing):
        return product
    return sp.Mul(exponential(total), *(f for f in product.args if f not in growing))


_BOUNDED: dict[Any, Callable[..., sp.Expr]] = {
    sp.Pow: power,
    operator.pow: power,
    sp.exp: exponential,
}


def build(operation: Callable[..., sp.Expr], *args: Any) -> sp.Expr:
    """`operation(*args)`, with a power taken at a bounded cost."""
    return _BOUNDED.get(operation, operation)(*args)


def replaced(expr: sp.Expr, values: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    """As `expr.xreplace(values)`, at a bounded cost for each power, and once for a shared part."""
    done = dict(values)

    def visit(part: sp.Expr) -> sp.Expr:
        if part not in done:
            args = list(map(visit, part.args))
            same = all(new == old for new, old in zip(args, part.args, strict=True))
            done[part] = part if same else build(part.func, *args)
        return done[part]

    return visit(expr)
