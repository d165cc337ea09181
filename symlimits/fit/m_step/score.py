"""The gradient of F in the parameters.

After an exact E-step the gradient of Q is that of the log-likelihood (Fisher's identity). After a
variational one that has settled, it is that of F.
"""

from typing import Any

import numpy as np

from ...expressions import Param
from ...lowering import Values, evaluate, in_statistics
from .objective import HeldPosterior, objective
from .plan import Plan

_NARROW = 1e-3  # the least eigenvalue of a matrix of correlations


def score(plan: Plan, values: Values, posterior: HeldPosterior) -> dict[str, Any]:
    """By parameter. `values` has the sizes, the parameters and the statistics of q."""
    graph, learned = plan.graph, tuple(plan.learned)
    energy = objective(graph, learned, posterior.surrogate(graph.using(*learned)))
    gradients = energy(values, posterior)[1]
    for p in learned:
        if p.domain == "spd" and plan.updates[p.name].closed_form and _is_narrow(values[p.key]):
            wide = 2 * values[p.key] * np.eye(values[p.key].shape[-1])
            at_wide = energy({**values, p.key: wide}, posterior)[1][p.name]
            gradients[p.name] = _from_update(plan, p, values, wide, at_wide, gradients[p.name])
    return gradients


def _is_narrow(matrix: np.ndarray) -> bool:
    root = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))[..., None]
    return bool(np.linalg.eigvalsh(matrix / root / root.mT).min() < _NARROW)


def _from_update(
    plan: Plan, parameter: Param, values: Values, wide: Any, at_wide: Any, plain: Any
) -> np.ndarray:
    """The gradient in a covariance S is c S⁻¹ (S_new - S) S⁻¹, for its update S_new.

    Multiplied out, that loses digits as the square of the condition number. The gradient `at_wide`,
    a diagonal matrix, gives c, and shows whether the form holds. If not, the `plain` one stays.
    """
    new = evaluate(in_statistics(plan.updates[parameter.name].expr), values)

    def form(matrix: np.ndarray) -> np.ndarray:
        whiten = np.linalg.inv(np.linalg.cholesky(matrix))
        return whiten.mT @ (whiten @ (new - matrix) @ whiten.mT) @ whiten

    root = np.sqrt(wide)
    found, expected = root @ at_wide @ root, root @ form(wide) @ root
    overlap, size = (np.sum(own * expected, (-2, -1), keepdims=True) for own in (found, expected))
    c = overlap / size
    holds = np.all(np.abs(found - c * expected) <= 1e-7 * np.abs(c), (-2, -1), keepdims=True)
    return np.where(holds, c * form(values[parameter.key]), plain)
