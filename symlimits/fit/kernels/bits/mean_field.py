"""Coordinate ascent on the mean-field bound of sigmoid units with logits η = c + Bz.

Arrays are laid out as (points, units), (points, bits) and, for B, (bits, points or 1, units).
The loops run fastest along the points, so the functions turn their arrays round first.
"""

from typing import NamedTuple

import numpy as np

from .tilt import LARGEST_EXPONENT, SIGNS, Tilt, tilt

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


def _turned(units: Units) -> Units:
    """With points last: (units, points), and for the slopes (units, bits, points or 1)."""
    offsets, weights, observed = (
        np.ascontiguousarray(array.T) for array in (units.offsets, units.weights, units.observed)
    )
    return Units(offsets, units.slopes.transpose(2, 0, 1).copy(), weights, observed, units.bit)


def _turned_shift(slopes: np.ndarray, on: np.ndarray) -> np.ndarray:
    return slopes[..., 0] @ on if slopes.shape[2] == 1 else np.einsum("ujn,jn->un", slopes, on)


def _means(units: Units, on: np.ndarray) -> np.ndarray:
    if not len(own := np.flatnonzero(units.bit >= 0)):
        return units.observed
    means = units.observed.copy()
    means[own] = on[units.bit[own]]
    return means


def _terms(units: Units, on: np.ndarray, xi: np.ndarray, rest: np.ndarray) -> np.ndarray:
    shift = _turned_shift(units.slopes, on)
    return units.weights * (_means(units, on) * (units.offsets + shift) - xi * shift - rest)


def bound_and_gradients(
    units: Units, phi: np.ndarray, xi: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bound's term for each unit, and its gradients in the offsets and the slopes.

    All are means over the points, in which each has its share.
    """
    units, on, xi = _turned(units), np.ascontiguousarray(phi.T), np.ascontiguousarray(xi.T)
    weights, means = units.weights * shares, _means(units, on)
    of_slopes, factors = (weights * (means - xi)) @ phi, np.stack([xi, xi - 1]) * weights

    def read(some: slice, logs: np.ndarray, probs: np.ndarray) -> None:
        own = factors[:, some] * sigmoid(SIGNS * (units.offsets[some] + logs[1] - logs[0]))
        of_slopes[some] += np.add(*(probs @ own[..., None]))[..., 0]

    found = tilt(units.offsets, units.slopes, on, xi, read)
    of_offsets = np.vecdot(weights, means - sigmoid(found.odds))
    return _terms(units, on, xi, found.rest) @ shares, of_offsets, of_slopes.T


def sweep(
    units: Units, fields: np.ndarray, phi: np.ndarray, xi: np.ndarray, tune: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New φ and ξ with a bound no lower, and each point's sum of its units' terms of that bound.

    `fields` has the log odds that the priors give.
    """
    units, on, xi = _turned(units), phi.T.copy(), np.ascontiguousarray(xi.T)
    # The sweeps only choose φ and ξ, so they may clip the slopes.
    slopes = np.clip(units.slopes, -LARGEST_EXPONENT, LARGEST_EXPONENT)
    if tune:
        xi, start = _better_xi(units.offsets, slopes, on, xi)
    else:
        start = tilt(units.offsets, slopes, on, xi)
    weights = None if units.weights.all() else units.weights
    residual, own = (_means(units, on) - xi) * units.weights, np.flatnonzero(units.bit >= 0)
    # The arrays are written in place, since the loop's time goes into moving them.
    shares, growth = sigmoid(SIGNS * start.odds), np.ones(xi.shape)
    (powers, mean), (off_sum, on_sum) = np.empty((2, *shares.shape)), np.empty(shares.shape)
    for j, slope in enumerate(slopes.swapaxes(0, 1)):
        old, itself = on[j].copy(), own[units.bit[own] == j]
        linear = fields[:, j] + _turned_shift(units.slopes[None, :, j], residual)[0]
        for unit in itself:
            linear += units.offsets[unit] + np.sum(on * units.slopes[unit], 0)
        np.exp(np.multiply(xi, -slope, out=powers[0]), out=powers[0])
        np.multiply(powers[0], np.exp(slope), out=powers[1])
        # What the two parts of each unit's log would be multiplied by, with this bit off or on.
        shares /= np.add(np.multiply(powers, old, out=mean), 1 - old, out=mean)
        powers *= shares
        np.add(shares[0], shares[1], out=off_sum)
        np.add(powers[0], powers[1], out=on_sum)
        on[j] = _better_phi(old, linear, weights, off_sum, on_sum)
        shares *= 1 - on[j]
        shares += np.multiply(powers, on[j], out=powers)
        shares /= (total := np.add(shares[0], shares[1], out=off_sum))
        growth *= total
        residual[itself] += on[j] - old
    if np.abs(slopes).sum(1).max() < LARGEST_EXPONENT / 2:  # no share was lost to underflow
        rest = start.rest + np.log(growth)
    else:
        rest = tilt(units.offsets, units.slopes, on, xi).rest
    return on.T, xi.T, _terms(units, on, xi, rest).sum(0)


def _better_phi(
    phi: np.ndarray, linear: np.ndarray, weights: np.ndarray | None, off: np.ndarray, on: np.ndarray
) -> np.ndarray:
    """The maximiser under a tangent to -log, taken at the best of φ, 0 and 1."""
    at_off, at_on = -_sum_of_logs(off, weights), linear - _sum_of_logs(on, weights)
    change = _over_units(on, weights) - _over_units(off, weights)
    jumping = np.flatnonzero(np.maximum(at_off, at_on) > phi * linear + binary_entropy(phi))
    off, on = off[:, jumping], on[:, jumping]
    ratios = (on - off) / np.where((at_on > at_off)[jumping], on, off)
    change[jumping] = _over_units(ratios, None if weights is None else weights[:, jumping])
    return sigmoid(linear - change)


def _sum_of_logs(factors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """By one logarithm for each point, where no entry is missing and the product stays in range."""
    if weights is None and 1e-100 < (products := factors.prod(0)).min() <= products.max() < 1e100:
        return np.log(products)
    return _over_units(np.log(factors), weights)


def _over_units(terms: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return (
        np.ones(len(terms)).dot(terms) if weights is None else np.einsum("un,un->n", terms, weights)
    )


def _better_xi(
    offsets: np.ndarray, slopes: np.ndarray, on: np.ndarray, xi: np.ndarray
) -> tuple[np.ndarray, Tilt]:
    """A Newton step on each unit's convex bound, and the tilt there."""
    means, variances = np.empty((2, 2, *xi.shape))

    def read(some: slice, logs: np.ndarray, probs: np.ndarray) -> None:
        means[:, some] = _over_bits(slopes[some], probs)
        variances[:, some] = _over_bits(slopes[some] ** 2, probs)
        variances[:, some] -= _over_bits(slopes[some] ** 2, np.square(probs, out=probs))

    old, shift = tilt(offsets, slopes, on, xi, read), _turned_shift(slopes, on)
    share, apart = sigmoid(old.odds), means[1] - means[0]
    gradient = shift - means[0] - share * apart
    hessian = (1 - share) * (variances[0] + share * apart**2) + share * variances[1]
    # Where η is certain any ξ will do. The ridge then leads to the limit for a small variance.
    step = -(gradient + _RIDGE * (xi - sigmoid(offsets + shift))) / (np.abs(hessian) + _RIDGE)
    ceiling = xi * shift + old.rest
    ceiling += 1e-13 * (1 + np.abs(ceiling))
    found = tilt(offsets, slopes, on, new := np.clip(xi + step, 0, 1))
    u, n = np.divmod(np.flatnonzero(~(new * shift + found.rest <= ceiling)), xi.shape[1])
    for halving in range(_HALVINGS + 1):
        if not len(n):
            break
        new[u, n] = xi[u, n] + (new[u, n] - xi[u, n]) * (0.5 if halving < _HALVINGS else 0.0)
        own = slopes[u, :, n * (slopes.shape[2] > 1)].T  # as one unit, with a point for each pair
        again = tilt(offsets[u, n][None], own[None], on[:, n], new[u, n][None])
        found.odds[u, n], found.rest[u, n] = again.odds[0], again.rest[0]
        worse = ~(new[u, n] * shift[u, n] + again.rest[0] <= ceiling[u, n])
        u, n = u[worse], n[worse]
    return new, found


def _over_bits(slopes: np.ndarray, probs: np.ndarray) -> np.ndarray:
    if slopes.shape[2] == 1:
        return (slopes.mT @ probs)[:, :, 0]
    return np.einsum("ujn,kujn->kun", slopes, probs)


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
