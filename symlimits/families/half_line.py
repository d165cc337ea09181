"""Two families that only a q has: the truncated normal and the generalised inverse Gaussian.

A coefficient of theirs is often exactly 0, as where a switch turns a source off. The textbook's
formulas then have no value, although q is an ordinary exponential or gamma distribution. So the
normalisers and moments are nodes that print as those formulas, and are computed in a stable way.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions.special import Special, inverse_mills, log_normal_cdf
from ..lowering import Lowerer, Value
from ..lowering.runtime import for_numpy
from ..printing import Applied, Notation
from .base import Family


class _Integral(Special):
    """It lowers to the helper of its name, and prints as `plain()`."""

    def _lower(self, lowerer: Lowerer) -> Value:
        if lowerer.backend.module != "np":
            raise SymlimitsError(f"{self} exports to numpy only.")
        return lowerer.apply(lowerer.helper(type(self).__name__), *self.args)

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        value = self.plain()._evalf(prec) if self.is_number else sp.nan
        return value if value.is_Number and value.is_finite else None

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        return printer._print(self.plain(), exp=exp)

    def _sympystr(self, printer: Any) -> str:
        return printer._print(self.plain())


class half_gaussian_log_mass(_Integral):
    """log ∫ exp(b x - P x²/2) dx over x > 0, with args (b, P)."""

    def plain(self) -> sp.Expr:
        b, precision = self.args
        whole = b**2 / precision / 2 + sp.log(2 * sp.pi / precision) / 2
        return whole + log_normal_cdf(b / sp.sqrt(precision))


class half_gaussian_moment(_Integral):
    """The mean of x or x² under that density, with args (1 or 2, b, P)."""

    is_positive = True

    def plain(self) -> sp.Expr:
        n, b, precision = self.args
        mean = b / precision + inverse_mills(b / sp.sqrt(precision)) / sp.sqrt(precision)
        return mean if n == 1 else 1 / precision + b / precision * mean


class gig_log_mass(_Integral):
    """log ∫ x^(p-1) exp(-(a x + b/x)/2) dx over x > 0, with args (p, a, b)."""

    def plain(self) -> sp.Expr:
        p, a, b = self.args
        return sp.log(2 * sp.besselk(p, sp.sqrt(a * b))) + p * sp.log(b / a) / 2


class gig_moment(_Integral):
    """The mean of xⁿ under that density, with args (n, p, a, b)."""

    is_positive = True

    def plain(self) -> sp.Expr:
        n, p, a, b = self.args
        ratio = sp.besselk(p + n, sp.sqrt(a * b)) / sp.besselk(p, sp.sqrt(a * b))
        return (b / a) ** (n / 2) * ratio


class gig_mean_log(_Integral):
    """The mean of log x under that density, with args (p, a, b)."""

    def plain(self) -> sp.Expr:
        p, a, b = self.args
        slope = Notation(r"\partial_{\mathrm{order}} \log K", "∂_order log K")
        return sp.log(b / a) / 2 + Applied(slope, p, sp.sqrt(a * b))


@dataclass(frozen=True, eq=False, kw_only=True)
class HalfLineFamily(Family):
    """`mean_of(f, x, *arguments)` is the mean of f(x), or None if that has no closed form."""

    mean_of: Callable[..., sp.Expr | None]


def shown_arguments(family: Family, arguments: dict[str, sp.Expr]) -> dict[str, sp.Expr]:
    """The arguments by which a textbook names a q of this family."""
    if family is not TRUNCATED_NORMAL:
        return arguments
    b, precision = arguments.values()
    return {"mean": b / precision, "var": 1 / precision, "low": sp.S.Zero, "high": sp.oo}


def _family(
    name: str,
    domains: Mapping[str, str],
    log_density: Callable[..., sp.Expr],
    mean_of: Callable[..., sp.Expr | None],
    sample: Callable[..., np.ndarray],
) -> HalfLineFamily:
    def entropy(*arguments: sp.Expr) -> sp.Expr:
        x = sp.Dummy(positive=True)
        terms = (t.as_independent(x, as_Add=False) for t in log_density(x, *arguments).args)
        return -sp.Add(*(c if f == 1 else c * mean_of(f, x, *arguments) for c, f in terms))

    return HalfLineFamily(name, "positive", domains, log_density, entropy, sample, mean_of=mean_of)


def _truncated_mean(f: sp.Expr, x: sp.Expr, *arguments: sp.Expr) -> sp.Expr | None:
    return half_gaussian_moment(f.as_base_exp()[1], *arguments) if f in (x, x**2) else None


def _sample_truncated(rng: np.random.Generator, size: Any, b: Any, precision: Any) -> np.ndarray:
    from scipy.special import log_ndtr, ndtri_exp

    root, tail = np.sqrt(np.maximum(precision, 1e-200)), rng.standard_exponential(size)
    near = (b / root - ndtri_exp(log_ndtr(b / root) - tail)) / root
    return np.divide(tail, -b, out=near, where=b / root < -1e3)


def _gig_mean(f: sp.Expr, x: sp.Expr, *arguments: sp.Expr) -> sp.Expr | None:
    if f == sp.log(x):
        return gig_mean_log(*arguments)
    return gig_moment(f.as_base_exp()[1], *arguments) if f.as_base_exp()[0] == x else None


def _sample_gig(rng: np.random.Generator, size: Any, p: Any, a: Any, b: Any) -> np.ndarray:
    """log x has a log-concave density. With a peak of 1 at 0, that lies below exp(1 - |t|)."""
    a, b = np.maximum(a, 1e-150), np.maximum(b, 1e-150)
    far = np.abs(p) + np.sqrt(p**2 + a * b)
    mode = np.where(p > 0, far / a, b / far)
    log_peak = p * np.log(mode) - (a * mode + b / mode) / 2 - for_numpy.gig_log_mass(p, a, b)
    shape = np.stack([np.broadcast_to(c, size) for c in (p, a * mode, b / mode, log_peak)])
    found, left = np.zeros(size), np.isfinite(shape).all(0)
    while count := np.count_nonzero(left):
        (p, up, down, log_peak), u = shape[:, left], rng.uniform(-2, 2, count)
        log_roof = np.log(np.minimum(2 - np.abs(u), 1))
        found[left] = t = (np.clip(u, -1, 1) - np.sign(u) * log_roof) / np.exp(log_peak)
        with np.errstate(over="ignore"):
            log_height = p * t - (up * np.expm1(t) + down * np.expm1(-t)) / 2
        left[left] = log_height < log_roof - rng.standard_exponential(count)
    return mode * np.exp(found)


TRUNCATED_NORMAL = _family(
    "TruncatedNormal",
    {"linear": "real", "precision": "positive"},
    lambda x, b, precision: b * x - precision * x**2 / 2 - half_gaussian_log_mass(b, precision),
    _truncated_mean,
    _sample_truncated,
)
GENERALIZED_INVERSE_GAUSSIAN = _family(
    "GeneralizedInverseGaussian",
    {"p": "real", "a": "positive", "b": "positive"},
    lambda x, p, a, b: (p - 1) * sp.log(x) - x * a / 2 - b / x / 2 - gig_log_mass(p, a, b),
    _gig_mean,
    _sample_gig,
)
