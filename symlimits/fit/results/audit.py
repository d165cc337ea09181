"""The figures of a fit, at parameters that someone else's code learned."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ...derive import Q_ENTROPY
from ...errors import SymlimitsError
from ...lowering import Values, in_statistics
from ...printing import Paragraph, Table
from .. import setup
from ..data.forms import Bundle
from ..engines.base import Setting
from ..engines.given import GivenPosterior, dims_shown, read_factors
from ..initialise.parameters import beginning
from ..m_step.maximiser import out_of_range
from ..options import MIN_VARIANCE, require
from ..parallel.threads import computing
from ..problem import Estimate, Problem
from .fit import Figures, FittedNetwork, figures_of

_FALSE_ALARMS = 1e-3  # how often our own draws may make a stationary point look as if it moved
_FIGURES = {"free_energy": "F", "Q": "Q", "Q_bar": "Q̄"}


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Figures):
    """The result of `Network.audit`.

    `updates` has each parameter's maximiser with the others held, and `moves` how far that is.
    `standard_errors` is None where nothing was sampled. Else it has those of "Q", "Q_bar" and
    "free_energy", and dicts of them for "gaps" and "updates".
    """

    updates: dict[str, np.ndarray]
    moves: dict[str, float]
    stationary: bool
    standard_errors: dict[str, Any] | None
    _tol: float
    _notes: tuple[str, ...]

    def _blocks(self) -> list[Paragraph | Table]:
        by = "with your posterior" if self.engine == "given" else f"by the {self.engine} engine"
        blocks: list = [Paragraph(f"Audit {by}."), Table(self._rows())]
        blocks += map(Paragraph, self._notes)
        if not self.moves:
            return [*blocks, Paragraph("There is no update by which to judge a parameter.")]
        if self.stationary:
            return [*blocks, Paragraph(f"Stationary: no update moves by more than {self._tol:g}.")]
        rows = [["parameter", "given", "update", "relative move"]]
        for name in sorted(self.moves, key=lambda name: -self.moves[name]):
            if not self.moves[name] <= self._tol:
                rows.append([*self._worst_entry(name), f"{self.moves[name]:.1e}"])
        heading = Paragraph("Not stationary. The entry that moves most, for each:")
        return [*blocks, heading, Table(rows)]

    def _rows(self) -> list[list[str]]:
        if self.engine != "given":
            return super()._rows()
        errors = self.standard_errors or {"gaps": {}}
        rows = [(label, getattr(self, name), errors.get(name)) for name, label in _FIGURES.items()]
        rows += [(f"gap of {n}", gap, errors["gaps"].get(n)) for n, gap in self.gaps.items()]
        shown = ([label, _with_error(value, error, 9)] for label, value, error in rows)
        return [["figure", "nats per data point"], *shown]

    def _worst_entry(self, name: str) -> list[str]:
        given, update = np.asarray(self.params[name]), np.asarray(self.updates[name])
        size = np.abs(given) + np.abs(update) + 1e-3 * np.abs(given).mean() + 1e-300
        errors = self.standard_errors["updates"] if self.standard_errors else {}
        error = np.broadcast_to(np.nan_to_num(errors.get(name, 0.0)), given.shape)
        at = np.unravel_index(np.argmax((np.abs(update - given) - 3 * error) / size), given.shape)
        label = f"{name}{list(map(int, at))}" if at else name
        return [label, f"{given[at]:.7g}", _with_error(update[at], error[at], 7)]


def _with_error(value: float | None, error: float | None, digits: int) -> str:
    if value is None:
        return "not known from samples"
    exact = not (error and error > 1e-12 * abs(value))
    return f"{value:.{digits}g}" if exact else f"{value:.6g} ± {error:.2g}"


def audit(
    network: FittedNetwork,
    data: Bundle,
    params: Mapping,
    dims: Mapping | None,
    fixed: object,
    posterior: object,
    functions: Mapping | None,
    tol: float,
) -> Audit:
    """Runs one E-step at `params`, or takes the user's q, and evaluates each update there."""
    graph = network._graph
    require("tol", tol, Real, 0)
    held = frozenset(graph.param_names(fixed, "fixed"))
    if isinstance(posterior, Mapping):
        dims = dims_shown(graph, posterior, dims)
    elif not isinstance(posterior, str | list | tuple):
        raise SymlimitsError(
            "posterior is the name of an E-step, or your own q as a dict by latent, such as "
            f'{{"z": sl.Normal(means, var=variances)}}, not {type(posterior).__name__}.'
        )
    with computing():
        setting, values = setup.at_params(graph, data, params, held, dims, functions)
        if isinstance(posterior, Mapping):
            setting, factors = read_factors(setting, posterior, values)
            estimate = _under(GivenPosterior(setting, factors), setting, values)
        else:
            problem = Problem(setting, posterior)
            floors = setting.maximiser({}, MIN_VARIANCE).floors
            _, shared = beginning(setting, values, floors, np.random.default_rng(0), 0)
            estimate = problem.settled(values, min(problem.engine.tol, tol / 100), None, shared)
        found = _findings(estimate)
        errors, slack, notes = _monte_carlo(estimate, found["updates"])
        moves = _moves(estimate, found["updates"], slack)
    if unjudged := [p.name for p in setting.plan.learned if p.name not in moves]:
        notes.append(f"No update is known for {', '.join(unjudged)}, so that is not judged.")
    found.update(moves=moves, stationary=all(move <= tol for move in moves.values()))
    return Audit(network, **found, standard_errors=errors, _tol=tol, _notes=tuple(notes))


def _under(engine: GivenPosterior, setting: Setting, values: Values) -> Estimate:
    """Takes the figures under the user's q. The engine gives only its entropy, so Q is added."""
    estimate = Problem(setting, engine.posterior, engine).e_step(values)
    energy = estimate.figures["Q"]
    if not abs(energy) < 1e150:
        raise SymlimitsError(
            "Q is not finite under your posterior: it gives weight to values of the latents at "
            "which the network has no density."
        )
    total = estimate.total.free_energy + energy * estimate.problem.dataset.total_weight
    return replace(estimate, total=estimate.total._replace(free_energy=total))


def _findings(estimate: Estimate) -> dict[str, Any]:
    found = {**figures_of(estimate), "updates": _updates(estimate)}
    if getattr(estimate.problem.engine, "has_samples", False):
        found["free_energy"] = None
        found["statistics"].pop(Q_ENTROPY.name, None)
    return found


def _monte_carlo(estimate: Estimate, updates: dict) -> tuple[dict | None, dict, list[str]]:
    """The standard errors, how far noise alone may move each update, and a note on both."""
    engine, setting = estimate.problem.engine, estimate.problem.setting
    if not (isinstance(engine, GivenPosterior) and engine.draws):
        return None, {}, []
    runs = [_findings(_under(batch, setting, estimate.params)) for batch in engine.batches()]

    def error(results: list[Any]) -> Any:
        if results[0] is None:
            return None
        if isinstance(results[0], dict):
            return {name: error([result[name] for result in results]) for name in results[0]}
        return np.sqrt(np.var(results, axis=0) / np.float64(len(runs) - 1))

    errors = {name: error([run[name] for run in runs]) for name in (*_FIGURES, "gaps", "updates")}
    if engine.has_samples:  # they are the q that is audited, so they get no allowance
        note = "± is one standard error." if len(runs) > 1 else "One gives no standard error."
        return errors, {}, [f"Means over your {engine.draws} samples for each point. {note}"]
    entries = sum(map(np.size, updates.values()))
    width = -stdtrit(len(runs) - 1, _FALSE_ALARMS / (2 * max(entries, 1)))
    note = (
        f"Monte Carlo with {engine.draws} seeded draws for each point; ± is one standard error. "
        f"A move counts only as far as it exceeds {width:.1f} of them."
    )
    return errors, {name: width * own for name, own in errors["updates"].items()}, [note]


def _updates(estimate: Estimate) -> dict[str, np.ndarray]:
    """Finds each parameter's maximiser of Q with the others held, where an update is known."""
    setting, values = estimate.problem.setting, estimate.values
    maximise, updates = setting.maximiser({}, 0.0), {}
    for parameter in setting.plan.learned:
        name, update = parameter.name, setting.plan.updates[parameter]
        if update.closed_form and not out_of_range(in_statistics(update.expr), values):
            new = maximise.closed_form(parameter, in_statistics(update.expr), values, estimate)
        elif update.gradient is not None:
            new = maximise.ascend(parameter, values, estimate)
        else:
            continue
        updates[name] = np.array(new, dtype=float)[()]
    return updates


def _moves(estimate: Estimate, updates: Values, slack: Values) -> dict[str, float]:
    """How far each update moves: relative to an entry, or to its natural unit if it is near 0."""
    setting, values = estimate.problem.setting, estimate.values
    maximise, moves = setting.maximiser({}, 0.0), {}
    curvatures = maximise.curvatures(values)
    for name, new in updates.items():
        old, bijector, curvature = values[name], maximise.bijectors[name], curvatures.get(name, 1)
        domain = setting.graph.params[name].domain
        if name in slack:
            new = np.clip(old, new - slack[name], new + slack[name])
        size = np.abs(old) * bijector.scale(old, curvature) if domain == "real" else 1
        bounded = np.clip(new, 0, 1) if domain in ("unit", "simplex") else new
        distances = bijector.distance(old, bounded, curvature)
        moves[name] = float(np.max(distances / np.maximum(size, 1)))
    return moves
