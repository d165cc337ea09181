"""All updates, and the sequence in which a fit applies them."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import sympy as sp

from ..expressions import (
    Expect,
    Param,
    Seen,
    Tensor,
    multiply_out,
    open_array,
    replace_entries,
    substitute,
    variable_of,
    variables,
)
from ..graph import Graph
from ..lowering import Output, Program, in_statistics, statistics_in
from .linear import solve_linear
from .results import ByName
from .updates import Update, update


class Step(NamedTuple):
    """One assignment of an M-step. Without a `value`, the parameter is found numerically."""

    parameter: Param
    value: sp.Expr | None
    jointly_with: Param | None = None


class MStep(ByName[Update]):
    """The update of each parameter that is learned."""

    _kind = "learned parameter"

    def __init__(self, graph: Graph, fixed: Collection[str]) -> None:
        learned = [p for name, p in graph.params.items() if name not in fixed]
        super().__init__({parameter.name: update(graph, parameter) for parameter in learned})
        self._graph = graph

    def _sequence(self, partly_fixed: Collection[str] = ()) -> list[Step]:
        """Linear blocks, each with its offset; other real parameters; numeric ones; the rest."""
        linear, numeric, rest = [], [], []
        for name, found in self.items():
            if found._solved is None or (name in partly_fixed and found._solved.coupled):
                numeric.append(Step(found._parameter, None))
            elif found._solved.kind == "linear":
                linear.append(found)
            else:
                rest.append(Step(found._parameter, found.expr))
        offsets = [found for found in linear if _is_offset(found)]
        joinable = {o._parameter: o for o in offsets if o._parameter.name not in partly_fixed}
        groups: dict[Param | None, list[Step]] = {None: [], **{o._parameter: [] for o in offsets}}
        for found in linear:
            if not _is_offset(found):
                free = found._parameter.name not in partly_fixed
                step = _best_step(found, joinable if free else {})
                groups[step.jointly_with].append(step)
        for offset in offsets:
            groups[offset._parameter].append(Step(offset._parameter, offset.expr))
        real = [step for step in rest if step.parameter.domain == "real"]
        rest = [step for step in rest if step.parameter.domain != "real"]
        return [step for group in groups.values() for step in group] + real + numeric + rest

    def _program(self) -> Program:
        for found in self.values():
            found._require_closed_form()
        outputs = []
        for parameter, value, offset in self._sequence():
            joint = f", jointly with {offset.name}" if offset is not None else ""
            comment = f"Maximise Q over {parameter.name}{joint}."
            outputs.append(Output(parameter.name, value, comment, parameter))
        summary = "One M-step: the new parameters by name. Each update sees those before it."
        return Program("m_step", summary, outputs)


def _is_offset(found: Update) -> bool:
    """Whether the parameter multiplies no node, other than one that selects or masks it."""
    assert found._solved is not None and found._solved.curvature is not None
    bodies = (expect.body for expect in found._solved.curvature.atoms(Expect))
    nodes: list[Any] = [variable_of(part) for body in bodies for part in sp.Mul.make_args(body)]
    return all(
        isinstance(node, Seen) or getattr(node, "states", None) is not None for node in nodes
    )


def _best_step(found: Update, offsets: dict[Param, Update]) -> Step:
    assert found.gradient is not None
    for offset in sorted(variables(found.gradient) & offsets.keys(), key=lambda p: p.name):
        if (value := _profiled(found, offsets[offset])) is not None:
            return Step(found._parameter, value, offset)
    return Step(found._parameter, found.expr)


@lru_cache(maxsize=4096)
def _profiled(found: Update, offset: Update) -> sp.Expr | None:
    """The maximiser when the offset follows it. Then only central moments are left."""
    assert found._solved is not None
    slope, best = in_statistics(found._solved.equation), in_statistics(offset.expr)
    if any(statistic.is_open for statistic in statistics_in(slope, best)):
        return None
    own, entry = open_array(best)
    entry = multiply_out(entry)
    at, slope = open_array(slope)
    slope = replace_entries(
        slope,
        offset._parameter,
        lambda *indices: substitute(entry, dict(zip(own, indices, strict=True))),
    )
    solution = solve_linear(multiply_out(slope), found._parameter, at)
    return None if solution is None else Tensor(solution.value, *at)
