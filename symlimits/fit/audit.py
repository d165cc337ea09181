"""The figures of a fit, at parameters that someone else's code learned."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..lowering import in_statistics
from ..printing import Paragraph, Table
from . import setup
from .floors import Floors
from .maximiser import Maximiser
from .options import require
from .problem import Estimate, Problem
from .quasi_newton import QuasiNewton
from .result import Figures, figures_of
from .threads import computing


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Figures):
    """`updates` has each parameter's maximiser with the others held, and `moves` how far that is."""

    updates: dict[str, Any]
    moves: dict[str, float]
    stationary: bool
    _tol: float

    def _blocks(self) -> list[Any]:
        blocks: list[Any] = [Paragraph(f"Audit by the {self.engine} engine."), Table(self._rows())]
        if self.stationary:
            return [*blocks, Paragraph(f"Stationary: no update moves by more than {self._tol:g}.")]
        rows = [["parameter", "given", "update", "relative move"]]
        for name in sorted(self.moves, key=lambda name: -self.moves[name]):
            if self.moves[name] > self._tol:
                given, update = np.asarray(self.params[name]), np.asarray(self.updates[name])
                at = np.unravel_index(
                    np.argmax(np.abs(update - given) / _size(given, update)), given.shape
                )
                label = name + str(list(map(int, at))) * bool(at)
                rows.append(
                    [label, f"{given[at]:.7g}", f"{update[at]:.7g}", f"{self.moves[name]:.1e}"]
                )
        return [
            *blocks,
            Paragraph("Not stationary. The entry that moves most, for each:"),
            Table(rows),
        ]


def _size(given: np.ndarray, update: np.ndarray) -> np.ndarray:
    return np.abs(given) + np.abs(update) + 1e-3 * np.abs(given).mean() + 1e-300


def audit(
    network: Any,
    data: Any,
    params: Any,
    dims: Any,
    fixed: Any,
    posterior: Any,
    functions: Any,
    tol: float,
) -> Audit:
    graph = network._graph
    require("tol", tol, Real, 0)
    held = frozenset(graph.param_names(fixed, "fixed"))
    with computing():
        setting, values = setup.at_params(graph, data, params, held, dims, functions)
        problem = Problem(setting, posterior)
        estimate = problem.settled(values, min(problem.engine.tol, tol / 100))
        updates, moves = _updates(estimate)
        stationary = all(move <= tol for move in moves.values())
        return Audit(
            network,
            **figures_of(estimate),
            updates=updates,
            moves=moves,
            stationary=stationary,
            _tol=tol,
        )


def _updates(estimate: Estimate) -> tuple[dict[str, Any], dict[str, float]]:
    setting, values = estimate.problem.setting, estimate.values
    floors = Floors(setting.graph, setting.survey, setting.constants, 0.0)
    maximise = Maximiser(setting.plan, setting.constants, {}, floors)
    curvatures, updates, moves = maximise.curvatures(values), {}, {}
    for parameter in setting.plan.learned:
        name, update = parameter.name, setting.plan.updates[parameter]
        if update.closed_form:
            new = maximise.closed_form(parameter, in_statistics(update.expr), values)
        elif update.gradient is not None:
            found = maximise.ascend([parameter], values, estimate, QuasiNewton(), fully=True)
            new = found.get(name, values[name])
        else:
            continue
        updates[name] = np.array(new, dtype=float)[()]
        # Relative to the entry, or to its natural unit if it is near 0.
        unit = maximise.charts[name].scale(values[name], curvatures.get(name, 1))
        size = np.maximum(1, np.abs(values[name]) * unit) if parameter.domain == "real" else 1
        bounded = np.clip(new, 0, 1) if parameter.domain in ("unit", "simplex") else new
        distance = maximise.charts[name].distance(values[name], bounded, curvatures.get(name, 1))
        moves[name] = float(np.max(distance / size))
    return updates, moves
