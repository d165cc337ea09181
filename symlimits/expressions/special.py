"""Scalar functions that sympy lacks, or evaluates without end at large arguments."""

from collections.abc import Callable
from typing import Any

import mpmath
import sympy as sp

from .precision import mp, working_digits
from .symbols import PRINTERS

_LARGEST_WRITTEN_OUT = 30
_SAFE_BITS = 8  # at larger arguments, the terms of an entropy cancel in their leading digits


class Special(sp.Function):
    """A real function that stays unevaluated, and is a number only under `evalf`."""

    is_real = True
    number: Callable[..., Any]  # its value, at numbers of `mp`

    def plain(self) -> sp.Expr:
        """The same value in sympy's own functions."""
        raise NotImplementedError

    def doit(self, **hints: Any) -> sp.Expr:
        inner = self.func(*(arg.doit(**hints) for arg in self.args))
        large = any(arg.is_number and abs(arg) > _LARGEST_WRITTEN_OUT for arg in inner.args)
        return inner.plain() if isinstance(inner, Special) and not large else inner

    @classmethod
    def _should_evalf(cls, arg: sp.Expr) -> int:
        return -1 if arg.is_Float and abs(arg) >= 2**_SAFE_BITS else super()._should_evalf(arg)

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        """With digits to spare: beside a free symbol, sympy adds floats and tracks no error."""
        values = [arg._evalf(prec + 30) for arg in self.args]
        if not all(value.is_Number and value.is_finite for value in values):
            return None
        spare = max(0, *(int(mp.mag(value._to_mpmath(53) or 1)) for value in values))
        with working_digits(mpmath.libmp.prec_to_dps(prec + 34 + min(spare, 2000))):
            result = self.number(*(mp.convert(a._to_mpmath(mp.prec, False)) for a in self.args))
            return sp.Expr._from_mpmath(result, mp.prec if spare > _SAFE_BITS else prec)

    def _eval_nseries(self, x: sp.Symbol, n: int, logx: sp.Expr, cdir: int = 0) -> sp.Expr:
        """Without this and the leading term, `sympy.limit` differentiates without end."""
        whole = self.by_loggamma() if hasattr(self, "by_loggamma") else self.plain()
        return whole._eval_nseries(x, n, logx, cdir)

    def _eval_as_leading_term(self, x: sp.Symbol, logx: sp.Expr, cdir: int) -> sp.Expr:
        series = self._eval_nseries(x, 2, logx, cdir).removeO().expand()
        return series.as_leading_term(x, logx=logx, cdir=cdir)

    def _pythoncode(self, printer: Any) -> str:
        return f"({printer._print(self.plain())})"

    _numpycode = _mpmathcode = _lambdacode = _pythoncode

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = PRINTERS["latex"](self, printer)
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


class _SimpleAtZero(Special):
    """A function of one argument that is written out at 0."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return cls(x, evaluate=False).plain() if x is sp.S.Zero else None


class sigmoid(_SimpleAtZero):
    is_positive = True
    number = staticmethod(mp.sigmoid)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])

    def plain(self) -> sp.Expr:
        return 1 / (1 + sp.exp(-self.args[0]))


class softplus(_SimpleAtZero):
    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])

    def plain(self) -> sp.Expr:
        return sp.log(1 + sp.exp(self.args[0]))

    @staticmethod
    def number(x: Any) -> Any:
        return mp.log1p(mp.exp(x))


class log_mgf(Special):
    """log(1 - p + p eˣ), with args (p, x). As a plain sum it loses a small eˣ when p is 1."""

    @classmethod
    def eval(cls, p: sp.Expr, x: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if x is sp.S.Zero or p is sp.S.Zero else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        p, x = self.args
        return (sp.exp(x) - 1) * sp.exp(-self) if argindex == 1 else p * sp.exp(x - self)

    def plain(self) -> sp.Expr:
        p, x = self.args
        return sp.log(1 - p + p * sp.exp(x))

    @staticmethod
    def number(p: Any, x: Any) -> Any:
        return mp.log((1 - p) + p * mp.exp(x))


class loggamma(Special):
    number = staticmethod(mp.loggamma)

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        whole = x.is_Integer and 0 < x <= 10
        return sp.loggamma(x) if whole or x is sp.S.Half else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return polygamma(0, self.args[0])

    def plain(self) -> sp.Expr:
        return sp.loggamma(self.args[0])


class polygamma(Special):
    """ψ⁽ⁿ⁾(x), with args (n, x)."""

    number = staticmethod(mp.psi)

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        return polygamma(self.args[0] + 1, self.args[1])

    def plain(self) -> sp.Expr:
        return sp.polygamma(*self.args)


def digamma(x: Any) -> sp.Expr:
    return polygamma(0, x)


class logbeta(Special):
    """log B(a, b)."""

    @classmethod
    def eval(cls, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        return -sp.log(a * b) if 1 in (a, b) else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return digamma(self.args[argindex - 1]) - digamma(sp.Add(*self.args))

    def plain(self) -> sp.Expr:
        return sp.log(sp.beta(*self.args))

    def by_loggamma(self) -> sp.Expr:
        a, b = self.args
        return loggamma(a) + loggamma(b) - loggamma(a + b)

    @staticmethod
    def number(a: Any, b: Any) -> Any:
        return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


class logmultigamma(Special):
    """log Γ_D(a), with args (a, D). It is infinite unless a > (D - 1) / 2."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if argindex != 1:
            raise sp.core.function.ArgumentIndexError(self, argindex)
        return multipolygamma(0, *self.args)

    def plain(self) -> sp.Expr:
        a, size = self.args
        return size * (size - 1) * sp.log(sp.pi) / 4 + _over_halves(sp.loggamma, a, size)

    @staticmethod
    def number(a: Any, size: Any) -> Any:
        if not a > (size - 1) / 2:
            return mp.inf
        terms = (mp.loggamma(a - j / 2) for j in range(int(size)))
        return size * (size - 1) * mp.log(mp.pi) / 4 + mp.fsum(terms)


class multipolygamma(Special):
    """Derivative n + 1 of log Γ_D(a), with args (n, a, D)."""

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        if argindex != 2:
            raise sp.core.function.ArgumentIndexError(self, argindex)
        return multipolygamma(self.args[0] + 1, *self.args[1:])

    def plain(self) -> sp.Expr:
        order, a, size = self.args
        return _over_halves(lambda x: sp.polygamma(order, x), a, size)

    @staticmethod
    def number(order: Any, a: Any, size: Any) -> Any:
        return mp.fsum(mp.psi(int(order), a - j / 2) for j in range(int(size)))


def _over_halves(function: Any, a: sp.Expr, size: sp.Expr) -> sp.Expr:
    if size.is_Integer:
        return sp.Add(*(function(a - sp.Rational(j, 2)) for j in range(size)))
    j = sp.Dummy("j", integer=True)
    return sp.Sum(function(a - j / 2), (j, 0, size - 1))


class normal_cdf(_SimpleAtZero):
    """Φ(x), the distribution function of the standard normal."""

    is_positive = True
    number = staticmethod(mp.ncdf)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return normal_pdf(self.args[0])

    def plain(self) -> sp.Expr:
        return sp.erfc(-self.args[0] / sp.sqrt(2)) / 2


def normal_pdf(x: sp.Expr) -> sp.Expr:
    return sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi)


class log_normal_cdf(_SimpleAtZero):
    """log Φ(x). In floats Φ itself is 0 below x = -38, and 1 above 8."""

    is_negative = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return inverse_mills(self.args[0])

    def plain(self) -> sp.Expr:
        return sp.log(sp.erfc(-self.args[0] / sp.sqrt(2)) / 2)

    @staticmethod
    def number(x: Any) -> Any:
        return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


class inverse_mills(Special):
    """φ(x) / Φ(x), the derivative of log Φ."""

    is_positive = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -self * (self.args[0] + self)

    def plain(self) -> sp.Expr:
        return 2 * normal_pdf(self.args[0]) / sp.erfc(-self.args[0] / sp.sqrt(2))

    @staticmethod
    def number(x: Any) -> Any:
        return mp.npdf(x) / mp.ncdf(x)


def log_of(p: sp.Expr) -> sp.Expr:
    """log p, in a form that keeps the tails of Φ(x) and of 1 - Φ(x)."""
    if isinstance(p, normal_cdf):
        return log_normal_cdf(p.args[0])
    if p.is_Add and isinstance(rest := 1 - p, normal_cdf):
        return log_normal_cdf(-rest.args[0])
    return sp.log(p)


class reciprocal_or_infinity(Special):
    """1 / x for x > 0, and infinite elsewhere: the factor by which a moment diverges."""

    is_number = False  # so that no step takes an infinite value for a float

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return 1 / x if x.is_positive else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -(self**2)

    def plain(self) -> sp.Expr:
        return sp.Piecewise((1 / self.args[0], self.args[0] > 0), (sp.oo, True))

    @staticmethod
    def number(x: Any) -> Any:
        return 1 / x if x > 0 else mp.inf
