"""All updates, and the sequence in which a fit applies them."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import sympy as sp

from ...expressions import (
    Expect,
    Param,
    Seen,
    Tensor,
    multiply_out,
    open_array,
    put_in,
    variable_of,
    variables,
)
from ...expressions.budget import within_steps
from ...graph import Graph
from ...lowering import Output, Program, in_statistics, statistics_in
from ..results import ByName
from .normal_equations import solve_linear
from .updates import MOST_SOLVING_STEPS, Update, update


class ParameterStep(NamedTuple):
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

    def _sequence(self, partly_fixed: Collection[str] = ()) -> list[ParameterStep]:
        """Linear blocks, each with its offset; other real parameters; numeric ones; the rest."""
        linear, numeric, rest = [], [], []
        for name, found in self.items():
            if found._solved is None or (name in partly_fixed and found._solved.coupled):
                numeric.append(ParameterStep(found._parameter, None))
            elif found._solved.kind == "linear":
                linear.append(found)
            else:
                rest.append(ParameterStep(found._parameter, found.expr))
        offsets, slopes = sp.sift(linear, _is_offset, binary=True)
        steps = [_best_step(slope, offsets, partly_fixed) for slope in slopes]
        ordered = [step for step in steps if step.jointly_with is None]
        for offset in offsets:
            ordered += [step for step in steps if step.jointly_with == offset._parameter]
            ordered.append(ParameterStep(offset._parameter, offset.expr))
        real, rest = sp.sift(rest, lambda step: step.parameter.domain == "real", binary=True)
        searched = {step.parameter for step in numeric}
        joined = [s for s in real if _shares_an_exponent(self._graph, s.parameter, searched)]
        real = [step for step in real if step not in joined]
        numeric += [ParameterStep(step.parameter, None) for step in joined]
        return ordered + real + numeric + rest

    def _program(self) -> Program:
        for found in self.values():
            found._require_closed_form()
        outputs = []
        for parameter, value, offset in self._sequence():
            joint = f", jointly with {offset.name}" if offset is not None else ""
            objective = "Q + log prior / N" if self[parameter]._has_prior else "Q"
            comment = f"Maximise {objective} over {parameter.name}{joint}."
            outputs.append(Output(parameter.name, value, comment, parameter))
        summary = "One M-step: the new parameters by name. Each update sees those before it."
        return Program("m_step", summary, outputs)


def _shares_an_exponent(graph: Graph, parameter: Param, others: set[Param]) -> bool:
    """In exp(w·x + b), updates of w and b by turns would crawl, and exp(w·x) alone may overflow."""
    arguments = (array for factor in graph.using(parameter) for array in factor.arguments.values())
    exponents = (variables(growth) for array in arguments for growth in array.atoms(sp.exp))
    return any(parameter in held and not others.isdisjoint(held) for held in exponents)


def _is_offset(found: Update) -> bool:
    """Whether the parameter multiplies no node, other than one that selects or masks it."""
    assert found._solved is not None and found._solved.curvature is not None
    bodies = (expect.body for expect in found._solved.curvature.atoms(Expect))
    nodes: list[Any] = [variable_of(part) for body in bodies for part in sp.Mul.make_args(body)]
    return all(isinstance(v, Seen) or getattr(v, "states", None) is not None for v in nodes)


def _best_step(found: Update, offsets: list[Update], masked: Collection[str]) -> ParameterStep:
    """Jointly with the first offset that can follow it. Neither may be `masked` in part."""
    for offset in sorted(offsets, key=lambda offset: offset._parameter.name):
        free = {found._parameter.name, offset._parameter.name}.isdisjoint(masked)
        coupled = free and offset._parameter in variables(found.gradient)
        if coupled and (value := _profiled(found, offset)) is not None:
            return ParameterStep(found._parameter, value, offset._parameter)
    return ParameterStep(found._parameter, found.expr)


@lru_cache(maxsize=4096)
def _profiled(found: Update, offset: Update) -> sp.Expr | None:
    """The maximiser when the offset follows it. Then only central moments are left."""
    gradient, best = in_statistics(found._equation), in_statistics(offset.expr)
    if any(statistic.is_open for statistic in statistics_in(gradient, best)):
        return None
    own, entry = open_array(best)
    at, gradient = open_array(gradient)
    gradient = put_in(gradient, {offset._parameter: Tensor(multiply_out(entry), *own)})
    solution = within_steps(
        lambda: solve_linear(multiply_out(gradient), found._parameter, at), MOST_SOLVING_STEPS
    )
    return None if solution is None else Tensor(solution.value, *at)
