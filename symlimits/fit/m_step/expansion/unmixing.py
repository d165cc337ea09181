"""Parameter expansion for a latent whose entries are independent, but not Gaussian.

Such a prior is not closed under linear maps, so no formula gives the best one. One step of
independent component analysis on q gives a better one, and any gain makes an EM step.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from ....derive.expectations.integral_rule import GaussianIntegralRule
from ....derive.expectations.rules import covariance, mean_slot
from ....expressions import Entry, RandomSlot, Scope, Tensor, Total, gradient, replace_entries
from ....graph import Factor
from ....lowering import Compiled, Values
from ...data.dataset import add_each
from ...expectations.posterior import ScopePosteriors
from ..objective import HeldPosterior

_LEAST_BEND, _LONGEST_STEP, _BACKTRACKS = 0.05, 0.5, 4


def unmixing(prior: Factor, values: Values, held: HeldPosterior) -> np.ndarray | None:
    """A matrix B that raises G(B) = ⟨log p(Bz)⟩ + log|det B| above G(I), if one is found."""
    count = held.counts[Scope.POINT]
    if not (sums := held.fold(partial(_slopes, prior, values), add_each)):
        return None
    value, slope, bend = (part / count for part in sums)
    identity = np.eye(len(slope))
    slope = slope + identity
    step = _newton(slope, bend)
    step *= min(1, _LONGEST_STEP / (np.linalg.norm(np.nan_to_num(step), 2) + 1e-300))
    for _ in range(_BACKTRACKS):
        matrix, promised = identity + step, np.vdot(slope, step)
        new = held.fold(partial(_value, prior, values, matrix), np.add)
        gain = new / count + np.linalg.slogdet(matrix)[1] - value
        if gain >= -1e-14 * (1 + abs(value)):
            return matrix
        step = step * np.clip(np.nan_to_num(promised / (2 * (promised - gain))), 0.1, 0.5)
    return None


def _newton(slope: np.ndarray, bend: np.ndarray) -> np.ndarray:
    """With independent entries, the Hessian couples each B_hk with B_kh alone."""
    least = (bend + bend.T) / 2 - np.hypot((bend - bend.T) / 2, 1)
    lifted = bend + np.maximum(_LEAST_BEND - least, 0)
    step = (lifted.T * slope - slope.T) / (lifted * lifted.T - 1)
    np.fill_diagonal(step, slope.diagonal() / np.maximum(bend.diagonal() + 1, 0.5))
    return step


@lru_cache(maxsize=64)
def _mean_log_prior(prior: Factor) -> tuple[str, Compiled]:
    """From each entry's mean and variance: the mean of log p, and two derivatives by each mean."""
    node = prior.node
    variance = RandomSlot(f"variance {node.key}", node.axes)
    mean = GaussianIntegralRule(frozenset([node])).mean_of(prior.log_density)
    mean = replace_entries(mean, covariance(node, node), lambda h, _: Entry(variance, h))
    indices, bend = gradient(gradient(mean, node), node).open()
    diagonal = Tensor(Total(bend, indices[1]), indices[0])
    return variance.key, Compiled([mean, gradient(mean, node), diagonal])


def _prior_at(prior: Factor, values: Values, mean: np.ndarray, var: np.ndarray) -> list[Any]:
    key, compiled = _mean_log_prior(prior)
    value, *slopes = compiled({**values, prior.node.key: mean, key: var})
    return [np.broadcast_to(value, len(mean)).sum(), *(s + 0 * mean for s in slopes)]


def _moments(prior: Factor, q_by_scope: ScopePosteriors) -> tuple[np.ndarray, np.ndarray]:
    mean, arrays = mean_slot(prior.node), q_by_scope[Scope.POINT].values
    return arrays[mean.key][0], arrays[covariance(mean, mean).key][0]


def _slopes(prior: Factor, values: Values, q_by_scope: ScopePosteriors) -> list[Any]:
    """Sums over points of log p, of its gradient in B, and roughly of its curvature."""
    if mean_slot(prior.node).key not in q_by_scope[Scope.POINT].values:
        return []  # any other q could not follow the latent
    mean, cov = _moments(prior, q_by_scope)
    var = cov.diagonal(axis1=1, axis2=2)
    value, slope, bend = _prior_at(prior, values, mean, var)
    curvature = -bend.T @ (mean**2 + var)
    np.fill_diagonal(curvature, -np.sum(bend * mean**2, 0))
    return [value, slope.T @ mean + (bend.T[:, None] @ cov.transpose(1, 0, 2))[:, 0], curvature]


def _value(prior: Factor, values: Values, matrix: np.ndarray, q_by_scope: ScopePosteriors) -> float:
    mean, cov = _moments(prior, q_by_scope)
    return _prior_at(prior, values, mean @ matrix.T, np.vecdot(matrix @ cov, matrix))[0]
