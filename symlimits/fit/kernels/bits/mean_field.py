"""Coordinate ascent on the mean-field bound of sigmoid units with logits η = c + Bz.

The bound is E softplus(η) ≤ ξ E η + log(E exp(-ξη) + E exp((1 - ξ)η)), where both means are
products over the bits. There are U units, H bits and N points, and the points come last, along
memory. φ (H, N) has each q(bit = 1), and ξ is (U, N). A leading axis of 2 is for the two means.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....lowering.runtime.for_fit import softplus

_RIDGE, _HALVINGS, _LARGEST_EXPONENT = 1e-9, 8, 600.0


class Units(NamedTuple):
    """The sigmoid units: c (U, N), B (H, U, N or 1), and `weights` (U, N), 0 for a missing entry.

    `bit` (U,) is the bit that each unit is, or -1 if `observed` (U, N) has its value.
    """

    offsets: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray
    observed: np.ndarray
    bit: np.ndarray

    def at(self, points: np.ndarray) -> "Units":
        own = (a if a.shape[-1] == 1 else a.take(points, -1) for a in self[:4])
        return Units._make([*own, self.bit])

    def means(self, phi: np.ndarray) -> np.ndarray:
        return np.where(self.bit[:, None] < 0, self.observed, phi[self.bit])

    def terms(self, phi: np.ndarray, xi: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Each unit's term (U, N) of the bound, given its `_Tilt.rest`."""
        shift = mean_shift(self.slopes, phi)
        return self.weights * (self.means(phi) * (self.offsets + shift) - xi * shift - rest)


class _Tilt(NamedTuple):
    """Each of the two means tilts q, by its `powers` (H, 2, U, N): exp(-ξB) and exp((1 - ξ)B).

    `odds` (U, N) is the log ratio of the second mean to the first, and `rest` is the log of their
    sum, plus ξc.
    """

    powers: np.ndarray
    odds: np.ndarray
    rest: np.ndarray

    def shares(self) -> np.ndarray:
        """(2, U, N): of the two means in their sum."""
        return sigmoid(np.array([-self.odds, self.odds]))

    def probs(self, phi: np.ndarray) -> Iterator[np.ndarray]:
        """For each bit, the tilted q(bit = 1) as (2, U, N)."""
        for powers, on in zip(self.powers, phi, strict=True):
            yield np.divide(parts := powers * on, parts + (1 - on), out=parts)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(x, -700.0)))


def binary_entropy(p: np.ndarray) -> np.ndarray:
    return -p * np.log(np.maximum(p, 1e-300)) - (1 - p) * np.log(np.maximum(1 - p, 1e-300))


def mean_shift(slopes: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """E Bz, as (U, N)."""
    return slopes[..., 0].T @ phi if slopes.shape[2] == 1 else np.einsum("jun,jn->un", slopes, phi)


def _tilt(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray, xi: np.ndarray) -> _Tilt:
    """It takes one exponential for each bit, unit and point, unless a product could overflow."""
    powers, on = np.empty((len(slopes), 2, *xi.shape)), phi[:, None, None]
    if np.abs(slopes).sum(0).max() < _LARGEST_EXPONENT:
        product, factor = np.ones((2, 2, *xi.shape))
        for own, slope, p in zip(powers, slopes, phi, strict=True):
            np.exp(np.multiply(xi, -slope, out=own[0]), out=own[0])
            np.multiply(own[0], np.exp(slope), out=own[1])
            product *= np.add(np.multiply(own, p, out=factor), 1 - p, out=factor)
        low, high = np.log(product)
    else:
        exponents = slopes[:, None] * np.array([-xi, 1 - xi])
        np.exp(np.clip(exponents, -_LARGEST_EXPONENT, _LARGEST_EXPONENT), out=powers)
        low, high = np.logaddexp(np.log1p(-on), np.log(on) + exponents).sum(0)
    return _Tilt(powers, offsets + high - low, low + softplus(offsets + high - low))


def bound_and_gradients(
    units: Units, phi: np.ndarray, xi: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bound's term for each unit (U,), and its gradients in c (U,) and in B (H, U).

    All are means over the points, in which each has its share (N,).
    """
    tilt = _tilt(units.offsets, units.slopes, phi, xi)
    weights, means, parts = units.weights * shares, units.means(phi), tilt.shares()
    pulls, of_slopes = np.array([xi, xi - 1]) * weights * parts, phi @ (weights * (means - xi)).T
    of_slopes += [np.vecdot(probs, pulls).sum(0) for probs in tilt.probs(phi)]
    return units.terms(phi, xi, tilt.rest) @ shares, np.vecdot(weights, means - parts[1]), of_slopes


def sweep(
    units: Units, fields: np.ndarray, phi: np.ndarray, xi: np.ndarray, tune: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New φ and ξ with a bound no lower, and each point's sum of its units' terms of that bound.

    `fields` (H, N) has the log odds that the priors give. Unless it may `tune` ξ, that stays.
    """
    offsets, slopes, weights, _, bit = units
    tilt, phi = _tilt(offsets, slopes, phi, xi), phi.copy()
    if tune:
        xi, tilt = _better_xi(offsets, slopes, phi, xi, tilt)
    residual, shares, growth = (units.means(phi) - xi) * weights, tilt.shares(), np.ones(xi.shape)
    for j, powers in enumerate(tilt.powers):
        old, linear = phi[j].copy(), fields[j] + np.einsum("un,un->n", slopes[j], residual)
        for unit in (itself := np.flatnonzero(bit == j)):
            linear += offsets[unit] + np.sum(slopes[:, unit] * phi, axis=0)
        # `shares` becomes what they would be with this bit off, and `powers` with it on.
        shares /= powers * old + (1 - old)
        powers *= shares
        phi[j] = _better_phi(old, linear, weights, np.add(*shares), np.add(*powers))
        shares *= 1 - phi[j]
        shares += np.multiply(powers, phi[j], out=powers)
        shares /= (total := np.add(*shares))
        growth *= total
        residual[itself] += phi[j] - old
    in_range = np.abs(slopes).sum(0).max() < _LARGEST_EXPONENT / 2  # so no share has underflowed
    rest = tilt.rest + np.log(growth) if in_range else _tilt(offsets, slopes, phi, xi).rest
    return phi, xi, units.terms(phi, xi, rest).sum(0)


def _better_phi(
    phi: np.ndarray, linear: np.ndarray, weights: np.ndarray, off: np.ndarray, on: np.ndarray
) -> np.ndarray:
    """Raises φ · linear + H(φ) - Σ_u weights · log((1 - φ) off + φ on), for one bit.

    That sum is 0 at the old φ. It takes the maximiser under a tangent to -log, which is laid at the
    best of φ, 0 and 1.
    """
    at_off = -np.einsum("un,un->n", weights, np.log(off))
    at_on = linear - np.einsum("un,un->n", weights, np.log(on))
    jumping = np.flatnonzero(np.maximum(at_off, at_on) > phi * linear + binary_entropy(phi))
    ratios = on - off
    ratios[:, jumping] /= np.where((at_on > at_off)[jumping], on[:, jumping], off[:, jumping])
    return sigmoid(linear - np.einsum("un,un->n", weights, ratios))


def _better_xi(
    offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray, xi: np.ndarray, old: _Tilt
) -> tuple[np.ndarray, _Tilt]:
    """A Newton step on each unit's convex bound, and the tilt there."""
    means, variances = np.zeros((2, 2, *xi.shape))  # of Bz under the two tilts
    for slope, probs in zip(slopes, old.probs(phi), strict=True):
        means += np.multiply(probs, slope, out=probs)
        variances += probs * (slope - probs)
    shift, share, apart = mean_shift(slopes, phi), sigmoid(old.odds), means[1] - means[0]
    gradient = shift - means[0] - share * apart
    hessian = (1 - share) * (variances[0] + share * apart**2) + share * variances[1]
    # Where η is certain any ξ will do. The ridge then leads to the limit for a small variance.
    step = -(gradient + _RIDGE * (xi - sigmoid(offsets + shift))) / (np.abs(hessian) + _RIDGE)
    ceiling = xi * shift + old.rest
    ceiling += 1e-13 * (1 + np.abs(ceiling))
    found = _tilt(offsets, slopes, phi, new := np.clip(xi + step, 0, 1))
    for shrink in (*[0.5] * _HALVINGS, 0.0):
        u, n = np.nonzero(~(new * shift + found.rest <= ceiling))
        if not len(n):
            break
        new[u, n] = xi[u, n] + shrink * (new[u, n] - xi[u, n])
        own = slopes[:, None, u, n * (slopes.shape[2] > 1)]  # one unit, with a point for each pair
        again = _tilt(offsets[None, u, n], own, phi[:, n], new[None, u, n])
        for whole, part in zip(found, again, strict=True):
            whole[..., u, n] = part[..., 0, :]
    return new, found


def best_epsilon(units: Units, fields: np.ndarray) -> np.ndarray:
    """The ε (N, U) of the least upper bound, which is convex in it. It takes Newton steps."""
    signs, weights, fields = 2 * units.observed.T - 1, units.weights.T, np.clip(fields.T, -1e4, 1e4)
    signed, offsets = units.slopes.T * signs[..., None], signs * units.offsets.T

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
