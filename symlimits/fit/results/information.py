"""The observed information, from differences of the score.

After an exact E-step the gradient of Q is that of the log-likelihood (Fisher's identity). After a
variational one that has settled, it is that of F. With q held, the same differences give the
complete-data information, which sets the unit of each coordinate, and so the scale on which a
direction counts as having no information.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ...derive.m_step.kinks import kinks
from ...errors import SymlimitsError
from ..diagnostics import Breakdown
from ..m_step.floors import Floors
from ..m_step.maximiser import Maximiser
from ..m_step.score import score as score_of
from ..optimise.bijectors import Coordinates
from ..options import MIN_VARIANCE
from ..problem import Estimate

Masks = dict[str, np.ndarray]  # by parameter, and shaped like it
Gradient = Callable[[np.ndarray], np.ndarray]  # of a displacement of the coordinates

MOST_ENTRIES = 4000
_STEP = 1e-4  # in units in which the complete-data information is 1
_LEAST, _FAINTEST = 1e-6, 1e-10  # of that information
_BESIDE_FLOOR, _UNFELT = 1e3, 3e-6  # a multiple of the floor, and a loss of F
_RARE = 1e-4  # the expected count of an outcome whose probability is at 0


class Information(NamedTuple):
    """`variances` are for one data point, and NaN where they mean nothing."""

    variances: dict[str, np.ndarray]
    rank: int
    unidentified: Masks
    at_edge: Masks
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

    def params(self, move: np.ndarray) -> dict[str, Any]:
        return {**self.estimate.params, **self.coordinates.decode(self.centre + move)}

    def complete(self, move: np.ndarray) -> np.ndarray:
        """With q held."""
        return self._gradient(self.params(move), self.estimate)

    def observed(self, move: np.ndarray) -> np.ndarray:
        params, here = self.params(move), self.estimate
        q = here.problem.settled(params, self.accuracy, here.states, here.shared)
        return self._gradient(params, q)

    def _gradient(self, params: dict[str, Any], q: Estimate) -> np.ndarray:
        return self.coordinates.pull_back(
            params, score_of(q.problem.plan, {**q.values, **params}, q)
        )


def information(estimate: Estimate, held: Mapping[str, Any], rows: float) -> Information:
    """`held` has the fixed values, with NaN for free entries. The data has `rows` rows."""
    setting = estimate.problem.setting
    floors = Floors(setting.graph, setting.summary, setting.constants, MIN_VARIANCE)
    maximise = Maximiser(setting.plan, setting.constants, held, floors)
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
    entries, units = _Entries(maximise, estimate.params), np.diag(1 / score.scales)

    # The estimate of an entry at an edge or a kink is not Gaussian. It counts, but is held.
    suspects = (p.name for block in kinks(setting.graph, learned) for p in block.params)
    kinked = [n for n in suspects if not _is_smooth(score, units[entries.coordinates({n: True})])]
    implied = entries.coordinates(dict(_implied(estimate, maximise)))
    aside = floored | dict(_rare(estimate, maximise, rows)) | dict.fromkeys(kinked, True)
    moving = ~implied & ~entries.coordinates(aside)
    basis = np.reshape([_in_information(score, unit) for unit in units[moving]], (-1, len(units)))
    matrix = _differences(score.observed, basis, score.step)
    gradient = score.observed(np.zeros(len(units)))
    positive = entries.coordinates({p.name: p.domain == "positive" for p in learned})
    kept = ~(positive[moving] & _fading(matrix, basis, gradient))
    moving[moving.copy()], basis, matrix = kept, basis[kept], matrix[kept][:, kept]

    signs, whitened, flat = _split(score, matrix, basis, gradient)
    reach = entries.squared_motion(basis)
    unidentified = entries.squared_motion(flat) > _noise(score) * reach
    at_edge = entries.masks(~moving & ~implied)
    for name, _ in _implied(estimate, maximise):  # a probability is 1 where the others are 0
        alone = maximise.bijectors[name].free & (entries.split(reach)[name] == 0)
        at_edge[name] |= alone & at_edge[name].any(-1, keepdims=True)
    is_maximum = bool(np.all(signs > 0))
    variances = np.where(unidentified, np.nan, entries.squared_motion(whitened))
    variances = variances if is_maximum else np.where(reach > 0, np.nan, 0.0)
    return Information(
        {n: np.where(at_edge[n], np.nan, own) for n, own in entries.split(variances).items()},
        int(np.sum(~implied)) - len(flat),
        entries.split(unidentified),
        {name: mask for name, mask in at_edge.items() if name not in kinked},
        kinked,
        float(np.sum((whitened @ gradient) ** 2)),
        is_maximum,
    )


def _implied(estimate: Estimate, maximise: Maximiser) -> Iterator[tuple[str, np.ndarray]]:
    """The largest free probability of each simplex, which is what the others leave."""
    for name in (p.name for p in maximise.plan.learned if p.domain == "simplex"):
        value = np.where(maximise.bijectors[name].free, estimate.params[name], -1)
        yield name, np.arange(value.shape[-1]) == value.argmax(-1, keepdims=True)


def _rare(estimate: Estimate, maximise: Maximiser, rows: float) -> Iterator[tuple[str, Any]]:
    """Probabilities at 0 or 1."""
    rare = _RARE / max(rows, 1e3)
    for parameter in (p for p in maximise.plan.learned if p.domain in ("unit", "simplex")):
        value = estimate.params[parameter.name]
        yield parameter.name, (value < rare) | ((1 - value < rare) & (parameter.domain == "unit"))


def _floored(estimate: Estimate, maximise: Maximiser) -> Masks:
    """Variances at their floor or within a few digits of it, and matrices as good as singular."""
    floors, masks = maximise.floors, {}
    for name in maximise.bijectors:
        value = estimate.params[name]
        near = floors.raised(name, value, _BESIDE_FLOOR) != floors.raised(name, value, 1)
        if floors.is_matrix(name):
            near = near.any((-2, -1), keepdims=True) | _may_be_singular(estimate, maximise, name)
        masks[name] = near
    return masks


def _may_be_singular(estimate: Estimate, maximise: Maximiser, name: str) -> bool:
    """Whether F does not feel it if one pivot of the matrix shrinks by two digits."""
    own, problem = maximise.bijectors[name], estimate.problem
    for pivot in np.eye(own.held.shape[-1]) if own.free.all() else ():
        narrower = own.decode(own.encode(estimate.params[name]) - np.log(10) * np.diag(pivot))
        params = {**estimate.params, name: maximise.allowed(name, narrower)}
        trial = problem.settled(params, problem.engine.tol, estimate.states, estimate.shared)
        if estimate.free_energy - trial.free_energy < _UNFELT:
            return True
    return False


def _lifted(estimate: Estimate, maximise: Maximiser, floored: Masks) -> Estimate:
    """With those variances as large as F allows. At a floor, the score is mostly rounding error."""
    for name in (name for name, mask in floored.items() if mask.any()):
        start = estimate
        for margin in 10.0 ** np.arange(1, 11):
            value = start.params[name]
            raised = np.where(floored[name], maximise.floors.raised(name, value, margin), value)
            params = {**start.params, name: maximise.allowed(name, raised)}
            trial = start.problem.settled(
                params, start.problem.engine.tol, start.states, start.shared
            )
            if start.free_energy - trial.free_energy > _UNFELT:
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


def _noise(score: _Score) -> float:
    return max(_LEAST, 20 * score.step**2)


def _split(
    score: _Score, matrix: np.ndarray, basis: np.ndarray, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The signs of the curvatures, directions in which they are ±1, and those that have none."""
    curvatures, vectors = np.linalg.eigh(matrix)
    directions = vectors.T @ basis
    # Along a curved ridge, what is left of the gradient passes for curvature.
    unsettled = min(30 * np.abs(basis @ gradient).max(initial=0), 1e-3)
    clear = np.abs(curvatures) > max(_noise(score), unsettled)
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


class _Entries:
    """From coordinates back to the entries of the parameters, which lie end to end."""

    def __init__(self, maximise: Maximiser, params: Mapping[str, Any]) -> None:
        self._bijectors = maximise.bijectors
        # For a gradient of 1 in one entry, pull_back gives the derivatives of that entry.
        blocks = []
        for name, own in self._bijectors.items():
            ones = np.eye(own.free.size).reshape(-1, *own.free.shape)
            if maximise.plan.graph.params[name].domain == "spd":
                ones = (ones + ones.mT) / 2
            pull_back = Coordinates(self._bijectors, [name]).pull_back
            blocks.append([pull_back(params, {name: one * own.free}) for one in ones])
        self._jacobian = block_diag(*blocks)

    def squared_motion(self, directions: np.ndarray) -> np.ndarray:
        """How far each entry moves, squared and summed over the directions."""
        return np.sum((self._jacobian @ directions.T) ** 2, axis=1)

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        shapes = {name: own.free.shape for name, own in self._bijectors.items()}
        parts = np.split(vector, np.cumsum([np.prod(s, dtype=int) for s in shapes.values()])[:-1])
        return {
            n: part.reshape(shape) for (n, shape), part in zip(shapes.items(), parts, strict=True)
        }

    def coordinates(self, masks: Mapping[str, Any]) -> np.ndarray:
        """Which coordinates stand for the chosen entries."""
        each = ((masks.get(name, False), own.moving) for name, own in self._bijectors.items())
        return np.concatenate([np.broadcast_to(mask, own.shape)[own] for mask, own in each])

    def masks(self, chosen: np.ndarray) -> Masks:
        """The entries that these coordinates stand for. A symmetric matrix has two for one."""
        masks, start = {}, 0
        for name, own in self._bijectors.items():
            mask = np.zeros(own.free.shape, dtype=bool)
            mask[own.moving] = chosen[start : (start := start + int(own.moving.sum()))]
            masks[name] = mask if np.array_equal(own.moving, own.free) else mask | mask.mT
        return masks
