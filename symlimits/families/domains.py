"""Domains and supports as sets of numbers: what is in them, and random points of them."""

import numpy as np
import sympy as sp

_SLACK = 1e-6  # single precision is enough to sum to 1, or to be symmetric

DESCRIPTIONS = {
    "real": "finite",
    "circle": "finite",
    "positive": "positive",
    "nonnegative": "0 or more",
    "unit": "between 0 and 1",
    "binary": "0 or 1",
    "count": "a whole number, 0 or more",
    "categorical": "a whole number, 0 or more",
    "simplex": "0 or more, with sum 1 along the last axis",
    "spd": "symmetric and positive definite",
}


def inside(values: np.ndarray, domain: str) -> np.ndarray:
    """Which entries are in the domain. A simplex or a matrix is in or out as a whole."""
    finite = np.isfinite(values)
    match domain:
        case "positive":
            return finite & (values > 0)
        case "nonnegative":
            return finite & (values >= 0)
        case "unit":
            return (values >= 0) & (values <= 1)
        case "binary":
            return (values == 0) | (values == 1)
        case "count" | "categorical":
            return finite & (values >= 0) & (values == np.floor(values))
        case "simplex":
            return (values >= 0).all(-1) & (np.abs(values.sum(-1) - 1) <= _SLACK)
        case "spd":
            return _is_spd(np.where(finite, values, 0.0)) & finite.all((-2, -1))
    return finite


def _is_spd(matrices: np.ndarray) -> np.ndarray:
    diagonal = np.diagonal(matrices, axis1=-2, axis2=-1)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[..., None]
    unit = matrices / scale / scale.mT
    symmetric = (np.abs(unit - unit.mT) <= _SLACK).all((-2, -1))
    return symmetric & (np.linalg.eigvalsh(unit)[..., 0] > 0)


def random_point(
    rng: np.random.Generator, domain: str, shape: tuple[int, ...], spread: float = 1.0
) -> np.ndarray:
    """A point of the domain. Real and positive entries range over about `spread`."""
    return into_domain(rng.standard_normal(shape), domain, spread)


def into_domain(normal: np.ndarray, domain: str, spread: float = 1.0) -> np.ndarray:
    """Map standard normal numbers into the domain."""
    reach = 0.5 + np.log(spread)
    match domain:
        case "positive" | "nonnegative":
            return np.exp(reach * normal)
        case "unit":
            return 1 / (1 + np.exp(-(0.5 + reach) * normal))
        case "circle":
            return np.pi * np.tanh(normal)
        case "binary":
            return 1.0 * (normal > 0)
        case "count":
            return np.floor(3 * spread * np.abs(normal))
        case "categorical":
            return 1.0 * (normal == normal.max(-1, keepdims=True))
        case "simplex":
            weights = np.exp((0.5 + reach) * normal)
            return weights / weights.sum(-1, keepdims=True)
        case "spd":
            size, scale = normal.shape[-1], np.exp(reach * normal[..., :1, -1:])
            return scale * (normal @ normal.mT / size + np.eye(size) / 2)
    return spread * normal


def natural_ends(domain: str) -> tuple[sp.Expr, sp.Expr]:
    """The least and the greatest value of one entry."""
    from_zero = dict.fromkeys(("positive", "nonnegative", "count"), (0, sp.oo))
    low, high = {**from_zero, "unit": (0, 1), "circle": (-sp.pi, sp.pi)}.get(
        domain, (-sp.oo, sp.oo)
    )
    return sp.S(low), sp.S(high)
