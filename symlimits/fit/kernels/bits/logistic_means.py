"""E softplus(η), E σ(η) and E η σ(η) for η = c + Bz with independent bits, at any number of bits.

softplus(η) = η/2 + log 2 + ∫₀^∞ (1 - cos ηt) / (t sinh πt) dt, so the means follow from η's
characteristic function, which is a product over the bits. By Poisson's summation formula, the
midpoint rule with the step 2π/P errs by about exp(|η| - P). That is kept below 1e-9.
"""

import numpy as np

from .binary_quadratic import all_states

_LAST_NODE, _MARGIN = 7.4, 25.0  # the integrands fall like exp(-πt), and P is max |η| + the margin
_WIDEST_RANGE, _GROUP, _BLOCK_ENTRIES = 2e4, 5, 2**17


def logistic_means(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """The three means (3, N, U), from c (N or 1, U), B (H, N or 1, U) and q(bit = 1) (N, H).

    A unit whose logit can pass 20,000 gets NaN.
    """
    # Where all points have the same slopes, one matrix product sums over a group's joint states.
    size = _GROUP if slopes.shape[1] == 1 else 1
    groups = []
    for bits in (slice(start, start + size) for start in range(0, len(slopes), size)):
        states, on = all_states(len(slopes[bits])), phi[:, None, bits]
        probs = np.prod(states * on + (1 - states) * (1 - on), axis=2)
        groups.append((probs, np.einsum("sj,jnu->uns", states, slopes[bits])))

    means = np.full((3, len(phi), offsets.shape[1]), np.nan)
    reach = np.max(np.abs(offsets + slopes.sum(0) / 2) + np.abs(slopes).sum(0) / 2, axis=0)
    for unit in np.flatnonzero(reach < _WIDEST_RANGE):
        step, means[..., unit] = 2 * np.pi / (reach[unit] + _MARGIN), 0.0
        nodes = np.arange(step / 2, _LAST_NODE, step)
        for t in np.array_split(nodes, 1 + len(nodes) * len(phi) // _BLOCK_ENTRIES):
            waves = np.exp(1j * offsets[:, unit, None] * t)  # becomes E exp(itη)
            for probs, shifts in groups:
                phases = np.exp(1j * shifts[unit, ..., None] * t).view(float)
                sums = probs @ phases[0] if size > 1 else (probs[:, None] @ phases)[:, 0]
                waves = waves * sums.view(complex)
            # η sin ηt is the slope in t of 1 - cos ηt, so the third integral is taken by parts.
            lost, weights = 1 - waves.real, step / np.sinh(np.pi * t)
            of_product = lost @ (weights * np.pi / np.tanh(np.pi * t))
            means[..., unit] += lost @ (weights / t), waves.imag @ weights, of_product
    means[::2] += (offsets + np.einsum("nj,jnu->nu", phi, slopes)) / 2
    means[:2] += [[[np.log(2)]], [[0.5]]]
    return means
