"""The observed information, from differences of the score.

After an exact E-step the gradient of Q is that of the log-likelihood (Fisher's identity). After a
variational one that has settled, it is that of F. With q held, the same differences give the
complete-data information, which sets the unit of each coordinate, and so the scale on which a
direction counts as having no information.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...derive.m_step.kinks import kinks
from ...errors import SymlimitsError
from ..diagnostics import Breakdown
from ..m_step.maximiser import Maximiser
from ..m_step.score import score as score_of
from ..options import MIN_VARIANCE
from ..problem import Estimate

ByParameter = dict[str, np.ndarray]  # each array is shaped like its parameter
Gradient = Callable[[np.ndarray], np.ndarray]  # of a displacement of the coordinates

MOST_ENTRIES = 4000
_STEP = 1e-4  # in units in which the complete-data information is 1
_LEAST, _FAINTEST = 1e-6, 1e-10  # of that information
_BESIDE_FLOOR, _UNFELT = 1e3, 3e-6  # a multiple of the floor, and a loss of F
_RARE = 1e-4  # the expected count of an outcome whose probability is at 0


class Information(NamedTuple):
    """What the curvature of F says. `variances` are for one point, and NaN where none holds."""

    variances: ByParameter
    rank: int
    unidentified: ByParameter
    at_edge: ByParameter
    kinked: list[str]
    decrement: float  # twice the gain in F of a Newton step
    is_maximum: bool  # whether no direction curves upwards


class _Score:
    """The gradient of F in unconstrained coordinates, around an estimate."""

    def __init__(self, estimate: Estimate, maximise: Maximiser) -> None:
        self.estimate, self.coordinates = estimate, maximise.coordinates
        self.centre = self.coordinates.encode(estimate.params)
        # A q from iteration or quadrature has an error, which a difference divides by its step.
        self.accuracy = estimate.error if estimate.is_exact else estimate.problem.engine.tol / 10
        # So does a parameter that lies so far from 0 that its last bit matters.
        self.scales = self.coordinates.scales(estimate.params, maximise.curvatures(estimate.values))
        last_bit = np.max(np.spacing(np.abs(self.centre)) * self.scales)
        self.step = max(_STEP, max(self.accuracy, last_bit) ** (1 / 3))
        self.noise = max(_LEAST, 20 * self.step**2)  # the least curvature that a difference shows

    def params(self, move: np.ndarray) -> ByParameter:
        return {**self.estimate.params, **self.coordinates.decode(self.centre + move)}

    def complete(self, move: np.ndarray) -> np.ndarray:
        """The gradient with q held."""
        return self._gradient(self.params(move), self.estimate)

    def squared_motion(self, directions: np.ndarray) -> ByParameter:
        """How far each entry moves, squared and summed over directions (n, coordinates)."""
        params, stacks = self.estimate.params, self.coordinates.split(directions)
        bijectors = self.coordinates.bijectors.items()
        return {n: np.sum(own.push_forward(params[n], stacks[n]) ** 2, 0) for n, own in bijectors}

    def observed(self, move: np.ndarray) -> np.ndarray:
        """The gradient with q settled anew."""
        params, here = self.params(move), self.estimate
        q = here.problem.settled(params, self.accuracy, here.states, here.shared)
        return self._gradient(params, q)

    def _gradient(self, params: ByParameter, q: Estimate) -> np.ndarray:
        gradients = score_of(q.problem.plan, {**q.values, **params}, q)
        return self.coordinates.pull_back(params, gradients)


def information(estimate: Estimate, held: ByParameter, rows: float) -> Information:
    """Measures the information. `held` has the fixed values, with NaN for the free entries."""
    setting = estimate.problem.setting
    maximise = setting.maximiser(held, MIN_VARIANCE)
    if not maximise.bijectors:
        return Information({}, 0, {}, {}, [], 0.0, True)
    floored = _floored(estimate, maximise)
    estimate = _lifted(estimate, maximise, floored)
    score, learned = _Score(estimate, maximise), tuple(setting.plan.learned)
    if len(score.centre) > MOST_ENTRIES:
        raise SymlimitsError(
            f"A summary takes two E-steps for each of the {len(score.centre):,} learned entries, "
            f"and the limit is {MOST_ENTRIES:,}. Compare such fits by score() on held-out data."
        )
    coordinates, units = score.coordinates, np.diag(1 / score.scales)

    def chosen(masks: Mapping[str, np.ndarray | bool]) -> np.ndarray:
        return coordinates.joined(masks.get(name, False) for name in coordinates.bijectors)

    # The estimate of an entry at an edge or a kink is not Gaussian. It counts, but is held.
    suspects = (p.name for block in kinks(setting.graph, learned) for p in block.params)
    kinked = [name for name in suspects if not _is_smooth(score, units[chosen({name: True})])]
    implied = chosen(dict(_implied(estimate, maximise)))
    aside = chosen(floored | dict(_rare(estimate, maximise, rows)))
    moving = ~implied & ~aside & ~chosen(dict.fromkeys(kinked, True))
    basis = np.reshape([_in_information(score, unit) for unit in units[moving]], (-1, len(units)))
    matrix = _differences(score.observed, basis, score.step)
    gradient = score.observed(np.zeros(len(units)))
    positive = chosen({p.name: p.domain == "positive" for p in learned})
    kept = ~(positive[moving] & _fading(matrix, basis, gradient))
    moving[moving.copy()], basis, matrix = kept, basis[kept], matrix[kept][:, kept]

    signs, whitened, flat = _split(score, matrix, basis, gradient)
    is_maximum = bool(np.all(signs > 0))
    reach, drift, variances = map(score.squared_motion, (basis, flat, whitened))
    unidentified = {name: drift[name] > score.noise * reach[name] for name in reach}
    at_edge = coordinates.split(~moving & ~implied)
    for name, domain in ((p.name, p.domain) for p in learned):
        if domain == "spd":  # one coordinate stands for two entries
            at_edge[name] |= at_edge[name].mT
        elif domain == "simplex":  # a probability is 1 where the others are 0
            alone = maximise.bijectors[name].free & (reach[name] == 0)
            at_edge[name] |= alone & at_edge[name].any(-1, keepdims=True)
        unknown = at_edge[name] | (unidentified[name] if is_maximum else reach[name] > 0)
        variances[name] = np.where(unknown, np.nan, variances[name])
    at_edge = {name: mask for name, mask in at_edge.items() if name not in kinked}
    rank, decrement = int(np.sum(~implied)) - len(flat), float(np.sum((whitened @ gradient) ** 2))
    return Information(variances, rank, unidentified, at_edge, kinked, decrement, is_maximum)


def _implied(estimate: Estimate, maximise: Maximiser) -> Iterator[tuple[str, np.ndarray]]:
    """The largest free probability of each simplex, which is what the others leave."""
    for name in (p.name for p in maximise.plan.learned if p.domain == "simplex"):
        value = np.where(maximise.bijectors[name].free, estimate.params[name], -1)
        yield name, np.arange(value.shape[-1]) == value.argmax(-1, keepdims=True)


def _rare(estimate: Estimate, maximise: Maximiser, rows: float) -> Iterator[tuple]:
    """Marks the probabilities that are at 0 or 1."""
    rare = _RARE / max(rows, 1e3)
    for parameter in (p for p in maximise.plan.learned if p.domain in ("unit", "simplex")):
        value = estimate.params[parameter.name]
        yield parameter.name, (value < rare) | ((1 - value < rare) & (parameter.domain == "unit"))


def _floored(estimate: Estimate, maximise: Maximiser) -> ByParameter:
    """Marks variances within a few digits of their floor, and matrices as good as singular."""
    floors, masks = maximise.floors, {}
    for name in maximise.bijectors:
        value = estimate.params[name]
        near = floors.raised(name, value, _BESIDE_FLOOR) != floors.raised(name, value, 1)
        if floors.is_matrix(name):
            near = near.any((-2, -1), keepdims=True) | _may_be_singular(estimate, maximise, name)
        masks[name] = near
    return masks


def _if_unfelt(start: Estimate, name: str, value: np.ndarray) -> Estimate | None:
    """The E-step at another value of one parameter, or None if that lowers F."""
    params, problem = {**start.params, name: value}, start.problem
    trial = problem.settled(params, problem.engine.tol, start.states, start.shared)
    return trial if start.free_energy - trial.free_energy < _UNFELT + trial.rounding else None


def _may_be_singular(estimate: Estimate, maximise: Maximiser, name: str) -> bool:
    """Whether F does not feel it if one pivot of the matrix shrinks by two digits."""
    own = maximise.bijectors[name]
    for pivot in np.eye(own.held.shape[-1]) if own.free.all() else ():
        narrower = own.decode(own.encode(estimate.params[name]) - np.log(10) * np.diag(pivot))
        if _if_unfelt(estimate, name, maximise.allowed(name, narrower)):
            return True
    return False


def _lifted(estimate: Estimate, maximise: Maximiser, floored: ByParameter) -> Estimate:
    """Raises those variances as far as F allows. At a floor, the score is mostly rounding."""
    for name in (name for name, mask in floored.items() if mask.any()):
        start = estimate
        for margin in 10.0 ** np.arange(1, 11):
            value = start.params[name]
            raised = np.where(floored[name], maximise.floors.raised(name, value, margin), value)
            if not (trial := _if_unfelt(start, name, maximise.allowed(name, raised))):
                break
            estimate = trial
    return estimate


def _difference(gradient: Gradient, direction: np.ndarray, step: float) -> np.ndarray:
    """Minus the derivative of the gradient in a direction. It is NaN outside the domain."""
    try:
        return (gradient(-step * direction) - gradient(step * direction)) / (2 * step)
    except (Breakdown, np.linalg.LinAlgError):
        return np.full(direction.shape, np.nan)


def _curvature(gradient: Gradient, direction: np.ndarray, step: float) -> float:
    return float(direction @ np.where(direction, _difference(gradient, direction, step), 0))


def _differences(gradient: Gradient, basis: np.ndarray, step: float) -> np.ndarray:
    """The information in the directions that are the rows of `basis`."""
    changes = np.reshape([_difference(gradient, row, step) for row in basis], basis.shape)
    matrix = np.where(basis.any(0), changes, 0) @ basis.T
    if not np.isfinite(matrix).all():
        raise SymlimitsError(
            "The likelihood is not finite all around these estimates, so they have no standard "
            "errors. Hold the parameter that is at an edge with fixed=, and fit again."
        )
    return (matrix + matrix.T) / 2


def _agree(gradient: Gradient, direction: np.ndarray, step: float, least: float) -> bool:
    """Whether a curvature is the same at two step lengths. That of a kink or of noise is not."""
    near, far = (_curvature(gradient, direction, length) for length in (step, 2 * step))
    return near > least and abs(far - near) < 0.01 * near


def _is_smooth(score: _Score, directions: np.ndarray) -> bool:
    """Whether Q has a steady curvature along each direction, and so no kink."""
    return all(_agree(score.complete, direction, _STEP, _LEAST) for direction in directions)


def _in_information(score: _Score, unit: np.ndarray) -> np.ndarray:
    """The multiple of a direction that has complete-data information 1, if it has any."""
    direction = unit
    for _ in range(6):
        size = np.sqrt(abs(_curvature(score.complete, direction, _STEP)))
        if 0.1 < size < 10:
            return direction / size
        direction = direction / np.clip(np.nan_to_num(size, nan=np.inf), 1e-3, 1e3)
    return unit


def _fading(matrix: np.ndarray, basis: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Logarithms x along which F is a constant less e^±x: the parameter's best is 0 or infinite."""
    lengths = basis.sum(1)
    slope, curvature = np.abs(basis @ gradient) * lengths, np.diag(matrix)
    return (slope > 1e-12) & (curvature < 1e-4) & (np.abs(curvature - slope) < 0.1 * slope)


def _split(
    score: _Score, matrix: np.ndarray, basis: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signs of the curvatures, directions in which they are ±1, and those that have none."""
    curvatures, vectors = np.linalg.eigh(matrix)
    directions = vectors.T @ basis
    # Along a curved ridge, what is left of the gradient passes for curvature.
    unsettled = min(30 * np.abs(basis @ gradient).max(initial=0), 1e-3)
    clear = np.abs(curvatures) > max(score.noise, unsettled)
    # Inputs that are nearly dependent leave a faint curvature. A longer step shows if it is real.
    stretched = directions / np.sqrt(np.maximum(np.abs(curvatures), _FAINTEST))[:, None]
    faint = np.zeros_like(clear)
    faint[~clear] = [_agree(score.observed, row, score.step, _LEAST) for row in stretched[~clear]]
    flat = directions[~clear & ~faint]
    if not faint.any():
        return np.sign(curvatures[clear]), stretched[clear], flat
    basis = np.vstack([directions[clear], stretched[faint]])
    for _ in range(2):  # the first pass may leave directions too short to measure well
        curvatures, vectors = np.linalg.eigh(_differences(score.observed, basis, score.step))
        basis = vectors.T @ basis / np.sqrt(np.abs(curvatures))[:, None]
        if np.abs(curvatures).min() > 1e-3:
            break
    return np.sign(curvatures), basis, flat
