"""What is particular to numpy."""

from typing import Any

import numpy as np

Array = Any


def asarray(x: Array, *like: Array) -> Array:
    return np.asarray(x, dtype=float)


def eye(size: int) -> Array:
    return np.eye(size)


def einsum(subscripts: str, *operands: Array) -> Array:
    return np.einsum(subscripts, *operands, optimize=("greedy", 2**40))


def maximum(x: Array, y: Array) -> Array:
    return np.maximum(x, y)


def if_states(value: Array, name: str, codes: Array, count: int) -> Array:
    """The value, once all codes are known to be ints from 0 to count - 1."""
    if not np.all((codes >= 0) & (codes < count) & (codes % 1 == 0)):
        raise ValueError(f"{name} must hold ints from 0 to {count - 1}.")
    return value


def loggamma(x: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(x)


def polygamma(order: int, x: Array) -> Array:
    from scipy import special

    return special.polygamma(order, x) if order else special.digamma(x)


def erf(x: Array) -> Array:
    from scipy import special

    return special.erf(x)


def erfc(x: Array) -> Array:
    from scipy import special

    return special.erfc(x)


def log_normal_cdf(x: Array) -> Array:
    from scipy import special

    return special.log_ndtr(x)


def inverse_mills(x: Array) -> Array:
    """phi(x) / Phi(x), for the standard normal density and distribution function."""
    from scipy import special

    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


def half_gaussian_log_mass(b: Array, precision: Array) -> Array:
    """log of the integral of exp(b x - precision x^2/2) over x > 0. The precision may be 0."""
    root = np.sqrt(np.maximum(precision, 1e-200))
    near = np.minimum(b / root, 9)  # beyond that, Phi is 1
    return (np.maximum(b / root, 9) ** 2 - 81) / 2 - np.log(root * inverse_mills(near))


def half_gaussian_moment(order: int, b: Array, precision: Array) -> Array:
    """The first or second moment of that density. Far out it comes from a continued fraction."""
    root = np.sqrt(np.maximum(precision, 1e-200))
    a = np.maximum(b / root, -30)
    mean = (a + inverse_mills(a)) / root
    near = mean if order == 1 else (1 / root + a * mean) / root
    rate, ratio, far = np.where(a > -30, 1, -b), 0.0, 1.0
    for n in range(8 * np.any(a == -30), 0, -1):  # the ratio of moment n to moment n - 1
        ratio = n / (rate + precision * ratio)
        far = far * ratio if n <= order else far
    return np.where(a == -30, far, near)


def log_bessel_k(order: Array, x: Array) -> Array:
    """log(exp(x) K(order, x)). Where that overflows, Debye's expansion has 10 digits or more."""
    from scipy import special

    order, r = np.abs(order), np.hypot(order, x)
    if np.isfinite(found := np.log(special.kve(order, x))).all():
        return found
    s, small = (x / r) ** 2, np.minimum(r, 100)
    tail = special.gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    tail = np.where(r < 100, tail, 1 / (12 * r) - 1 / (360 * r**3))
    debye = np.log(np.pi / (2 * r)) / 2 - order**2 / (r + x) + order * np.arcsinh(order / x)
    debye = debye + tail - 5 * s / (24 * r) + s * (5 * s - 4) / (16 * r**2)
    return np.where(np.isfinite(found), found, debye)


def gig_log_mass(p: Array, a: Array, b: Array, scaled: bool = False) -> Array:
    """log of the integral of x^(p-1) exp(-(a x + b/x)/2) over x > 0. a or b may be 0."""
    a, b = np.maximum(a, 1e-150), np.maximum(b, 1e-150)
    found = np.log(2) + p * np.log(b / a) / 2 + log_bessel_k(p, np.sqrt(a * b))
    return found if scaled else found - np.sqrt(a * b)


def gig_moment(n: Array, p: Array, a: Array, b: Array) -> Array:
    return np.exp(gig_log_mass(p + n, a, b, True) - gig_log_mass(p, a, b, True))


def gig_mean_log(p: Array, a: Array, b: Array) -> Array:
    """The slope of the log mass in p, by central differences of the fourth order."""
    h = 2e-3 * (np.abs(p) + 1 / (1 + np.abs(np.log(np.maximum(a * b, 1e-300)))))
    f = [gig_log_mass(p + k * h, a, b, True) for k in (-2, -1, 1, 2)]
    return (f[0] - f[3] + 8 * (f[2] - f[1])) / (12 * h)


def bessel_scaled(order: int, x: Array) -> Array:
    """exp(-x) I_n(x)."""
    from scipy import special

    return special.ive(order, x) if order > 1 else (special.i0e, special.i1e)[order](x)


def bessel_near(order: int, x: Array) -> Array:
    return bessel_scaled(order, x)
