"""Bare log densities, as a user would type them, each with its counterpart in scipy."""

import numpy as np
import sympy as sp
from scipy import stats
from sympy import Abs, exp, gamma, log, loggamma, pi, sqrt

P, R, U = "positive", "real", "unit"

# name: (log density, support, domains, scipy's distribution)
STANDARD = {
    "normal": (
        lambda x, m, v: -((x - m) ** 2) / (2 * v) - log(2 * pi * v) / 2,
        "real", {"m": R, "v": P}, lambda m, v: stats.norm(m, np.sqrt(v)),
    ),
    "laplace": (
        lambda x, m, b: -Abs(x - m) / b - log(2 * b),
        "real", {"m": R, "b": P}, stats.laplace,
    ),
    "student_t": (
        lambda x, n, m, s: log(
            gamma((n + 1) / 2) / (gamma(n / 2) * sqrt(n * pi) * s)
            * (1 + ((x - m) / s) ** 2 / n) ** (-(n + 1) / 2)
        ),
        "real", {"n": P, "m": R, "s": P}, stats.t,
    ),
    "uniform": (
        lambda x, a, b: -log(b - a),
        lambda a, b: (a, b), {"a": R, "b": R}, lambda a, b: stats.uniform(a, b - a),
    ),
    "exponential": (
        lambda x, r: log(r) - r * x,
        "positive", {"r": P}, lambda r: stats.expon(0, 1 / r),
    ),
    "gamma": (
        lambda x, k, r: k * log(r) + (k - 1) * log(x) - r * x - loggamma(k),
        "positive", {"k": P, "r": P}, lambda k, r: stats.gamma(k, 0, 1 / r),
    ),
    "inverse_gamma": (
        lambda x, k, s: log(s**k / gamma(k) * x ** (-k - 1) * exp(-s / x)),
        "positive", {"k": P, "s": P}, lambda k, s: stats.invgamma(k, 0, s),
    ),
    "chi_squared": (
        lambda x, k: (k / 2 - 1) * log(x) - x / 2 - k / 2 * log(2) - loggamma(k / 2),
        "positive", {"k": P}, stats.chi2,
    ),
    "log_normal": (
        lambda x, m, s: -((log(x) - m) ** 2) / (2 * s**2) - log(x * s * sqrt(2 * pi)),
        "positive", {"m": R, "s": P}, lambda m, s: stats.lognorm(s, 0, np.exp(m)),
    ),
    "beta": (
        lambda x, a, b: log(x ** (a - 1) * (1 - x) ** (b - 1) / sp.beta(a, b)),
        "unit", {"a": P, "b": P}, stats.beta,
    ),
    "von_mises": (
        lambda x, m, k: k * sp.cos(x - m) - log(2 * pi * sp.besseli(0, k)),
        "circle", {"m": R, "k": P}, lambda m, k: stats.vonmises(k, m),
    ),
    "weibull": (
        lambda x, k, s: log(k / s) + (k - 1) * log(x / s) - (x / s) ** k,
        "positive", {"k": P, "s": P}, lambda k, s: stats.weibull_min(k, 0, s),
    ),
    "rayleigh": (
        lambda x, s: log(x / s**2) - x**2 / (2 * s**2),
        "positive", {"s": P}, lambda s: stats.rayleigh(0, s),
    ),
    "pareto": (
        lambda x, a, m: log(a * m**a / x ** (a + 1)),
        lambda a, m: (m, sp.oo), {"a": P, "m": P}, lambda a, m: stats.pareto(a, 0, m),
    ),
    "bernoulli": (
        lambda x, p: log(p**x * (1 - p) ** (1 - x)),
        "binary", {"p": U}, stats.bernoulli,
    ),
    "geometric": (
        lambda x, p: (x - 1) * log(1 - p) + log(p),
        "positive_count", {"p": U}, stats.geom,
    ),
    "cauchy": (
        lambda x, m, g: log(g / pi / (g**2 + (x - m) ** 2)),
        "real", {"m": R, "g": P}, stats.cauchy,
    ),
    "logistic": (
        lambda x, m, s: -(x - m) / s - log(s) - 2 * log(1 + exp(-(x - m) / s)),
        "real", {"m": R, "s": P}, stats.logistic,
    ),
    "gumbel": (
        lambda x, m, s: -(x - m) / s - exp(-(x - m) / s) - log(s),
        "real", {"m": R, "s": P}, stats.gumbel_r,
    ),
}  # fmt: skip

# The same, and last how the entropy is known.
OTHERS = {
    "floats": (
        lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - log(s) - 0.5 * np.log(2 * np.pi),
        "real", {"m": R, "s": P}, stats.norm, "derived",
    ),
    "log_scale": (
        lambda x, m, w: -Abs(x - m) * exp(-w) - w - log(2),
        "real", {"m": R, "w": R}, lambda m, w: stats.laplace(m, np.exp(w)), "derived",
    ),
    "asymmetric_laplace": (
        lambda x, k, m, s: sp.Piecewise((-(x - m) * k / s, x >= m), ((x - m) / (k * s), True))
        - log(s * (k + 1 / k)),
        "real", {"k": P, "m": R, "s": P}, stats.laplace_asymmetric, "derived",
    ),
    "pinball": (
        lambda x, q, m: log(q * (1 - q)) - sp.Max(q * (x - m), (q - 1) * (x - m)),
        "real", {"q": U, "m": R},
        lambda q, m: stats.laplace_asymmetric(np.sqrt(q / (1 - q)), m, 1 / np.sqrt(q * (1 - q))),
        "derived",
    ),
    "generalized_normal": (
        lambda x, b, m, s: log(b / (2 * s)) - loggamma(1 / b) - (Abs(x - m) / s) ** b,
        "real", {"b": P, "m": R, "s": P}, stats.gennorm, "derived",
    ),
    "hyperbolic_secant": (
        lambda x, m, s: -log(pi * s * sp.cosh((x - m) / s)),
        "real", {"m": R, "s": P}, stats.hypsecant, "derived",
    ),
    "burr": (
        lambda x, c, d: log(c * d * x ** (c - 1) / (1 + x**c) ** (d + 1)),
        "positive", {"c": P, "d": P}, stats.burr12, "derived",
    ),
    "semicircle": (
        lambda x, r: log(2 * sqrt(r**2 - x**2) / (pi * r**2)),
        lambda r: (-r, r), {"r": P}, lambda r: stats.semicircular(0, r), "derived",
    ),
    "raised_cosine": (
        lambda x, m, s: log((1 + sp.cos((x - m) / s)) / (2 * pi * s)),
        lambda m, s: (m - pi * s, m + pi * s), {"m": R, "s": P}, stats.cosine, "guessed",
    ),
    "skew_normal": (
        lambda x, a, m, s: log(sp.erfc(-a * (x - m) / (s * sqrt(2))) / (s * sqrt(2 * pi)))
        - (x - m) ** 2 / (2 * s**2),
        "real", {"a": R, "m": R, "s": P}, stats.skewnorm, "numeric",
    ),
    "rice": (
        lambda x, b: log(x * exp(-(x**2 + b**2) / 2) * sp.besseli(0, x * b)),
        "positive", {"b": P}, stats.rice, "numeric",
    ),
    "triangular": (
        lambda x, c: log(sp.Piecewise((2 * x / c, x < c), (2 * (1 - x) / (1 - c), True))),
        "unit", {"c": U}, stats.triang, "numeric",
    ),
    "poisson": (
        lambda x, r: log(r**x * exp(-r) / sp.factorial(x)),
        "count", {"r": P}, stats.poisson, "numeric",
    ),
    "negative_binomial": (
        lambda x, n, p: log(sp.binomial(x + n - 1, x) * p**n * (1 - p) ** x),
        "count", {"n": P, "p": U}, stats.nbinom, "numeric",
    ),
    "binomial": (
        lambda x, p: log(sp.binomial(20, x) * p**x * (1 - p) ** (20 - x)),
        range(21), {"p": U}, lambda p: stats.binom(20, p), "numeric",
    ),
}  # fmt: skip
