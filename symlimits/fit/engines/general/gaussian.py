"""Runs the update of a Gaussian block: one linear solve, or a natural-gradient ascent."""

import math
import weakref
from collections.abc import Container, Iterator, Set
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
import sympy as sp

from ....derive.expectations.rules import covariance, in_canonical_order, mean_slot
from ....derive.posterior.free_form import DRAWS, draws_of
from ....derive.posterior.gaussian import GaussianBlock, slope
from ....derive.program import AscendGaussian, EMProgram, SolveGaussian, SumOver
from ....expressions import Scope, Tensor, Variable, open_array, substitute, variables
from ....lowering import Values
from ....quadrature.coordinates import Mapped
from ...kernels.linalg import inverse_cholesky
from ...kernels.natural_gradient import Energy, Gaussians, ascend
from ..base import MOST_ENTRIES_OF_COV
from ..stack import Stack
from .arrow import Arrow
from .frame import ENTROPY, Arrays, CompiledSum, Frame, with_axes
from .gaussian_targets import OfChains, OfRows

LOG_2PI_E = math.log(2 * math.pi * math.e)
_TRIALS, _JITTER = 4, 0.3
_FIRST_TRIALS, _FIRST_ACCURACY = 12, 0.3  # the latter in standard deviations, for each entry
Key = tuple[Variable, ...]  # of a derivative: the slots that it is taken in
SHIFT = "draws in use"  # in a frame's values: 0, or 1 for a second set that shows their error


@lru_cache(maxsize=32)
def standard_draws(count: int, size: int, seed: int) -> np.ndarray:
    """Quasi-random, in opposite pairs and whitened: exact for cubic polynomials."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    if 4 * size > count:  # too few to be whitened. F never rests on such draws
        half = np.random.default_rng(seed).standard_normal((count // 2, size))
        return np.vstack([half, -half])
    half = ndtri(qmc.Sobol(size, seed=seed).random(count // 2))
    both = np.vstack([half, -half])
    return both @ inverse_cholesky(both.T @ both / count).T


class GaussianRunner:
    """Its q has, for each row, a mean (H), a covariance and a precision (H, H), and a step size.

    For a chain it also has the blocks of both matrices that join each step to the one before, and
    below outer levels the slopes (H, W) in their W entries. A block `by_unit` has its matrices in
    the form of an `Arrow`. `columns` are its own among the `total` columns of the standard draws
    of all blocks.
    """

    def __init__(self, program: EMProgram, block: GaussianBlock, sizes: Values, first: int) -> None:
        self.block, self.level, update = block, block.level, program.update(block)
        means = [mean_slot(node) for node in block.nodes]
        self.stack = Stack(means, sizes)
        self.arrow: Arrow | None = None
        if block.by_unit:
            energy = program.energy(program.unknowns.graph.factors)
            self.stack = self.arrow = Arrow(means, sizes, variables(energy))
        self.pair = Stack([mean_slot(variable) for variable in block.stacked], sizes)
        self.outer = Stack(block.given, sizes)
        self.columns, self.total = slice(first, first + self.pair.size), 0
        self.entries = self.pair.size * (self.pair.size + self.outer.size)  # of q, in one row
        self.with_draws = program.uses_draws or bool(block.transformed)
        self.is_solved = isinstance(kernel := update.kernel, SolveGaussian)

        def code(statement: SumOver) -> CompiledSum:
            """The value is under (), and each derivative under the slots that it is taken in."""
            means = {slot: program.mean(array) for slot, array in statement.arrays.items()}
            if isinstance(kernel, AscendGaussian):
                (energy,) = means.values()
                arrays = {(): energy, **kernel.slopes(energy)}
            else:
                assert isinstance(kernel, SolveGaussian)
                parts = ((key, slot) for key, slot in kernel.parts.items() if slot in means)
                arrays = dict(self._keyed(key, means[slot]) for key, slot in parts)
            return CompiledSum(statement, arrays, self.level is Scope.SHARED is not statement.scope)

        self._sums = list(map(code, update.sums))

    def _keyed(self, nodes: tuple[Variable, ...], array: sp.Expr) -> tuple[Key, sp.Expr]:
        """A part of a linear term or of a precision, as the ascent would give it."""
        at, entry = open_array(array)
        if nodes[-1] in self.block.given:
            return (slope(*nodes),), Tensor(-entry, *at)
        key = tuple(map(mean_slot, nodes))
        if self.arrow and tuple(in_canonical_order(*key)) in self.arrow.by_unit:
            second = at[len(nodes[0].axes)]
            array = Tensor(substitute(entry, {second: at[0]}), *(i for i in at if i != second))
        return key, array

    def like(self, program: EMProgram, sizes: Values) -> "GaussianRunner":
        other = GaussianRunner(program, self.block, sizes, self.columns.start)
        other.total = self.total
        return other

    def placeholder(self, frame: Frame) -> Arrays:
        rows, size = frame.count(self.level), self.stack.size
        one = self.arrow.identity() if self.arrow else np.eye(size)
        identity = np.tile(one, (1, rows, *[1] * one.ndim))
        q = {"mean": np.zeros((1, rows, size)), "cov": identity, "precision": identity}
        for node in self.block.nodes:
            if node.key in frame.values and node not in self.block.transformed:  # it has a start
                q["mean"][..., self.stack.places[mean_slot(node)]] = frame.values[node.key].ravel()
        q.update({"step": np.zeros((1, rows)), ENTROPY: np.full((1, rows), size * LOG_2PI_E / 2)})
        q |= {"slopes": np.zeros((1, rows, size, self.outer.size))} if self.block.given else {}
        return {**q, "cross": 0 * identity, "coupling": 0 * identity} if self.block.is_chain else q

    def adopted(self, q: Arrays) -> Arrays:
        """A q that a file of format 2 holds with dense matrices, as this runner holds it."""
        if self.arrow is None or q["cov"].ndim < 4:
            return q
        return q | {key: self.arrow.from_dense(q[key]) for key in ("cov", "precision")}

    def jittered(self, q: Arrays) -> Arrays:
        noise = np.random.default_rng(self.columns.start).standard_normal(self.stack.size)
        spread = np.sqrt(np.diagonal(q["cov"], axis1=-2, axis2=-1))
        return {**q, "mean": q["mean"] + _JITTER * noise * np.minimum(spread, 1)}

    def _seen(self, frame: Frame, q: Arrays, scope: Scope) -> "_SeenGaussian":
        """The frame keeps it, since its draws serve the slots, the slopes and the entropy."""
        kept = frame.marginals.get((self, scope))
        if kept is None or kept.q is not q:
            kept = frame.marginals[self, scope] = _SeenGaussian(
                self, weakref.proxy(frame), q, scope
            )
        return kept

    def slots(self, frame: Frame, q: Arrays, scope: Scope, extras: Container[str]) -> Arrays:
        marginal = self._seen(frame, q, scope)
        arrays = marginal.stack.split(marginal.mean) | marginal.stack.blocks(marginal.cov)
        for slot, rows, columns in marginal.slope_places():
            part = marginal.slopes[..., rows, columns]
            arrays[slot.key] = part.reshape(part.shape[:2] + frame.shape(slot.axes))
        if self.arrow:
            return arrays | self._between_units(frame, q, extras)
        if self.with_draws or any(draws_of(v).key in extras for v in self.block.stacked):
            arrays.update({draws_of(v).key: values for v, (values, _) in marginal.drawn.items()})
        return arrays

    def _between_units(self, frame: Frame, q: Arrays, extras: Container[str]) -> Arrays:
        """The covariances and the draws that F does without."""
        assert self.arrow is not None
        arrow, found = self.arrow, {}
        for u, v in arrow.by_unit:
            # Where all is asked for, the whole covariance is for the marginal of a short vector.
            is_short = u == v and len(u.axes) == 1 and arrow.shapes[u][0] <= MOST_ENTRIES_OF_COV
            is_wanted = isinstance(extras, Set) or (is_short and not frame.chunk.values)
            if is_wanted and covariance(u, v).key in extras:
                found[covariance(u, v).key] = arrow.whole(q["precision"], u, v)
        if any(draws_of(node).key in extras for node in self.block.nodes):
            noise = standard_draws(frame.values[DRAWS.key], self.total, 0)[:, self.columns]
            draws = arrow.split(q["mean"][:, :, None] + arrow.coloured(q["precision"], noise))
            found |= {draws_of(node).key: draws[mean_slot(node).key] for node in self.block.nodes}
        return found

    def target(self, frame: Frame, evidence: float = 1.0) -> OfRows | OfChains:
        """The mean log joint as a function of this block's q."""
        kind = OfChains if self.block.is_chain else OfRows
        return kind(self, frame, evidence)

    def update(self, frame: Frame, evidence: float, rough: bool = False) -> None:
        target, old = self.target(frame, evidence), frame.q[self]
        if self.is_solved:
            linear, precision = target.at(old)[1:]
            mean, cov, log_det = target.solve(precision, linear)
            q = Gaussians(mean, cov, precision, log_det, np.ones(len(mean)))
        elif old["step"].any():
            q = ascend(target, target.packed(old), np.inf, _TRIALS)[0]
        else:  # one step from a placeholder would leave a q that misleads the other blocks
            q = target.packed(old | {"step": old["step"] + 1})
            q = ascend(target, q, _FIRST_ACCURACY * np.sqrt(q.mean[0].size), _FIRST_TRIALS)[0]
        self.hand_over(frame, target, q)

    def hand_over(self, frame: Frame, target: OfRows | OfChains, q: Gaussians) -> None:
        """Makes a target's Gaussians the block's q in the frame, with their entropy."""
        new = target.unpacked(q)
        if self.block.is_chain or self.block.transformed:
            frame.set(self, {**new, ENTROPY: self.entropy(frame, new)})
        else:
            frame.set(self, {**new, ENTROPY: (q.log_det[None] + self.stack.size * LOG_2PI_E) / 2})

    def entropy(self, frame: Frame, q: Arrays) -> np.ndarray:
        """Of each row given the one before it, in the nodes' own values."""
        marginal = self._seen(frame, q, self.level)
        log_dets = np.linalg.slogdet(marginal.cov)[1]
        if self.block.is_chain and frame.count(Scope.NEXT):
            joint, size = self._seen(frame, q, Scope.NEXT).cov, self.stack.size
            log_dets[:, frame.rows(Scope.NEXT)] = (
                np.linalg.slogdet(joint)[1] - np.linalg.slogdet(joint[..., size:, size:])[1]
            )
        return (log_dets + self.stack.size * LOG_2PI_E) / 2 + marginal.log_jacobian()

    def energies(self, frame: Frame, q: Arrays, evidence: float) -> Iterator[tuple[Scope, Energy]]:
        """For each scope, its terms' mean and gradients in the moments of what it sees."""
        frame.set(self, q)
        if self.block.transformed:
            marginal = self._seen(frame, q, self.level)
            yield self.level, marginal.energy({(): marginal.log_jacobian()}, jacobian=True)
        for terms in self._sums:
            # A chain's moves see two steps. All other terms are summed for the block's rows.
            level = terms.scope if self.block.is_chain else self.level
            if arrays := frame.sums(terms, level, {}, evidence):
                yield level, self._seen(frame, q, level).energy(arrays)


class _SeenGaussian:
    """The Gaussian that each occurrence of a scope sees: one step, or a step and the one before."""

    def __init__(self, runner: GaussianRunner, frame: Frame, q: Arrays, scope: Scope) -> None:
        self.runner, self.frame, self.scope, self.stack = runner, frame, scope, runner.stack
        self.q = q
        self.mean, self.cov = (frame.gather(q[key], runner.level, scope) for key in ("mean", "cov"))
        self.variables: tuple[Variable, ...] = runner.block.nodes
        self.slopes = frame.gather(q.get("slopes", np.zeros((1, 1))), runner.level, scope)
        if runner.block.is_chain and scope is Scope.NEXT:
            self.stack, self.variables = runner.pair, runner.block.stacked
            head = runner.pair.size - runner.stack.size
            mean, cov = (frame.gather(q[key], runner.level, scope, 1) for key in ("mean", "cov"))
            cross = frame.gather(q["cross"], runner.level, scope)[..., :head]
            self.mean = np.concatenate([self.mean, mean[..., :head]], -1)
            self.cov = np.block([[self.cov, cross], [cross.mT, cov[..., :head, :head]]])
            if runner.block.given:
                earlier = frame.gather(q["slopes"], runner.level, scope, 1)[:, :, :head]
                self.slopes = np.concatenate([self.slopes, earlier], 2)

    def slope_places(self) -> Iterator[tuple[Variable, slice, slice]]:
        """Each slope's slot, and its rows and columns in the matrix of slopes."""
        for variable, (node, columns) in product(self.variables, self.runner.outer.places.items()):
            yield slope(variable, node), self.stack.places[mean_slot(variable)], columns

    @cached_property
    def _roots(self) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor of the covariance, and its inverse."""
        inverse = inverse_cholesky(self.cov, strict=False)
        return self.cov @ inverse.mT, inverse

    @cached_property
    def _noise(self) -> np.ndarray:
        """The standard draws (1 + H, draws), below a row of ones that takes in the mean."""
        values, runner = self.frame.values, self.runner
        noise = standard_draws(values[DRAWS.key], runner.total, values.get(SHIFT, 0))
        return np.vstack([np.ones(len(noise)), noise.T[runner.columns][: self.stack.size]])

    @cached_property
    def _coordinates(self) -> dict[Variable, np.ndarray]:
        """Each variable's draws, from one matrix product that lays them along memory."""
        maps = np.concatenate([self.mean[0, ..., None], self._roots[0][0]], -1).swapaxes(0, 1)
        draws = maps.reshape(-1, len(self._noise)).dot(self._noise).reshape(*maps.shape[:2], -1)
        parts = self.stack.split(draws.transpose(1, 2, 0)[None])
        return {variable: parts[mean_slot(variable).key] for variable in self.variables}

    def _map(self, variable: Variable) -> Any:
        """With an axis for the draws. A chain's ends are the same at each step."""
        node = next(n for n in self.runner.block.nodes if variable in (n, n.previous))
        found = self.frame.coordinates(node)
        ends = (self.frame.gather(end, self.runner.level, self.scope)[:, :, None] for end in found)
        return type(found)(*ends)

    @cached_property
    def drawn(self) -> dict[Variable, Mapped]:
        if not self.runner.block.transformed:
            return {v: Mapped(x, np.zeros(())) for v, x in self._coordinates.items()}
        return {v: self._map(v)(x) for v, x in self._coordinates.items()}

    def log_jacobian(self) -> Any:
        if not self.runner.block.transformed:
            return 0.0
        parts = (mapped.log_jacobian for mapped in self.drawn.values())
        return sum(part.sum(tuple(range(2, part.ndim))) / part.shape[2] for part in parts)

    def _through_draws(self, arrays: dict[Key, Any], jacobian: bool) -> np.ndarray:
        """The gradient in the mean and in the covariance's root, with axes (1, rows, H, 1 + H)."""
        count, parts = self._noise.shape[1], []
        for variable, x in self._coordinates.items():
            array = with_axes(arrays.get((draws_of(variable),), 0.0), x.ndim - 2)
            if self.runner.block.transformed:
                array = self._map(variable).pull_back(x, array, jacobian / count)
            array = np.broadcast_to(array, (1, self.frame.count(self.scope), *x.shape[2:]))
            parts.append(array.reshape(array.shape[1], count, -1).transpose(2, 0, 1))
        return np.concatenate([part @ self._noise.T for part in parts]).swapaxes(0, 1)[None]

    def energy(self, arrays: dict[tuple[Variable, ...], Any], jacobian: bool = False) -> Energy:
        """Joins the value and the derivatives, with axes (1, rows or 1), (..., H) and (..., H, H).

        With `jacobian`, they gain those of the log Jacobian of the coordinates.
        """
        stack = self.stack
        firsts = {
            key[0]: a for key, a in arrays.items() if len(key) == 1 and key[0] in stack.places
        }
        seconds = {key: array for key, array in arrays.items() if len(key) > 1}
        of_mean = stack.vector(list(firsts), list(firsts.values()))
        precision = stack.matrix(list(seconds), list(seconds.values()))
        if jacobian or any((draws_of(variable),) in arrays for variable in self.variables):
            (root, inverse), both = self._roots, self._through_draws(arrays, jacobian)
            of_mean = of_mean + both[..., 0]
            # Back through the Cholesky factor, as in Murray (2016).
            lower = np.tri(stack.size)
            inner = root.mT @ (both[..., 1:] * lower) * (lower - np.eye(stack.size) / 2)
            of_cov = inverse.mT @ inner @ inverse
            precision = precision - of_cov - of_cov.mT
        if self.runner.block.given:
            count = self.frame.count(self.scope)
            whole = np.zeros((1, count, stack.size, 1 + self.runner.outer.size))
            for slot, rows, columns in self.slope_places():
                if (array := arrays.get((slot,))) is not None:
                    part = whole[..., 1:][..., rows, columns]
                    part[:] = array.reshape(array.shape[:2] + part.shape[2:])
            whole[..., 0], of_mean = of_mean, whole
        return Energy(with_axes(arrays.get((), 0.0), 0), of_mean, precision)
