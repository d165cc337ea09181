"""The entropies of counts, from as many terms whatever the mean, so that JAX can jit."""

import math

import numpy as xp

from .for_numpy import Array, asarray, erfc
from .shared import loggamma_tail


def count_grid(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Counts on a new last axis, their excess over the mean, and their spacing.

    Once a distribution is wide, any even grid finer than its width gives the same sum.
    """
    steps = asarray(xp.arange(128), mean)
    wide = variance >= 36
    spacing = xp.sqrt(xp.where(wide, variance, 25.0)) / 5
    excess = xp.where(wide, spacing * (steps - 64), steps - mean)
    return xp.where(wide, mean + excess, steps), excess, spacing


def log_poisson(k: Array, rate: Array, excess: Array) -> Array:
    """log p(k), with the large terms cancelled by hand. `excess` is k - rate."""
    some = k > 0
    k = xp.where(some, k, 1.0)
    v = xp.where(some, excess, 0.0) / (k + rate)
    square, series = v * v, 0.0
    for power in range(17, 1, -2):
        series = square * (1 / power + series)
    series = (excess + 2 * k * series) * v
    deviance = xp.where(xp.abs(v) < 0.1, series, k * (xp.log(k) - xp.log(rate)) - excess)
    return xp.where(some, -deviance - xp.log(2 * math.pi * k) / 2 - loggamma_tail(k), -rate)


def poisson_entropy(rate: Array) -> Array:
    rate = asarray(rate)
    mean = xp.where(rate > 0, rate, 1.0)[..., None]
    k, excess, spacing = count_grid(mean, mean)
    log_p = xp.where(k >= 0, log_poisson(k, mean, excess), 0.0)
    entropy = -xp.sum(spacing * xp.exp(log_p) * log_p, -1)
    return xp.where(rate > 0, entropy, xp.where(rate == 0, 0 * entropy, math.nan))[()]


def binomial_terms(n: Array, p: Array) -> tuple[Array, Array, Array, Array]:
    """On a grid of counts k of the rarer outcome: weights for a mean, k, its excess, log p(k)."""
    rare = xp.where(p <= 0.5, p, 1 - p)
    k, excess, spacing = count_grid(n * rare, n * rare * (1 - rare))
    log_p = log_poisson(k, n * rare, excess) + log_poisson(n - k, n * (1 - rare), -excess)
    log_p = xp.where(k == 0, n * xp.log1p(-rare), log_p - log_poisson(n, n, 0 * n))
    possible = (k >= 0) & (k <= n)
    log_p = xp.where(possible, log_p, 0.0)
    return xp.where(possible, spacing * xp.exp(log_p), 0.0), k, excess, log_p


def of_trials(function: Array, n: Array, p: Array) -> Array:
    """`function` where the outcome of n trials is uncertain, 0 where it is certain, else NaN."""
    n, p = asarray(n, p), asarray(p, n)
    valid, spread = (n >= 0) & (n == xp.floor(n)) & (p >= 0) & (p <= 1), (n > 0) & (p > 0) & (p < 1)
    value = function(xp.where(spread, n, 1.0), xp.where(spread, p, 0.5))
    return xp.where(valid, xp.where(spread, value, 0.0), math.nan)[()]


def binomial_series(n: Array, p: Array) -> Array:
    weights, _, _, log_p = binomial_terms(n[..., None], p[..., None])
    return -xp.sum(weights * log_p, -1)


def binomial_entropy(n: Array, p: Array) -> Array:
    return of_trials(binomial_series, n, p)


def multinomial_series(n: Array, p: Array) -> Array:
    """A multinomial is a product of Poisson distributions, given their sum."""
    trials, share = n[..., None], p[..., None]
    weights, k, excess, _ = binomial_terms(trials, share)
    k, excess = xp.where(share <= 0.5, k, trials - k), xp.where(share <= 0.5, excess, -excess)
    terms = weights * log_poisson(k, trials * share, excess)
    return p * log_poisson(n, n, 0 * n) - xp.sum(terms, -1)


def multinomial_share(n: Array, p: Array) -> Array:
    """What an outcome of probability p adds to the entropy of a multinomial."""
    return of_trials(multinomial_series, n, p)


def negative_binomial_terms(k: Array, excess: Array, mean: Array, size: Array) -> Array:
    """-p(k) log p(k), for any real k >= 0. `excess` is k - mean."""
    total, ratio = k + size, size / (size + mean)
    log_p = log_poisson(size, total * ratio, -excess * ratio) - log_poisson(total, total, 0 * total)
    log_p = log_p + log_poisson(k, total * mean / (size + mean), excess * ratio)
    log_p = xp.where(k > 0, log_p - xp.log1p(k / size), -size * xp.log1p(mean / size))
    return -xp.exp(log_p) * log_p


def negative_binomial_series(mean: Array, size: Array) -> Array:
    """A smooth step at k = 14 splits the sum into its first terms and an integral over log k."""
    mean, size = mean[..., None], size[..., None]
    k = asarray(xp.arange(28), mean)
    first = negative_binomial_terms(k, k - mean, mean, size) * erfc((k - 14) / 2) / 2
    width = xp.sqrt(1 / mean + 1 / size)  # the standard deviation over the mean
    narrow = width < 0.1
    low = xp.where(narrow, xp.log1p(-9 * xp.where(narrow, width, 0.0)), xp.log(2 / mean))
    span = xp.log1p(9 * width + 40 * width**2) - low
    steps = asarray(xp.arange(1, 385), mean) / 384  # squared, they crowd at the step
    logs = low + span * steps**2
    k = mean * xp.exp(logs)
    rest = negative_binomial_terms(k, mean * xp.expm1(logs), mean, size) * erfc((14 - k) / 2) / 2
    return xp.sum(first, -1) + xp.sum(rest * k * span * steps, -1) / 192


def of_mean(function: Array, mean: Array, size: Array) -> Array:
    """`function` where the mean is positive, 0 where it is 0, else NaN."""
    mean, size = asarray(mean, size), asarray(size, mean)
    value = function(xp.where(mean > 0, mean, 1.0), xp.where(size > 0, size, 1.0))
    return xp.where((mean >= 0) & (size > 0), xp.where(mean > 0, value, 0.0), math.nan)[()]


def negative_binomial_entropy(mean: Array, size: Array) -> Array:
    return of_mean(negative_binomial_series, mean, size)
