"""The update of a block with a Gaussian q, by natural-gradient ascent."""

from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import sympy as sp

from ....derive.expectations.rules import covariance, in_canonical_order
from ....derive.posterior.blocks import DRAWS, Source, draws_of, source_of
from ....derive.posterior.gaussians import GaussianBlock, mean_slot
from ....derive.posterior.plan import Plan
from ....expressions import Scope, Variable, gradient, holds, variables
from ....lowering import Values
from ...kernels.linalg import inverse_cholesky
from ...kernels.natural_gradient import Energy, Gaussians, ascend
from ..gaussian_layouts import LOG_2PI_E, Chains, Points
from ..stack import Stack
from .frame import ENTROPY, Arrays, Frame, Terms, with_axes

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


class GaussianForm:
    """Its q has a mean, a covariance and a precision for each row, and a step size.

    For a chain it also has the blocks of both matrices that join each step to the one before.
    `columns` are its own among the `total` columns of the standard draws of all blocks.
    """

    def __init__(self, plan: Plan, block: GaussianBlock, sizes: Values, first: int) -> None:
        self.block, self.level = block, block.level
        earlier = [node.previous for node in block.nodes if node.previous is not None]
        self.variables: list[Variable] = [*block.nodes, *earlier]
        self.stack = Stack([mean_slot(node) for node in block.nodes], sizes)
        self.pair = Stack([mean_slot(variable) for variable in self.variables], sizes)
        self.columns, self.total = slice(first, first + self.pair.size), 0
        self.with_draws = plan.uses_draws or bool(block.transformed)
        terms: dict[Source, list[sp.Expr]] = {}
        for factor in plan.unknowns.factors_holding(block.nodes):
            parts = sp.Add.make_args(plan.unknowns.log_density(factor).tangent)
            source = terms.setdefault(source_of(factor, block.nodes), [])
            source += filter(holds(*self.variables), parts)
        self._terms = {
            source: self._compiled(plan, source, sp.Add(*own)) for source, own in terms.items()
        }

    def _compiled(
        self, plan: Plan, source: Source, log_density: sp.Expr
    ) -> tuple[list[Any], Terms]:
        """What each gradient is taken in, and the code for the mean and those gradients."""
        mean, means = plan.mean(log_density), in_canonical_order(*self.pair.places)
        slots: dict[Any, Variable] = {(slot,): slot for slot in means}
        slots.update({pair: covariance(*pair) for pair in combinations_with_replacement(means, 2)})
        slots.update({variable: draws_of(variable) for variable in self.variables})
        used = {key: slot for key, slot in slots.items() if slot in variables(mean)}
        arrays = [mean, *(gradient(mean, slot) for slot in used.values())]
        return list(used), Terms(arrays, self.level is Scope.SHARED is not source.scope)

    def placeholder(self, frame: Frame) -> Arrays:
        rows, size = frame.count(self.level), self.stack.size
        identity = np.tile(np.eye(size), (1, rows, 1, 1))
        q = {"mean": np.zeros((1, rows, size)), "cov": identity, "precision": identity}
        q.update({"step": np.ones((1, rows)), ENTROPY: np.full((1, rows), size * LOG_2PI_E / 2)})
        return {**q, "cross": 0 * identity, "coupling": 0 * identity} if self.block.is_chain else q

    def jittered(self, q: Arrays) -> Arrays:
        noise = np.random.default_rng(self.columns.start).standard_normal(self.stack.size)
        spread = np.sqrt(np.diagonal(q["cov"], axis1=-2, axis2=-1))
        return {**q, "mean": q["mean"] + _JITTER * noise * np.minimum(spread, 1)}

    def slots(self, frame: Frame, q: Arrays, scope: Scope, extras: Any) -> Arrays:
        marginal = _Marginal(self, frame, q, scope)
        pairs = list(combinations_with_replacement(in_canonical_order(*marginal.stack.places), 2))
        arrays = {
            **marginal.stack.split(marginal.mean),
            **marginal.stack.blocks(marginal.cov, pairs),
        }
        if self.with_draws or any(draws_of(v).key in extras for v in self.variables):
            arrays.update({draws_of(v).key: values for v, (values, _) in marginal.drawn().items()})
        return arrays

    def update(self, frame: Frame, evidence: float) -> None:
        old = frame.q[self]
        target = (_OfChains if self.block.is_chain else _OfRows)(self, frame, evidence)
        q = target.packed(old)
        if self.block.is_quadratic and not self.block.is_diagonal:  # one Newton step is exact
            _, slope, precision = target.energy(q.mean, q.cov, slice(None))
            shift, cov, log_det = target.solve(precision, slope)
            q = Gaussians(q.mean + shift, cov, precision, log_det, q.step)
        else:
            q = ascend(target, q, np.inf, _TRIALS)[0]
        new = target.unpacked(q)
        frame.set(self, {**new, ENTROPY: self.entropy(frame, new)})

    def entropy(self, frame: Frame, q: Arrays) -> np.ndarray:
        """Of each row given the one before it, in the nodes' own values."""
        marginal = _Marginal(self, frame, q, self.level)
        log_dets = np.linalg.slogdet(marginal.cov)[1]
        if self.block.is_chain and frame.count(Scope.NEXT):
            joint, size = _Marginal(self, frame, q, Scope.NEXT).cov, self.stack.size
            log_dets[:, frame.rows(Scope.NEXT)] = (
                np.linalg.slogdet(joint)[1] - np.linalg.slogdet(joint[..., size:, size:])[1]
            )
        return (log_dets + self.stack.size * LOG_2PI_E) / 2 + marginal.log_jacobian()

    def energies(self, frame: Frame, q: Arrays, evidence: float) -> Any:
        """For each scope, its terms' mean and gradients in the moments of what it sees."""
        frame.set(self, q)
        if self.block.transformed:
            marginal = _Marginal(self, frame, q, self.level)
            yield self.level, marginal.energy(marginal.log_jacobian(), {}, jacobian=True)
        for (scope, is_prior), (keys, code) in self._terms.items():
            if (power := 1.0 if is_prior else evidence) and frame.count(scope):
                # A chain's moves see two steps. All other terms are summed for the block's rows.
                level = scope if self.block.is_chain else self.level
                value, *arrays = (power * a for a in frame.summed(code, scope, level, {}))
                marginal = _Marginal(self, frame, q, level)
                yield level, marginal.energy(value, dict(zip(keys, arrays, strict=True)))


class _Marginal:
    """The Gaussian that each occurrence of a scope sees: one step, or a step and the one before."""

    def __init__(self, form: GaussianForm, frame: Frame, q: Arrays, scope: Scope) -> None:
        self.form, self.frame, self.scope, self.stack = form, frame, scope, form.stack
        self.mean, self.cov = (frame.gather(q[key], form.level, scope) for key in ("mean", "cov"))
        self.variables = list[Variable](form.block.nodes)
        if form.block.is_chain and scope is Scope.NEXT:
            head, self.stack, self.variables = (
                form.pair.size - form.stack.size,
                form.pair,
                form.variables,
            )
            mean, cov = (frame.gather(q[key], form.level, scope, 1) for key in ("mean", "cov"))
            cross = frame.gather(q["cross"], form.level, scope)[..., :head]
            self.mean = np.concatenate([self.mean, mean[..., :head]], -1)
            self.cov = np.block([[self.cov, cross], [cross.mT, cov[..., :head, :head]]])

    def _coordinates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[Variable, np.ndarray]]:
        """The standard draws, the covariance's root and its inverse, and each variable's draws."""
        values, form = self.frame.values, self.form
        noise = standard_draws(values[DRAWS.key], form.total, values.get(SHIFT, 0))
        noise = noise[:, form.columns][:, : self.stack.size]
        inverse = inverse_cholesky(self.cov, strict=False)
        root = self.cov @ inverse.mT
        parts = self.stack.split(self.mean[:, :, None] + noise @ root.mT)
        return noise, root, inverse, {v: parts[mean_slot(v).key] for v in self.variables}

    def _map(self, variable: Variable) -> Any:
        """With an axis for the draws. A chain's ends are the same at each step."""
        node = next(n for n in self.form.block.nodes if variable in (n, n.previous))
        found = self.frame.coordinates(node)
        ends = (self.frame.gather(end, self.form.level, self.scope)[:, :, None] for end in found)
        return type(found)(*ends)

    def drawn(self) -> dict[Variable, Any]:
        return {v: self._map(v)(x) for v, x in self._coordinates()[3].items()}

    def log_jacobian(self) -> Any:
        if not self.form.block.transformed:
            return 0.0
        parts = (mapped.log_jacobian for mapped in self.drawn().values())
        return sum(part.mean(2).reshape(*part.shape[:2], -1).sum(-1) for part in parts)

    def energy(self, value: Any, gradients: dict[Any, Any], jacobian: bool = False) -> Energy:
        """From the gradients in the means, in the covariances and in the draws."""
        rows, stack = self.frame.count(self.scope), self.stack
        of_mean, of_cov = np.zeros((1, rows, stack.size)), np.zeros((1, rows, *[stack.size] * 2))
        for key, array in gradients.items():
            if isinstance(key, tuple):
                places = [stack.places[slot] for slot in key]
                array = with_axes(array, sum(len(slot.axes) for slot in key))
                array = array.reshape(*array.shape[:2], *(p.stop - p.start for p in places))
                (of_mean if len(key) == 1 else of_cov)[:, :, *places] += array
        if jacobian or any(variable in gradients for variable in self.variables):
            noise, root, inverse, coordinates = self._coordinates()
            parts = []
            for variable, x in coordinates.items():
                array = with_axes(gradients.get(variable, 0.0), x.ndim - 2)
                array = self._map(variable).pull_back(x, array, jacobian / len(noise))
                parts.append(
                    np.broadcast_to(array, (1, rows, *x.shape[2:])).reshape(1, rows, len(noise), -1)
                )
            of_draws = np.concatenate(parts, -1)
            of_mean += of_draws.sum(2)
            # Back through the Cholesky factor, as in Murray (2016).
            inner = np.tril(root.mT @ np.tril(of_draws.mT @ noise)) * (1 - np.eye(stack.size) / 2)
            of_cov += inverse.mT @ inner @ inverse
        return Energy(with_axes(value, 0), of_mean, -(of_cov + of_cov.mT))


class _OfRows(Points):
    """Each row is a Gaussian of its own."""

    def __init__(self, form: GaussianForm, frame: Frame, evidence: float) -> None:
        self.form, self.frame, self.evidence, self.q = form, frame, evidence, frame.q[form]

    def packed(self, q: Arrays) -> Gaussians:
        mean, cov, precision, step = (q[key][0] for key in ("mean", "cov", "precision", "step"))
        return Gaussians(mean, cov, precision, np.linalg.slogdet(cov)[1], step)

    def unpacked(self, q: Gaussians) -> Arrays:
        return {key: getattr(q, key)[None] for key in ("mean", "cov", "precision", "step")}

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        q = {key: self.q[key].copy() for key in ("mean", "cov")}
        q["mean"][0, rows], q["cov"][0, rows] = mean, cov
        total = [np.zeros(q["mean"].shape[:2]), 0 * self.q["mean"], 0 * self.q["cov"]]
        for _, energy in self.form.energies(self.frame, q, self.evidence):
            for whole, part in zip(total, energy, strict=True):
                whole += part
        if self.form.block.is_diagonal:
            total[2] *= np.eye(mean.shape[-1])
        return Energy(*(array[0, rows] for array in total))


class _OfChains(Chains):
    """The whole chunk is one Gaussian."""

    def __init__(self, form: GaussianForm, frame: Frame, evidence: float) -> None:
        self.form, self.frame, self.evidence = form, frame, evidence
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
        for scope, (value, slope, precision) in self.form.energies(frame, q, self.evidence):
            part = Energy(np.broadcast_to(value[0], slope.shape[1]), slope[0], precision[0])
            self.add(total, part, frame.rows(scope))
        return total
