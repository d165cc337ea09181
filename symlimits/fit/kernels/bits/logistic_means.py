"""E softplus(η), E σ(η) and E η σ(η) for η = c + Bz with independent bits, at any number of bits.

softplus(η) = η/2 + log 2 + ∫₀^∞ (1 - cos ηt) / (t sinh πt) dt, so the means follow from η's
characteristic function, which is a product over the bits. The trapezoid rule converges
geometrically once 2π / step exceeds every |η|.
"""

import numpy as np

_MARGIN, _LAST_NODE, _GROUP, _MOST_ENTRIES = 30.0, 9.0, 6, 2**16
_WIDEST_RANGE = 2e4


def logistic_means(offsets: np.ndarray, slopes: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """(3, points, units), for offsets (n, units) and slopes (bits, n, units), where n may be 1."""
    if phi.shape[1] <= 8 and len(offsets) == slopes.shape[1] == 1:
        states, probs = _joint(phi)
        logits = offsets + states @ slopes[:, 0]
        softplus = np.logaddexp(0, logits)
        sigmoid = np.exp(logits - softplus)
        return probs @ np.stack([softplus, sigmoid, logits * sigmoid])
    size = _GROUP if slopes.shape[1] == 1 else 1
    groups = [
        (slice(j, j + size), *_joint(phi[:, j : j + size])) for j in range(0, len(slopes), size)
    ]
    means = np.empty((3, len(phi), offsets.shape[1]))
    for unit in range(offsets.shape[1]):
        means[:, :, unit] = _of_unit(offsets[:, unit], slopes[:, :, unit].T, phi, groups)
    return means


def _joint(phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All states of these bits, and their probabilities at each point."""
    probs = np.ones((len(phi), 1))
    for on in phi.T[:, :, None]:
        probs = np.hstack([probs * (1 - on), probs * on])
    return 1.0 * (np.arange(probs.shape[1])[:, None] >> np.arange(phi.shape[1]) & 1), probs


def _of_unit(offset: np.ndarray, slope: np.ndarray, phi: np.ndarray, groups: list) -> np.ndarray:
    reach = np.max(np.abs(offset + slope.sum(1) / 2) + np.abs(slope).sum(1) / 2)
    if not reach < _WIDEST_RANGE:
        return np.full((3, len(phi)), np.nan)
    step = 2 * np.pi / (reach + _MARGIN)
    nodes = np.arange(step / 2, _LAST_NODE, step)
    softplus, sigmoid, product = np.zeros((3, len(phi)))
    for t in np.array_split(nodes, 1 + len(nodes) * len(phi) // _MOST_ENTRIES):
        wave = np.exp(1j * offset[:, None] * t)
        for bits, states, probs in groups:
            if len(slope) == 1:
                phases = np.exp(1j * np.outer(states @ slope[0, bits], t))
                wave = wave * (probs @ phases.view(float)).view(complex)
            else:
                wave = wave * (probs[:, :1] + probs[:, 1:] * np.exp(1j * slope[:, bits] * t))
        kernel, rest = step / np.sinh(np.pi * t), 1 - wave.real
        softplus += rest @ (kernel / t)
        sigmoid += wave.imag @ kernel
        # η sin ηt is the slope in t of 1 - cos ηt: integrate by parts.
        product += rest @ (kernel * np.pi / np.tanh(np.pi * t))
    half = (offset + np.sum(slope * phi, 1)) / 2
    return np.stack([half + np.log(2) + softplus, 0.5 + sigmoid, half + product])
