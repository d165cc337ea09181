"""The mean and covariance of a Gaussian chain's first step, fitted to the likelihood itself.

Few sequences put the best covariance on the edge of its domain, and one puts it at 0. EM gets
there only as 1 / iterations, and meanwhile the mean all but stops. So these two are set by Fisher
scoring on the likelihood, which makes the run an ECME algorithm.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ...expressions import Entry, Param, Scope, open_array, variable_of
from ...graph import Factor, Graph, Node
from ...lowering import Values
from ..data.dataset import Chunk, add_each
from ..m_step.maximiser import Maximiser
from ..optimise.bijectors import Coordinates
from ..problem import Estimate, Problem
from .base import Accelerator, Params, Step

_PLAIN_STEPS = 6
_WIDER = 100  # than a step's noise
_DAMPING = 1e-6  # where the data says nothing of a first step, the parameters stay
_MOST_SEQUENCES = 100  # per entry of the state. With more, EM is as good and costs half


class Opening(NamedTuple):
    """A chain whose first step has parameters of its own: the spread, and perhaps the mean."""

    node: Node
    mean: Param | None
    spread: Param


class InitialState(Accelerator):
    """`names` has the parameters that `refit` sets. It is empty for most networks.

    `others` has the coordinates of the rest.
    """

    def __init__(self, problem: Problem, maximise: Maximiser) -> None:
        self._maximise, self._openings, engine = maximise, [], problem.engine
        if engine.smoother is not None:
            count = problem.dataset.total_weight
            if count <= _MOST_SEQUENCES * engine.smoother.state_size:
                self._openings = list(_openings(engine.graph, maximise.wholly_free, count))
        self.names = {p.name for _, *own in self._openings for p in own if p is not None}

        rest = [name for name in maximise.bijectors if name not in self.names]
        self.others = Coordinates(maximise.bijectors, rest or list(maximise.bijectors))

    def propose(self, step: Step) -> Estimate | None:
        return step.attempt({}, self.refit) if self.names and step.number >= _PLAIN_STEPS else None

    def refit(self, params: Values, current: Estimate) -> Params:
        """Usually better, and the best for sequences of one length. The caller checks F."""
        params = dict(params)
        for opening in self._openings:
            params.update(self._scored(opening, params, current))
        return params

    def _scored(self, opening: Opening, params: Params, current: Estimate) -> Params:
        (node, mean, spread), problem = opening, current.problem
        given = np.asarray(params[spread.name])
        is_matrix = spread.domain == "spd"
        cov = given if is_matrix else np.diag(given.ravel())
        # A narrow start hides what the data says of the first step, so a wide one asks it.
        # It stays near enough to the noise for the fast smoother.
        smoother = problem.engine.smoother
        assert smoother is not None
        width = _WIDER * smoother.step_noise(problem.setting.summary.sample, current.values, node)
        wide = cov + (width if is_matrix else np.diag(np.diag(width)))
        probe = wide if is_matrix else np.diag(wide).reshape(given.shape)
        values = {**problem.setting.constants, **params, spread.name: probe}
        task = partial(
            _scores, partial(smoother.initial_state, values=values, node=node), cov, wide
        )
        sums, _ = problem.dataset.fold(task, add_each, problem.engine.chunk_size)
        score, square, information = (total / problem.dataset.total_weight for total in sums)
        excess = square - information - (mean is not None) * np.outer(score, score)
        root = np.linalg.cholesky(information + _DAMPING * np.linalg.inv(wide))
        back, new = np.linalg.inv(root).T, {}
        if mean is not None:
            step = back @ back.T @ score
            new[mean.name] = params[mean.name] + step.reshape(np.shape(params[mean.name]))
        widths, directions = np.linalg.eigh(root.T @ cov @ root + back.T @ excess @ back)
        factor = back @ directions * np.sqrt(np.maximum(widths, 0))
        best = factor @ factor.T
        best = best if is_matrix else np.diag(best).reshape(given.shape)
        return {**new, spread.name: self._maximise.allowed(spread.name, best)}


def _openings(graph: Graph, free: set[str], count: float) -> Iterator[Opening]:
    for factor in graph.factors:
        if factor.scope == Scope.FIRST and not factor.variables & set(graph.latents):
            mean, spread = (_own(graph, factor, name, free) for name in factor.arguments)
            mean = mean if mean is not None and mean.domain == "real" else None
            if spread is None or spread.domain not in ("spd", "positive"):
                continue
            # Several variances are scored as a whole matrix, which is right if its best is 0.
            if spread.domain == "spd" or not spread.shape or (count == 1 and mean is not None):
                yield Opening(factor.node, mean, spread)


def _own(graph: Graph, factor: Factor, argument: str, free: set[str]) -> Param | None:
    """The free parameter that is this whole argument, and occurs nowhere else."""
    indices, entry = open_array(factor.arguments[argument])
    parameter = variable_of(entry)
    if not isinstance(parameter, Param) or parameter.name not in free:
        return None
    shape = factor.node.shape * factor.family.ranks.get(argument, 1)
    whole = parameter.shape == shape and entry == Entry(parameter, *indices)
    uses = sum(array.has(parameter) for array in factor.arguments.values())
    alone = graph.using(parameter) == [factor] and not graph.priors_on(parameter)
    return parameter if whole and uses == 1 and alone else None


def _scores(
    first_steps: Callable[[Chunk], tuple], cov: np.ndarray, wide: np.ndarray, chunk: Chunk, _: None
) -> tuple[list[np.ndarray], None]:
    """Sums of g, ggᵀ and -∂g/∂mean, for the likelihood's gradient g in the mean, at `cov`."""
    moves, covs = first_steps(chunk)
    precisions = np.linalg.inv(covs)
    site = precisions - np.linalg.inv(wide)
    blur = np.linalg.inv(np.eye(len(cov)) + site @ cov)
    scores = (blur @ precisions @ moves[..., None])[..., 0]
    weights = np.ones(chunk.count) if chunk.weights is None else chunk.weights
    information = np.tensordot(weights if len(site) > 1 else weights.sum()[None], blur @ site, 1)
    return [weights @ scores, scores.T * weights @ scores, information], None
