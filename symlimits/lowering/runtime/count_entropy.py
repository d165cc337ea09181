"""The Poisson and binomial entropies, from 128 terms whatever the mean, so that JAX can jit."""

import math

import numpy as xp

from .for_numpy import Array, asarray
from .shared import loggamma_tail


def count_grid(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Counts on a new last axis, their excess over the mean, and their spacing.

    Once a distribution is wide, any even grid finer than its width gives the same sum.
    """
    steps = asarray(xp.arange(128))
    wide = variance >= 36
    spacing = xp.sqrt(xp.where(wide, variance, 25.0)) / 5
    excess = xp.where(wide, spacing * (steps - 64), steps - mean)
    return xp.where(wide, mean + excess, steps), excess, spacing


def log_poisson(k: Array, rate: Array, excess: Array) -> Array:
    """log p(k), with the large terms cancelled by hand. `excess` is k - rate."""
    some = k > 0
    k = xp.where(some, k, 1.0)
    v = xp.where(some, excess, 0.0) / (k + rate)
    series = excess * v + 2 * k * sum(v**power / power for power in range(3, 19, 2))
    deviance = xp.where(xp.abs(v) < 0.1, series, k * (xp.log(k) - xp.log(rate)) - excess)
    return xp.where(some, -deviance - xp.log(2 * math.pi * k) / 2 - loggamma_tail(k), -rate)


def poisson_entropy(rate: Array) -> Array:
    rate = asarray(rate)
    mean = xp.where(rate > 0, rate, 1.0)[..., None]
    k, excess, spacing = count_grid(mean, mean)
    log_p = xp.where(k >= 0, log_poisson(k, mean, excess), 0.0)
    entropy = -xp.sum(spacing * xp.exp(log_p) * log_p, -1)
    return xp.where(rate > 0, entropy, xp.where(rate == 0, 0 * entropy, math.nan))[()]


def binomial_entropy(n: Array, p: Array) -> Array:
    n, p = asarray(n), asarray(p)
    rare = xp.where(p <= 0.5, p, 1 - p)
    valid, spread = (n >= 0) & (n == xp.floor(n)) & (rare >= 0), (n > 0) & (rare > 0)
    n, rare = xp.where(spread, n, 1.0)[..., None], xp.where(spread, rare, 0.5)[..., None]
    k, excess, spacing = count_grid(n * rare, n * rare * (1 - rare))
    log_p = log_poisson(k, n * rare, excess) + log_poisson(n - k, n * (1 - rare), -excess)
    log_p = xp.where(k == 0, n * xp.log1p(-rare), log_p - log_poisson(n, n, 0 * n))
    log_p = xp.where((k >= 0) & (k <= n), log_p, 0.0)
    entropy = -xp.sum(spacing * xp.exp(log_p) * log_p, -1)
    return xp.where(valid, xp.where(spread, entropy, 0.0), math.nan)[()]
