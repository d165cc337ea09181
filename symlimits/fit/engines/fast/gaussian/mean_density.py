"""The mean under a Gaussian q of some factors' log density, with its gradient and Hessian."""

from functools import lru_cache

import numpy as np

from .....derive.expectations.integral_rule import GaussianIntegralRule
from .....derive.expectations.rules import NoClosedMean, resolved
from .....expressions import NotDifferentiable, variables
from .....graph import Factor
from .....lowering import Values
from ....kernels.natural_gradient import Energy
from ...base import Setting, Unsuited, require_all_seen, require_real_latents
from ...stack import Stack
from ..quadratic import Derivatives, differentiate


class MeanDensity:
    """`pairs` lists the latents that meet in a factor, and so need a covariance."""

    def __init__(self, factors: tuple[Factor, ...], rule: GaussianIntegralRule) -> None:
        parts = []
        for factor in factors:
            own = variables(factor.log_density) & rule.uncertain
            try:
                # By Price's theorem, the Hessian in the mean is twice the gradient in the
                # covariance, so no other derivative is needed.
                parts.append(differentiate(rule.mean_of(factor.log_density), own))
            except (NoClosedMean, NotDifferentiable) as why:
                raise Unsuited(f"the log density of {factor.node.name!r} {_cause(why)}") from None
        self._derivatives = Derivatives(parts)
        self.pairs = self._derivatives.pairs

    def slots(self, stack: Stack, mean: np.ndarray, cov: np.ndarray) -> dict[str, np.ndarray]:
        """What a scope's posterior holds for these means and covariances of the whole stack."""
        return {**stack.split(mean[None]), **stack.blocks(cov[None], self.pairs)}

    def __call__(self, stack: Stack, values: Values, mean: np.ndarray, cov: np.ndarray) -> Energy:
        arrays = self._derivatives(stack, {**values, **self.slots(stack, mean, cov)})
        parts = zip(arrays, (mean.shape[:1], mean.shape, cov.shape), strict=True)
        return Energy(*(_owned(array, shape) for array, shape in parts))


mean_density = lru_cache(maxsize=128)(MeanDensity)


def _owned(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At its full size and without the axis of states, in memory that may be written."""
    if np.shape(array) == (1, *shape) and len(shape) > 2 and array.flags.writeable:
        return array[0]
    return np.broadcast_to(array, (1, *shape))[0].astype(float)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, NoClosedMean) else "has an unspecified function"


def gaussian_rule(setting: Setting) -> GaussianIntegralRule:
    """For a network whose latents are all real."""
    latents = setting.graph.latents
    require_real_latents(setting.graph)
    if not latents:
        raise Unsuited("there is no latent")
    require_all_seen(setting)
    previous = [node.previous for node in latents if node.previous is not None]
    return GaussianIntegralRule(frozenset([*latents, *previous]))


def require_statistics(setting: Setting, rule: GaussianIntegralRule) -> None:
    for statistic, recipe in setting.plan.moments.recipes:
        try:
            resolved(recipe.definition, rule)
        except NoClosedMean as why:
            raise Unsuited(f"the statistic {statistic.name} {why}") from None
