"""Scalar functions that sympy lacks, or evaluates without end at large arguments."""

from typing import Any

import mpmath
import sympy as sp

from .symbols import PRINTERS

_LARGEST_WRITTEN_OUT = 30
_SAFE_BITS = 8  # at larger arguments, the terms of an entropy cancel in their leading digits


class Special(sp.Function):
    """A real function that stays unevaluated, and is a number only under `evalf`."""

    is_real = True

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
        spare = max(0, *(int(mpmath.mag(value._to_mpmath(53) or 1)) for value in values))
        with mpmath.workprec(prec + 30 + min(spare, 2000)):
            result = self.number(*(arg._to_mpmath(mpmath.mp.prec, False) for arg in self.args))
            return sp.Expr._from_mpmath(result, mpmath.mp.prec if spare > _SAFE_BITS else prec)

    @staticmethod
    def number(*args: Any) -> Any:
        raise NotImplementedError

    def _pythoncode(self, printer: Any) -> str:
        return f"({printer._print(self.plain())})"

    _numpycode = _mpmathcode = _lambdacode = _pythoncode

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = PRINTERS["latex"](self, printer)
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


class sigmoid(Special):
    is_positive = True

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.S.Half if x is sp.S.Zero else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])

    def plain(self) -> sp.Expr:
        return 1 / (1 + sp.exp(-self.args[0]))

    @staticmethod
    def number(*args: Any) -> Any:
        return 1 / (1 + mpmath.exp(-args[0]))


class softplus(Special):
    is_positive = True

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return sp.log(2) if x is sp.S.Zero else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])

    def plain(self) -> sp.Expr:
        return sp.log(1 + sp.exp(self.args[0]))

    @staticmethod
    def number(*args: Any) -> Any:
        return mpmath.log1p(mpmath.exp(args[0]))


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
    def number(*args: Any) -> Any:
        return mpmath.log((1 - args[0]) + args[0] * mpmath.exp(args[1]))


class loggamma(Special):
    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        whole = x.is_Integer and 0 < x <= 10
        return sp.loggamma(x) if whole or x is sp.S.Half else None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return polygamma(0, self.args[0])

    def plain(self) -> sp.Expr:
        return sp.loggamma(self.args[0])

    @staticmethod
    def number(*args: Any) -> Any:
        return mpmath.loggamma(args[0])


class polygamma(Special):
    """ψ⁽ⁿ⁾(x), with args (n, x)."""

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        return polygamma(self.args[0] + 1, self.args[1])

    def plain(self) -> sp.Expr:
        return sp.polygamma(*self.args)

    @staticmethod
    def number(*args: Any) -> Any:
        return mpmath.psi(int(args[0]), args[1])


def digamma(x: Any) -> sp.Expr:
    return polygamma(0, x)


class logbeta(Special):
    """log B(a, b)."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return digamma(self.args[argindex - 1]) - digamma(sp.Add(*self.args))

    def plain(self) -> sp.Expr:
        return sp.log(sp.beta(*self.args))

    def by_loggamma(self) -> sp.Expr:
        a, b = self.args
        return loggamma(a) + loggamma(b) - loggamma(a + b)

    @staticmethod
    def number(*args: Any) -> Any:
        a, b = args
        return mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)
