"""Runs the update of a Gaussian block: one linear solve, or a natural-gradient ascent."""

from collections.abc import Container, Iterator
from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ....derive.expectations.rules import in_canonical_order, mean_slot
from ....derive.posterior.free_form import DRAWS, draws_of
from ....derive.posterior.gaussian import GaussianBlock
from ....derive.program import AscendGaussian, EMProgram, SolveGaussian, SumOver
from ....expressions import Scope, Variable
from ....lowering import Values
from ...kernels.linalg import inverse_cholesky
from ...kernels.natural_gradient import Energy, Gaussians, ascend
from ..stack import Stack
from .frame import ENTROPY, Arrays, CompiledSum, Frame, with_axes
from .gaussian_layouts import LOG_2PI_E, Chains, Points

_TRIALS, _JITTER = 4, 0.3
SHIFT = "draws in use"  # in a frame's values: 0, or 1 for a second set that shows their error


@lru_cache(maxsize=32)
def standard_draws(count: int, size: int, seed: int) -> np.ndarray:
    """Quasi-random, in opposite pairs and whitened: exact for cubic polynomials."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(size, seed=seed).random(count // 2))
    both = np.vstack([half, -half])
    return both @ inverse_cholesky(both.T @ both / count).T


class GaussianRunner:
    """Its q has, for each row, a mean (H), a covariance and a precision (H, H), and a step size.

    For a chain it also has the blocks of both matrices that join each step to the one before.
    `columns` are its own among the `total` columns of the standard draws of all blocks.
    """

    def __init__(self, program: EMProgram, block: GaussianBlock, sizes: Values, first: int) -> None:
        self.block, self.level, update = block, block.level, program.update(block)
        self.stack = Stack([mean_slot(node) for node in block.nodes], sizes)
        self.pair = Stack([mean_slot(variable) for variable in block.stacked], sizes)
        self.columns, self.total = slice(first, first + self.pair.size), 0
        self.with_draws = program.uses_draws or bool(block.transformed)
        self._is_solved = isinstance(kernel := update.kernel, SolveGaussian)

        def code(statement: SumOver) -> CompiledSum:
            """The value is under (), and each derivative under the slots that it is taken in."""
            means = {slot: program.mean(array) for slot, array in statement.arrays.items()}
            if isinstance(kernel, AscendGaussian):
                (energy,) = means.values()
                arrays = {(): energy, **kernel.slopes(energy)}
            else:
                assert isinstance(kernel, SolveGaussian)
                parts = ((key, slot) for key, slot in kernel.parts.items() if slot in means)
                arrays = {tuple(map(mean_slot, key)): means[slot] for key, slot in parts}
            return CompiledSum(statement, arrays, self.level is Scope.SHARED is not statement.scope)

        self._sums = list(map(code, update.sums))
        # If so, some rows can be evaluated without the others.
        at_own_level = all(statement.scope is self.level for statement in update.sums)
        self.is_by_row = at_own_level and len(program.blocks) == 1 and not self.with_draws

    def like(self, program: EMProgram, sizes: Values) -> "GaussianRunner":
        other = GaussianRunner(program, self.block, sizes, self.columns.start)
        other.total = self.total
        return other

    def placeholder(self, frame: Frame) -> Arrays:
        rows, size = frame.count(self.level), self.stack.size
        identity = np.tile(np.eye(size), (1, rows, 1, 1))
        q = {"mean": np.zeros((1, rows, size)), "cov": identity, "precision": identity}
        for node in self.block.nodes:
            if node.key in frame.values and node not in self.block.transformed:  # it has a start
                q["mean"][..., self.stack.places[mean_slot(node)]] = frame.values[node.key].ravel()
        q.update({"step": np.ones((1, rows)), ENTROPY: np.full((1, rows), size * LOG_2PI_E / 2)})
        return {**q, "cross": 0 * identity, "coupling": 0 * identity} if self.block.is_chain else q

    def jittered(self, q: Arrays) -> Arrays:
        noise = np.random.default_rng(self.columns.start).standard_normal(self.stack.size)
        spread = np.sqrt(np.diagonal(q["cov"], axis1=-2, axis2=-1))
        return {**q, "mean": q["mean"] + _JITTER * noise * np.minimum(spread, 1)}

    def slots(self, frame: Frame, q: Arrays, scope: Scope, extras: Container[str]) -> Arrays:
        marginal = _SeenGaussian(self, frame, q, scope)
        pairs = list(combinations_with_replacement(in_canonical_order(*marginal.stack.places), 2))
        arrays = {
            **marginal.stack.split(marginal.mean),
            **marginal.stack.blocks(marginal.cov, pairs),
        }
        if self.with_draws or any(draws_of(v).key in extras for v in self.block.stacked):
            arrays.update({draws_of(v).key: values for v, (values, _) in marginal.drawn().items()})
        return arrays

    def target(self, frame: Frame, evidence: float = 1.0) -> "_OfRows | _OfChains":
        """The mean log joint as a function of this block's q."""
        return (_OfChains if self.block.is_chain else _OfRows)(self, frame, evidence)

    def update(self, frame: Frame, evidence: float) -> None:
        target = self.target(frame, evidence)
        q = target.packed(frame.q[self])
        if self._is_solved:
            _, linear, precision = target.energy(q.mean, q.cov, slice(None))
            mean, cov, log_det = target.solve(precision, linear)
            q = Gaussians(mean, cov, precision, log_det, q.step)
        else:
            q = ascend(target, q, np.inf, _TRIALS)[0]
        new = target.unpacked(q)
        frame.set(self, {**new, ENTROPY: self.entropy(frame, new)})

    def entropy(self, frame: Frame, q: Arrays) -> np.ndarray:
        """Of each row given the one before it, in the nodes' own values."""
        marginal = _SeenGaussian(self, frame, q, self.level)
        log_dets = np.linalg.slogdet(marginal.cov)[1]
        if self.block.is_chain and frame.count(Scope.NEXT):
            joint, size = _SeenGaussian(self, frame, q, Scope.NEXT).cov, self.stack.size
            log_dets[:, frame.rows(Scope.NEXT)] = (
                np.linalg.slogdet(joint)[1] - np.linalg.slogdet(joint[..., size:, size:])[1]
            )
        return (log_dets + self.stack.size * LOG_2PI_E) / 2 + marginal.log_jacobian()

    def energies(self, frame: Frame, q: Arrays, evidence: float) -> Iterator[tuple[Scope, Energy]]:
        """For each scope, its terms' mean and gradients in the moments of what it sees."""
        frame.set(self, q)
        if self.block.transformed:
            marginal = _SeenGaussian(self, frame, q, self.level)
            yield self.level, marginal.energy({(): marginal.log_jacobian()}, jacobian=True)
        for terms in self._sums:
            # A chain's moves see two steps. All other terms are summed for the block's rows.
            level = terms.scope if self.block.is_chain else self.level
            if arrays := frame.sums(terms, level, {}, evidence):
                yield level, _SeenGaussian(self, frame, q, level).energy(arrays)


class _SeenGaussian:
    """The Gaussian that each occurrence of a scope sees: one step, or a step and the one before."""

    def __init__(self, runner: GaussianRunner, frame: Frame, q: Arrays, scope: Scope) -> None:
        self.runner, self.frame, self.scope, self.stack = runner, frame, scope, runner.stack
        self.mean, self.cov = (frame.gather(q[key], runner.level, scope) for key in ("mean", "cov"))
        self.variables: tuple[Variable, ...] = runner.block.nodes
        if runner.block.is_chain and scope is Scope.NEXT:
            self.stack, self.variables = runner.pair, runner.block.stacked
            head = runner.pair.size - runner.stack.size
            mean, cov = (frame.gather(q[key], runner.level, scope, 1) for key in ("mean", "cov"))
            cross = frame.gather(q["cross"], runner.level, scope)[..., :head]
            self.mean = np.concatenate([self.mean, mean[..., :head]], -1)
            self.cov = np.block([[self.cov, cross], [cross.mT, cov[..., :head, :head]]])

    def _coordinates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[Variable, np.ndarray]]:
        """The standard draws, the covariance's root and its inverse, and each variable's draws."""
        values, runner = self.frame.values, self.runner
        noise = standard_draws(values[DRAWS.key], runner.total, values.get(SHIFT, 0))
        noise = noise[:, runner.columns][:, : self.stack.size]
        inverse = inverse_cholesky(self.cov, strict=False)
        root = self.cov @ inverse.mT
        parts = self.stack.split(self.mean[:, :, None] + noise @ root.mT)
        return noise, root, inverse, {v: parts[mean_slot(v).key] for v in self.variables}

    def _map(self, variable: Variable) -> Any:
        """With an axis for the draws. A chain's ends are the same at each step."""
        node = next(n for n in self.runner.block.nodes if variable in (n, n.previous))
        found = self.frame.coordinates(node)
        ends = (self.frame.gather(end, self.runner.level, self.scope)[:, :, None] for end in found)
        return type(found)(*ends)

    def drawn(self) -> dict[Variable, Any]:
        return {v: self._map(v)(x) for v, x in self._coordinates()[3].items()}

    def log_jacobian(self) -> Any:
        if not self.runner.block.transformed:
            return 0.0
        parts = (mapped.log_jacobian for mapped in self.drawn().values())
        return sum(part.mean(2).reshape(*part.shape[:2], -1).sum(-1) for part in parts)

    def energy(self, arrays: dict[tuple[Variable, ...], Any], jacobian: bool = False) -> Energy:
        """Joins the value and the derivatives, with axes (1, rows or 1), (..., H) and (..., H, H).

        With `jacobian`, they gain those of the log Jacobian of the coordinates.
        """
        stack = self.stack
        firsts = {
            key[0]: a for key, a in arrays.items() if len(key) == 1 and key[0] in stack.places
        }
        seconds = {key: array for key, array in arrays.items() if len(key) == 2}
        of_mean = stack.vector(list(firsts), list(firsts.values()))
        precision = stack.matrix(list(seconds), list(seconds.values()))
        if jacobian or any((draws_of(variable),) in arrays for variable in self.variables):
            rows = self.frame.count(self.scope)
            noise, root, inverse, coordinates = self._coordinates()
            parts = []
            for variable, x in coordinates.items():
                array = with_axes(arrays.get((draws_of(variable),), 0.0), x.ndim - 2)
                array = self._map(variable).pull_back(x, array, jacobian / len(noise))
                parts.append(
                    np.broadcast_to(array, (1, rows, *x.shape[2:])).reshape(1, rows, len(noise), -1)
                )
            of_draws = np.concatenate(parts, -1)
            of_mean = of_mean + of_draws.sum(2)
            # Back through the Cholesky factor, as in Murray (2016).
            inner = np.tril(root.mT @ np.tril(of_draws.mT @ noise)) * (1 - np.eye(stack.size) / 2)
            of_cov = inverse.mT @ inner @ inverse
            precision = precision - of_cov - of_cov.mT
        return Energy(with_axes(arrays.get((), 0.0), 0), of_mean, precision)


class _OfRows(Points):
    """Each row is a Gaussian of its own."""

    def __init__(self, runner: GaussianRunner, frame: Frame, evidence: float) -> None:
        self.runner, self.frame, self.evidence, self.q = (
            runner,
            frame,
            evidence,
            frame.q.get(runner, {}),
        )

    def packed(self, q: Arrays) -> Gaussians:
        mean, cov, precision, step = (q[key][0] for key in ("mean", "cov", "precision", "step"))
        return Gaussians(mean, cov, precision, np.linalg.slogdet(cov)[1], step)

    def unpacked(self, q: Gaussians) -> Arrays:
        return {key: getattr(q, key)[None] for key in ("mean", "cov", "precision", "step")}

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        runner, frame, q = self.runner, self.frame, {"mean": mean[None], "cov": cov[None]}
        if runner.is_by_row:
            frame, rows = frame.at_rows(runner.level, rows), slice(None)
        elif not isinstance(rows, slice):
            q = {key: self.q[key].copy() for key in q}
            q["mean"][0, rows], q["cov"][0, rows] = mean, cov
        parts = zip(*(part for _, part in runner.energies(frame, q, self.evidence)), strict=True)
        value, gradient, precision = (reduce(np.add, arrays)[0] for arrays in parts)
        if runner.block.is_diagonal:
            precision = precision * np.eye(mean.shape[-1])
        pairs = zip(
            (value, gradient, precision), (mean.shape[:1], mean.shape, cov.shape), strict=True
        )
        return Energy(*(_writable(a if len(a) == 1 else a[rows], shape) for a, shape in pairs))


def _writable(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At its full size, in memory of its own. A full stack of matrices is always a new array."""
    is_new = array.shape == shape and len(shape) > 2 and array.flags.writeable
    return array if is_new else np.broadcast_to(array, shape).astype(float)


class _OfChains(Chains):
    """The whole chunk is one Gaussian."""

    def __init__(self, runner: GaussianRunner, frame: Frame, evidence: float) -> None:
        self.runner, self.frame, self.evidence = runner, frame, evidence
        self.weights = self.step_weights(frame.chunk)

    def packed(self, q: Arrays) -> Gaussians:
        cov, precision = (
            np.stack([q[a], q[b]], 1) for a, b in (("cov", "cross"), ("precision", "coupling"))
        )
        log_det = self.solve(precision, q["mean"])[2]
        return Gaussians(q["mean"], cov, precision, log_det, q["step"].min(1))

    def unpacked(self, q: Gaussians) -> Arrays:
        matrices = {"cov": q.cov[:, 0], "cross": q.cov[:, 1]}
        matrices.update(precision=q.precision[:, 0], coupling=q.precision[:, 1])
        return {"mean": q.mean, **matrices, "step": np.full(q.mean.shape[:2], q.step[0])}

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        q, frame = {"mean": mean, "cov": cov[:, 0], "cross": cov[:, 1]}, self.frame
        total = Energy(np.zeros(1), np.zeros(mean.shape), np.zeros(cov.shape))
        for scope, (value, slope, precision) in self.runner.energies(frame, q, self.evidence):
            value = np.broadcast_to(value[0], frame.count(scope))
            steps = slice(None) if scope is Scope.STEP else frame.rows(scope)
            self.add(total, Energy(value, slope[0], precision[0]), steps)
        return total
