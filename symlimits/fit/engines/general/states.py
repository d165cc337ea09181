"""The states of a block: joint values of its finite nodes, and quadrature nodes for the rest."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ....derive.posterior.free_form import FreeFormBlock, own
from ....derive.posterior.kinks import is_smooth, kinks
from ....derive.posterior.unknowns import Unknowns
from ....expressions import Term, degree, holds, separate, variables
from ....expressions.special import softplus
from ....graph import Node, sized
from ....lowering import Values, compiled
from ....quadrature.coordinates import IntervalMap
from ....quadrature.grids import POSSIBLE, TOLERANCES, Grid, first_nodes, integrate
from ....quadrature.modes import around_all_modes
from ..states import joint_values, normalise, state_table
from .frame import Arrays, Frame, with_axes

# From the nodes' values, with the axes (states, rows, ...), to an array (states, rows, *unit).
LogWeight = Callable[[Arrays], np.ndarray]

_FIRST_WINDOW, _MOST_COUNTS = 24, 2**15  # of the joint values of counts that are summed over
_FROM_LOWEST, _MOST_STRIDES = 100, 40  # a window with more values is centred on the mode
_MOST_COMMON_NODES = 300
_STATES_IN_ALL, _STATES_OF_A_ROW = 2**18, 2500
_IF_ROUGH = 8  # times the usual budget of states, where that leaves a large error
_NEGLIGIBLE = 1e-15
_BEYOND_FLOATS = 20  # a pole at 1 can hide so many times the mass that the last float gets
_MOST_ENTRIES = 2**25  # of one array over states, rows and columns


class Weighed(NamedTuple):
    """With the axes (finite states, other states, rows, *unit). The weights include the widths."""

    log_weights: np.ndarray
    log_widths: np.ndarray
    error: np.ndarray | float = 0.0


class Layout(NamedTuple):
    """Where a block's states lay in the last E-step: the windows of counts, and the grid."""

    window: int = _FIRST_WINDOW
    centres: Arrays = {}
    grid: Grid | None = None


class BlockStates:
    """Lays out a block's states and weighs them: the kernel `WeighStates`, but for chains.

    `width` is the number of entries that one state of one row adds to an array.
    """

    def __init__(self, unknowns: Unknowns, block: FreeFormBlock, sizes: Values, width: int) -> None:
        self.block, self.rank, self.width = block, len(block.unit), width
        self.unit = sized([index.size for index in block.unit], sizes)
        self.counts = [node for node in block.numeric if node.domain == "count"]
        self.continuous = [node for node in block.numeric if node not in self.counts]
        self.shapes = {node: sized(node.shape[self.rank :], sizes) for node in block.nodes}
        self.dimension = sum(math.prod(self.shapes[node]) for node in self.continuous)
        self._n_counts = sum(math.prod(self.shapes[node]) for node in self.counts)
        self.sizes = sizes
        self.size, table = state_table(unknowns, block.finite, sizes, self.rank)
        self.table: Arrays = {
            own(node).key: np.broadcast_to(
                table[node.key], (self.size, 1, *sized(node.axes, sizes))
            )
            for node in block.finite
        }
        self.stride = 1  # of the search for modes
        self._has_one_mode = _is_log_concave(unknowns, block)
        self.most = math.inf  # states of one row, beyond which only a rough grid is refined
        self.is_smooth = is_smooth(block, self.dimension)
        splits = kinks(block) if self.is_smooth and self.continuous else None
        self._kinks = compiled(*splits) if splits else None
        self._may_share = self.dimension == 1 and not splits and _is_free_of_data(unknowns, block)

    @property
    def least(self) -> int:
        """The number of states before any refinement."""
        return self.size * _FIRST_WINDOW**self._n_counts * first_nodes(self.dimension)

    def economise(self, rows: int) -> None:
        """In several dimensions, a finer grid costs many times the last."""
        self.most = max(_STATES_IN_ALL / rows, _STATES_OF_A_ROW)

    def weigh(self, frame: Frame, log_weight: LogWeight) -> Weighed:
        """The last call of `log_weight` is with the states that the result is for."""
        window, centres, grid = frame.memory.get(self.block.states) or Layout()
        is_centred = False
        while True:
            values, possible, at_ends = self._discrete(frame, window, centres)
            found, grid = self._integrated(frame, log_weight, values, possible, grid, frame.scans)
            if not self.counts:
                break
            # By finite state, the share of the states at the ends of a window.
            log_weights = found.log_weights.reshape(self.size, -1, *found.log_weights.shape[1:])
            top = np.maximum(log_weights.max((1, 2), keepdims=True), POSSIBLE)
            shares = np.exp(log_weights - top).sum(2)
            total, at_ends = shares.sum(1), at_ends.reshape(self.size, -1, *at_ends.shape[1:])
            tail = (shares * at_ends).sum(1) / np.maximum(total, 1e-300)
            tail = np.where(total.sum(0) > 0, tail, 1.0 * at_ends.any()).max(0)
            must_move = len(possible) > self.size * _FROM_LOWEST and not is_centred
            too_many = len(possible) // self.size * 2**self._n_counts > _MOST_COUNTS
            if tail.max() < _NEGLIGIBLE or (too_many and not must_move):
                found = found._replace(error=found.error + tail)
                break
            if must_move:
                centres, is_centred = self._likeliest_counts(frame, log_weight, centres), True
            window, grid = window * (1 if must_move else 2), None
        if self.block.numeric:
            frame.memory[self.block.states] = Layout(window, centres, grid)
        arrays = (np.broadcast_to(array, found.log_weights.shape) for array in found[:2])
        log_weights, log_widths = (a.reshape(self.size, -1, *a.shape[2:]) for a in arrays)
        return Weighed(log_weights, log_widths, found.error)

    def _likeliest_counts(self, frame: Frame, log_weight: LogWeight, centres: Arrays) -> Arrays:
        """A window takes longer strides until the mode is inside it, and then shorter ones."""
        strides = np.ones((self.size, 1, *self.unit))
        for _ in range(_MOST_STRIDES):
            values, possible, at_ends = self._discrete(frame, _FIRST_WINDOW, centres, strides)
            found = self._integrated(frame, log_weight, values, possible, None, False)[0]
            by_state = (self.size, len(possible) // self.size, -1, *found.log_weights.shape[2:])
            heights = found.log_weights.reshape(by_state).max(2)
            at_best = partial(_in_states, heights.argmax(1))
            centres = {own(node).key: at_best(values[own(node).key]) for node in self.counts}
            outside = at_best(at_ends) | (heights.max(1) < POSSIBLE)
            if not (outside | (strides > 1)).any():
                break
            strides = np.where(outside, 4 * strides, np.ceil(strides / 4))
        return centres

    def _discrete(
        self, frame: Frame, window: int, centres: Arrays, strides: np.ndarray | None = None
    ) -> tuple[Arrays, np.ndarray, np.ndarray]:
        """The values, which states the data allows, and which end a count's window.

        Windows lie about the `centres`, which have the axes (finite states, rows, ...).
        """
        size, digits = joint_values(self.counts, [window] * len(self.counts), self.sizes, self.rank)
        values = {key: np.repeat(array, size, 0) for key, array in self.table.items()}
        possible = np.ones((self.size * size, 1, *self.unit), dtype=bool)
        at_ends, spare = ~possible, 2 + self.rank
        for node, offsets in zip(self.counts, digits, strict=True):
            (low, high), offsets = frame.ends(node), np.concatenate([offsets] * self.size)
            own_axes = tuple(range(spare, offsets.ndim))
            stride = 1 if strides is None else np.expand_dims(np.repeat(strides, size, 0), own_axes)
            centre = np.repeat(centres[own(node).key], size, 0) if centres else low
            counts = np.maximum(low, centre - window // 2 * stride) + offsets * stride
            counts = counts + np.zeros(frame.shape(node.axes))
            possible = possible & (counts <= high).all(own_axes)
            ends = ((offsets == window - 1) & (counts < high)) | ((offsets == 0) & (counts > low))
            at_ends, values[own(node).key] = at_ends | ends.any(own_axes), counts
        for node in self.block.finite:
            if node.observed:
                data, states = frame.given(node), values[own(node).key]
                missing = (
                    np.isnan(data) if node.states is None else np.all(data == 0, -1, keepdims=True)
                )
                agrees = missing | (data == states)
                possible = possible & agrees.all(tuple(range(spare, agrees.ndim)))
        return values, possible, at_ends

    def _integrated(
        self,
        frame: Frame,
        log_weight: LogWeight,
        values: Arrays,
        possible: np.ndarray,
        grid: Grid | None,
        scans: bool,
    ) -> tuple[Weighed, Grid | None]:
        """With the axes (discrete states and segments, nodes, rows, *unit)."""
        if not self.continuous:
            found = np.where(possible, log_weight(values), -np.inf)
            return Weighed(found[:, None], np.zeros(())), None
        maps: list[Any] = [frame.coordinates(node) for node in self.continuous]
        if self._kinks is not None:
            maps, values, possible = self._in_segments(frame, maps[0], values, possible)
        batch = (len(possible), frame.count(self.block.level), *self.unit)
        common = (batch[0], 1, *self.unit)
        if grid is None or grid.centre.shape[1:-1] not in (batch, common):
            grid = Grid.standard(common if self._may_share else batch, self.dimension)
        log_jacobian = np.zeros(())
        at_one: dict[Node, np.ndarray] = {}  # the nodes of the grid that floats cannot tell from 1

        def log_integrand(x: np.ndarray) -> np.ndarray:
            nonlocal log_jacobian
            states = {key: np.repeat(array, len(x), 0) for key, array in values.items()}
            log_jacobian, start = np.zeros(()), 0
            for node, coordinates in zip(self.continuous, maps, strict=True):
                shape, stop = self.shapes[node], start + math.prod(self.shapes[node])
                mapped = coordinates(x[..., start:stop].reshape(x.shape[:-1] + shape))
                log_jacobian = log_jacobian + mapped.log_jacobian.reshape(*x.shape[:-1], -1).sum(-1)
                states[own(node).key] = mapped.values.swapaxes(0, 1).reshape(
                    -1, *x.shape[2:-1], *shape
                )
                if node.domain == "unit":
                    at_one[node] = (mapped.values > 1 - 2e-16).reshape(*x.shape[:-1], -1).any(-1)
                start = stop
            found = log_weight(states)
            found = found.reshape(batch[0], len(x), *found.shape[1:]).swapaxes(0, 1)
            return np.where(possible, found + log_jacobian, -np.inf)

        room = 0 if frame.is_hasty else _MOST_ENTRIES / (batch[0] * batch[1] * self.width)
        cheap = self.most / batch[0] if self.dimension + len(self.counts) > 1 else room
        on_one_grid = None
        if grid.centre.shape[1:-1] != batch:
            on_one_grid = integrate(log_integrand, grid, True, min(room, _MOST_COMMON_NODES))
            if on_one_grid.error.max() > TOLERANCES[1]:  # the posteriors lie too far apart
                on_one_grid, grid = None, Grid.standard(batch, 1)
        limits = (
            self.is_smooth,
            min(room, _IF_ROUGH * cheap),
            cheap,
        )
        log_terms, log_widths, grid, error = on_one_grid or integrate(log_integrand, grid, *limits)
        if scans and not (self._has_one_mode and error.max() <= TOLERANCES[self.dimension]):
            frame.is_hasty = True
            wider, lost = around_all_modes(log_integrand, grid, self.stride)
            frame.is_hasty = False
            log_terms, log_widths, grid, error = integrate(log_integrand, wider or grid, *limits)
            error = error + lost
        for mask in (mask for mask in at_one.values() if mask.any()):
            error = error + _BEYOND_FLOATS * np.sum(normalise(log_terms)[0] * mask, 0)
        shares = np.exp(log_terms.max(0) - np.maximum(log_terms.max((0, 1)), POSSIBLE))
        log_widths = log_widths + log_jacobian
        error = np.max(error * shares, 0)
        return Weighed(log_terms.swapaxes(0, 1), log_widths.swapaxes(0, 1), error), grid

    def _in_segments(
        self, frame: Frame, whole: IntervalMap, values: Arrays, possible: np.ndarray
    ) -> tuple[list[IntervalMap], Arrays, np.ndarray]:
        """Cut the one dimension at its kinks. Each piece counts as one more discrete state."""
        assert self._kinks is not None
        batch = (len(possible), frame.count(self.block.level), *self.unit)
        shape = self.shapes[self.continuous[0]]
        low, high = (np.broadcast_to(end, batch + shape).reshape(*batch, 1) for end in whole)
        cuts, known = [low, high], {**frame.seen_by(self.block.level), **values}
        for array, roots in zip(kinks(self.block) or (), self._kinks(known), strict=True):
            roots = with_axes(roots, len(getattr(array, "shape", ())))
            roots = np.broadcast_to(
                roots.reshape(*roots.shape[: len(batch)], -1),
                (*batch, roots[(0,) * len(batch)].size),
            )
            cuts.append(np.clip(np.where(np.isfinite(roots), roots, low), low, high))
        ends = np.moveaxis(np.sort(np.concatenate(cuts, -1)), -1, 1)
        pieces = ends.shape[1] - 1
        starts, stops = (part.reshape(-1, *batch[1:]) for part in (ends[:, :-1], ends[:, 1:]))
        first = (np.arange(len(starts)) % pieces == 0).reshape(-1, *[1] * len(batch[1:]))
        exists = (starts < stops) | (first & np.repeat((low == high)[..., 0], pieces, 0))
        starts, stops = (np.where(exists, a, 0.0).reshape(a.shape + shape) for a in (starts, stops))
        values = {key: np.repeat(array, pieces, 0) for key, array in values.items()}
        return [IntervalMap(starts, stops)], values, np.repeat(possible, pieces, 0) & exists


def _in_states(chosen: np.ndarray, array: np.ndarray) -> np.ndarray:
    """From an array over all states, the `chosen` one for each finite state, row and unit."""
    array = array.reshape(len(chosen), -1, *array.shape[1:])
    at = np.expand_dims(chosen, (1, *range(chosen.ndim + 1, array.ndim)))
    return np.take_along_axis(array, at, 1)[:, 0]


def _is_log_concave(unknowns: Unknowns, block: FreeFormBlock) -> bool:
    """Whether each term of the log density is plainly concave in the block's numeric nodes."""
    values = frozenset(map(own, block.numeric))

    def is_concave(term: Term) -> bool:
        match term.inner:
            case softplus(args=(x,)) | sp.exp(args=(x,)) | sp.Pow(args=(x, 2)):
                return degree(x, values) <= 1 and bool(term.outer.is_nonpositive)
        return degree(term.inner, values) <= 1

    if not (values and block.terms) or block.conditionals:
        return False
    terms = (t for e in block.log_densities.values() for t in separate(e, holds(*values)))
    return all(map(unknowns.is_unconstrained, block.numeric)) and all(map(is_concave, terms))


def _is_free_of_data(unknowns: Unknowns, block: FreeFormBlock) -> bool:
    """Whether the functions of the block's nodes, and their ends, are the same for all rows.

    On nodes that all rows share they are then evaluated once, and the rest is matrix products.
    """
    values = frozenset(map(own, block.variables))
    terms = (t for e in block.log_densities.values() for t in separate(e, holds(*values)))
    parts = [term.inner for term in terms] + [e for n in block.numeric for e in unknowns.ends(n)]
    plain = bool(block.terms) and not block.conditionals
    plain &= not any(node.observed for node in block.nodes)
    return plain and not any(v.random for part in parts for v in variables(part) - values)
