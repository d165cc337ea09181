"""Coordinate ascent on the mean-field bound of sigmoid units with logits η = c + Bz.

Arrays are laid out as (points, units), (points, bits) and, for B, (bits, points or 1, units).
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

_LARGEST_EXPONENT = 600.0  # the sweeps only choose φ and ξ, so they may clip the slopes
_RIDGE, _HALVINGS = 1e-9, 8


class Units(NamedTuple):
    """The sigmoid units. `bit` is the bit that a unit is, or -1 if `observed` has its value."""

    offsets: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    observed: np.ndarray
    bit: np.ndarray

    def at(self, points: np.ndarray) -> "Units":
        slopes = self.slopes if self.slopes.shape[1] == 1 else self.slopes[:, points]
        own = self.offsets[points], slopes, self.weights[points], self.observed[points]
        return Units(*own, self.bit)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(x, -700.0)))


def binary_entropy(p: np.ndarray) -> np.ndarray:
    return -p * np.log(np.maximum(p, 1e-300)) - (1 - p) * np.log(np.maximum(1 - p, 1e-300))


def mean_logits(units: Units, phi: np.ndarray) -> np.ndarray:
    return units.offsets + _shift(units.slopes, phi)


def _shift(slopes: np.ndarray, phi: np.ndarray) -> np.ndarray:
    return phi @ slopes[:, 0] if slopes.shape[1] == 1 else np.einsum("nj,jnu->nu", phi, slopes)


def _over_bits(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("jnu,jnu->nu", left, right)


class _Tilted:
    """e^(tB) and its mean under each bit's q, for t = -ξ (`low`) and t = 1 - ξ (`high`)."""

    def __init__(self, offsets: np.ndarray, slopes: np.ndarray, on: np.ndarray, xi: np.ndarray):
        self.low = slopes * -xi
        self.high = np.exp(self.low, out=self.low) * np.exp(slopes)
        self.low_mean, self.high_mean = on * self.low, on * self.high
        self.low_mean += 1 - on
        self.high_mean += 1 - on
        largest = np.fmax(np.abs(slopes).max(), 0)
        log_low = _log_product(self.low_mean, largest)
        self.odds = offsets + _log_product(self.high_mean, largest) - log_low
        self.rest = log_low + np.maximum(self.odds, 0) + np.log1p(np.exp(-np.abs(self.odds)))


def _log_product(factors: np.ndarray, largest: float) -> np.ndarray:
    """As many factors at a time as stay in range, if `largest` bounds the log of each."""
    size = max(1, int(_LARGEST_EXPONENT / (largest + 1)))
    return reduce(
        np.add, (np.log(factors[j : j + size].prod(0)) for j in range(0, len(factors), size))
    )


def _moved_bits(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray, xi: np.ndarray) -> Any:
    """`odds` and `rest` as in `_Tilted`, and on demand the two tilted q(bit = 1)."""
    on = phi.T[:, :, None]
    if np.abs(slopes).max() <= _LARGEST_EXPONENT:
        found = _Tilted(offsets, slopes, on, xi)
        pairs = (found.low, found.low_mean), (found.high, found.high_mean)
        return found.odds, found.rest, (np.divide(a, mean, out=a) * on for a, mean in pairs)
    logs = [np.log(on) + slopes * t for t in (-xi, 1 - xi)]
    low, high = totals = [np.logaddexp(np.log1p(-on), own) for own in logs]
    odds = offsets + high.sum(0) - low.sum(0)
    moved = (np.exp(own - total) for own, total in zip(logs, totals, strict=True))
    return odds, low.sum(0) + np.logaddexp(0, odds), moved


def _means(units: Units, phi: np.ndarray) -> np.ndarray:
    means, own = units.observed.copy(), np.flatnonzero(units.bit >= 0)
    means[:, own] = phi[:, units.bit[own]]
    return means


def _terms(
    units: Units, phi: np.ndarray, xi: np.ndarray, means: np.ndarray, rest: np.ndarray
) -> np.ndarray:
    shift = _shift(units.slopes, phi)
    return units.weights * (means * (units.offsets + shift) - xi * shift - rest)


def bound_and_gradients(
    units: Units, phi: np.ndarray, xi: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's and unit's term of the bound, and gradients in the offsets and the slopes.

    Those are of the terms' mean, in which each point has its share.
    """
    odds, rest, moved = _moved_bits(units.offsets, units.slopes, phi, xi)
    means = _means(units, phi)
    terms = _terms(units, phi, xi, means, rest)
    weights, high = units.weights * shares[:, None], sigmoid(odds)
    of_slopes = phi.T @ (weights * (means - xi))
    for probs, factor in zip(moved, (xi * sigmoid(-odds), (xi - 1) * high), strict=True):
        of_slopes += np.einsum("jnu,nu->ju", probs, weights * factor)
    return terms, np.sum(weights * (means - high), 0), of_slopes


def sweep(
    units: Units, fields: np.ndarray, phi: np.ndarray, xi: np.ndarray, tune: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New φ and ξ with a bound no lower, and each point's sum of its units' terms of that bound.

    `fields` has the log odds that the priors give.
    """
    slopes = np.clip(units.slopes, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    tilted = _Tilted(units.offsets, slopes, phi.T[:, :, None], xi)
    if tune:
        xi = _better_xi(units.offsets, slopes, phi, xi, tilted)
    phi, weights = phi.copy(), None if units.weights.all() else units.weights
    low_share, high_share = sigmoid(-tilted.odds), sigmoid(tilted.odds)
    own = np.flatnonzero(units.bit >= 0)
    residual, growth = (_means(units, phi) - xi) * units.weights, np.ones(xi.shape)
    for j in range(phi.shape[1]):
        old, itself = phi[:, j].copy(), own[units.bit[own] == j]
        linear = fields[:, j] + np.einsum("nu,nu->n", residual, units.slopes[j])
        for unit in itself:
            linear += units.offsets[:, unit] + np.einsum("nj,jn->n", phi, units.slopes[:, :, unit])
        # What the argument of each unit's log would be multiplied by, with this bit off or on.
        low_off, high_off = low_share / tilted.low_mean[j], high_share / tilted.high_mean[j]
        low_on, high_on = low_off * tilted.low[j], high_off * tilted.high[j]
        phi[:, j] = _better_phi(old, linear, weights, low_off + high_off, low_on + high_on)
        on = phi[:, j, None]
        low_share, high_share = _mixed(on, low_off, low_on), _mixed(on, high_off, high_on)
        total = low_share + high_share
        low_share /= total
        high_share /= total
        growth *= total
        for unit in itself:
            residual[:, unit] += phi[:, j] - old
    if np.abs(slopes).sum(0).max() < _LARGEST_EXPONENT / 2:  # no share was lost to underflow
        rest = tilted.rest + np.log(growth)
    else:
        rest = _moved_bits(units.offsets, units.slopes, phi, xi)[1]
    return phi, xi, _terms(units, phi, xi, _means(units, phi), rest).sum(1)


def _mixed(share: np.ndarray, off: np.ndarray, on: np.ndarray) -> np.ndarray:
    """It overwrites both arrays."""
    off *= 1 - share
    on *= share
    return np.add(off, on, out=off)


def _better_phi(
    phi: np.ndarray, linear: np.ndarray, weights: np.ndarray | None, off: np.ndarray, on: np.ndarray
) -> np.ndarray:
    """The maximiser under a tangent to -log, taken at the best of φ, 0 and 1."""
    at_off, at_on = -_sum_of_logs(off, weights), linear - _sum_of_logs(on, weights)
    change = on - off
    jumping = np.flatnonzero(np.maximum(at_off, at_on) > phi * linear + binary_entropy(phi))
    change[jumping] /= np.where((at_on > at_off)[jumping, None], on[jumping], off[jumping])
    return sigmoid(linear - _over_units(change, weights))


def _sum_of_logs(factors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """By one logarithm for each point, where no entry is missing and the product stays in range."""
    if weights is None and 1e-100 < (products := factors.prod(1)).min() <= products.max() < 1e100:
        return np.log(products)
    return _over_units(np.log(factors), weights)


def _over_units(terms: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return terms @ np.ones(terms.shape[1]) if weights is None else np.vecdot(terms, weights)


def _better_xi(
    offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray, xi: np.ndarray, tilted: _Tilted
) -> np.ndarray:
    """A Newton step on each unit's convex bound, which `tilted` follows."""
    on = phi.T[:, :, None]
    shift = _shift(slopes, phi)
    means, variances = [], []
    for factor, mean in ((tilted.low, tilted.low_mean), (tilted.high, tilted.high_mean)):
        moved = on * factor
        moved /= mean
        moved *= slopes
        means.append(moved.sum(0))
        variances.append(_over_bits(moved, slopes) - _over_bits(moved, moved))
    share = sigmoid(tilted.odds)
    gradient = shift - (1 - share) * means[0] - share * means[1]
    between = share * (means[1] - means[0]) ** 2
    hessian = (1 - share) * (variances[0] + between) + share * variances[1]
    # Where η is certain any ξ will do. The ridge then leads to the limit for a small variance.
    step = -(gradient + _RIDGE * (xi - sigmoid(offsets + shift))) / (np.abs(hessian) + _RIDGE)
    ceiling = xi * shift + tilted.rest
    ceiling += 1e-13 * (1 + np.abs(ceiling))
    new = np.clip(xi + step, 0, 1)
    vars(tilted).update(vars(_Tilted(offsets, slopes, on, new)))
    n, u = np.nonzero(~(new * shift + tilted.rest <= ceiling))
    for halving in range(_HALVINGS + 1):
        if not len(n):
            break
        new[n, u] = xi[n, u] + (new[n, u] - xi[n, u]) * (0.5 if halving < _HALVINGS else 0.0)
        own = slopes[:, n * (slopes.shape[1] > 1), u]
        again = _Tilted(offsets[n, u], own, phi.T[:, n], new[n, u])
        for name, array in vars(again).items():
            getattr(tilted, name)[..., n, u] = array
        worse = ~(new[n, u] * shift[n, u] + again.rest <= ceiling[n, u])
        n, u = n[worse], u[worse]
    return new


def best_epsilon(units: Units, fields: np.ndarray) -> np.ndarray:
    """The ε of the least upper bound, which is convex in it, by Newton's method in logits."""
    signs, weights = 2 * units.observed - 1, units.weights
    signed = np.moveaxis(units.slopes, 0, -1) * signs[..., None]
    offsets = signs * units.offsets
    fields = np.clip(fields, -1e4, 1e4)

    def bound(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        epsilon = sigmoid(logits)
        odds = fields + np.einsum("nu,nuj->nj", weights * epsilon, signed)
        own = np.sum(weights * (epsilon * offsets - binary_entropy(epsilon)), 1)
        return own + np.logaddexp(0, odds).sum(1), epsilon, sigmoid(odds)

    logits = np.zeros(signs.shape)
    value, epsilon, means = bound(logits)
    for _ in range(200):
        gradient = logits + offsets + np.einsum("nuj,nj->nu", signed, means)
        scaled = signed * np.sqrt(means * (1 - means))[:, None]
        weighted = (scaled * (weights * epsilon * (1 - epsilon))[..., None]).mT
        inner = np.eye(means.shape[1]) + weighted @ scaled
        step = (scaled @ np.linalg.solve(inner, weighted @ gradient[..., None]))[..., 0] - gradient
        for _ in range(30):
            worse = ~(bound(logits + step)[0] <= value + 1e-13 * (1 + np.abs(value)))
            if not worse.any():
                break
            step[worse] /= 2
        logits = logits + np.where(worse[:, None], 0, step)
        value, epsilon, means = bound(logits)
        if np.abs(step).max() < 1e-7:
            break
    return epsilon
