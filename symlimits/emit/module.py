"""The text of the module: the updates of q, the M-step, the free energy and the loop."""

import ast
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import sympy as sp

from ..derive.expectations.gaussian_integrals import GaussianIntegral
from ..derive.m_step.sequence import MStep
from ..derive.posterior.blocks import LatentBlock
from ..derive.posterior.description import describe
from ..derive.posterior.exponential_form import entry_of
from ..derive.posterior.free_form import DRAWS, FreeFormBlock
from ..derive.posterior.gaussian import GaussianBlock
from ..derive.posterior.plan import PosteriorPlan
from ..derive.posterior.unknowns import level_of
from ..derive.program import EMProgram, program_for
from ..derive.results import listed
from ..errors import SymlimitsError
from ..expressions import Expect, Scope, Tensor, Variable, fresh_indices, replace_parts, variables
from ..lowering import Statistic, in_statistics, moment, statistics_in
from ..lowering.backends import ALGORITHM, preamble
from ..lowering.block import ascii_name
from ..lowering.statistics import is_random_matrix
from ..printing.plain import in_ascii
from .free_form import FreeFormWriter
from .function import AlgorithmFunction, formula, given
from .gaussian import GaussianWriter
from .parts import BlockWriter, slot

_SWEEPS = 10


def module_text(plan: PosteriorPlan, m_step: MStep, dims: Mapping[str, Any]) -> str:
    _require_closed_forms(plan, m_step)
    return _Module(plan, m_step, dims).text()


def _require_closed_forms(plan: PosteriorPlan, m_step: MStep) -> None:
    graph = plan.unknowns.graph
    if graph.functions:
        raise SymlimitsError(
            f"The function {next(iter(graph.functions))!r} is unspecified, so no algorithm can "
            "be exported. Export free_energy() instead."
        )
    if len(graph.lengths) > 1 or not any(v.per_step or not graph.lengths for v in given(graph)):
        raise SymlimitsError(
            "An exported algorithm needs data, which shows one length for all repeated nodes."
        )
    for block in plan.blocks or [LatentBlock(tuple(graph.latents))]:
        numeric = () if isinstance(block, GaussianBlock) and block.is_optimal else block.nodes
        if numeric := block.numeric if isinstance(block, FreeFormBlock) else numeric:
            raise SymlimitsError(
                f"The q of {listed(repr(node.name) for node in numeric)} has no closed form to "
                "export. Choose another posterior=, or export free_energy() instead."
            )
    bounded = {
        variable for factor in plan.unknowns.bounded_factors for variable in factor.variables
    }
    steps = m_step._sequence()
    if numeric_steps := [p.name for p, value, _ in steps if value is None or p in bounded]:
        raise SymlimitsError(
            f"The update of {listed(map(repr, numeric_steps))} has no closed form to export. "
            f"Hold it with algorithm(fixed={numeric_steps})."
        )


def _writer(program: EMProgram, block: LatentBlock) -> BlockWriter:
    if isinstance(block, FreeFormBlock):
        return FreeFormWriter(program, block)
    assert isinstance(block, GaussianBlock)
    return GaussianWriter(program, block)


class _Module:
    def __init__(self, plan: PosteriorPlan, m_step: MStep, dims: Mapping[str, Any]) -> None:
        self.plan, self.m_step, self.dims, self.graph = plan, m_step, dims, plan.unknowns.graph
        program = program_for(plan.unknowns, plan.blocks)
        self.parts: list[Any] = [_writer(program, block) for block in plan.blocks]
        rules = tuple(part.rule for part in self.parts if isinstance(part, FreeFormWriter))
        self._program = replace(program, rules=rules)
        self._numeric = {DRAWS}.union(
            *(c.quadrature for b in plan.blocks for c in getattr(b, "conditionals", ()))
        )
        # States come last: they can start at random, and then tell the other blocks apart.
        self.parts.sort(key=lambda p: (bool(getattr(p, "states", ())), p.level is not Scope.SHARED))
        self._unshown = [
            name
            for name, dim in self.graph.dims.items()
            if dim not in (*self.graph.lengths, self.graph.n_points)
            and not any(dim in v.shape for v in (*self.graph.params.values(), *given(self.graph)))
        ]
        self._passed = ", dims=dims" * bool(self._unshown)

    def mean(self, expr: sp.Expr) -> sp.Expr:
        mean = self._program.mean(expr)
        if not self._numeric.isdisjoint(variables(mean)) or mean.has(GaussianIntegral):
            hidden = sorted(repr(v.name) for v in variables(expr) & self.plan.unknowns.variables)
            raise SymlimitsError(
                f"A mean under the q of {listed(dict.fromkeys(hidden))} has no closed form to "
                "export. Choose another posterior=, or hold the parameters that need it."
            )
        for part in self.parts:
            mean = part.renamed(mean) if isinstance(part, GaussianWriter) else mean
        return mean

    def _resolved(self, expr: sp.Expr) -> sp.Expr:
        return replace_parts(expr, Expect, lambda e: Expect(self.mean(e.body), e.scope))

    def _function(self, reads: list[BlockWriter]) -> AlgorithmFunction:
        function = AlgorithmFunction(self.graph, self.dims)
        for part in self.parts:
            part.prepare(function)
        for part in reads:
            part.read(function)
        return function

    def _define(
        self, name: str, arguments: str, doc: str, body: list[str], public: bool = True
    ) -> str:
        """A public function takes the data as the user has it."""
        reads = public and bool(self.graph.lengths)
        arguments += ", groups=None" * reads + ", dims=None" * bool(self._unshown)
        return _text(
            f"{name}({arguments})", doc, ["data = in_rows(data, groups, REPEATED)"] * reads + body
        )

    def text(self) -> str:
        functions = [*self._e_step(), self._m_step(), self._free_energy(), self._fit()]
        constants = ['__all__ = ["fit", "e_step", "m_step", "free_energy"]']
        if self.graph.lengths:
            ranks = {v.name: len(v.shape) for v in given(self.graph) if level_of(v) is Scope.STEP}
            constants.append(f"REPEATED = {ranks}  # the number of axes of one row")
        used = {n.id for n in ast.walk(ast.parse("\n".join(functions))) if isinstance(n, ast.Name)}
        parts = [f"{self._docstring()}\n\n{preamble(ALGORITHM, used)}", "\n".join(constants)]
        return "\n\n\n".join([*parts, *functions]) + "\n"

    def _docstring(self) -> str:
        lines = [
            "EM for this network, derived by symlimits. This module stands alone: call `fit`.",
            "",
        ]
        for factor in (*self.graph.priors, *self.graph.factors):
            arguments = ", ".join(formula(name, a) or name for name, a in factor.arguments.items())
            scope = {
                Scope.POINT: "",
                Scope.NEXT: "later steps",
                Scope.FIRST: "first step",
                Scope.STEP: "repeated",
            }.get(factor.scope, "shared")
            line = f"    {factor.node.name} ~ {factor.family.name}({arguments})"
            lines.append(line + f"  [{scope}]" * bool(scope))
        if self.parts:
            lines += [
                "",
                *textwrap.wrap(describe(self.plan) + " It is a dict of these arrays:", 96),
            ]
        rows = {
            Scope.POINT: ["points"],
            Scope.STEP: ["rows"],
            Scope.NEXT: ["rows but the first of each point"],
        }
        for variable, level, _ in (stored for part in self.parts for stored in part.stored):
            shape = ", ".join([*rows.get(level, []), *map(str, variable.axes)])
            lines.append(f"    {variable.name}: ({shape})")
        lines += ["", "In the comments, <.> is the mean over q and the data."]
        return '"""' + in_ascii("\n".join(lines)).replace("\\", "\\\\").replace('"', "'") + '\n"""'

    # The E-step

    def _e_step(self) -> Iterator[str]:
        if self.plan.needs_one_sweep:
            function = self._function([])
            new = {k: v for part in self.parts for k, v in part.update(function, self.mean).items()}
            doc = "The posterior, as a dict of arrays."
            yield self._define("e_step", "data, params", doc, function.body(_as_dict(new)))
            return
        names = [ascii_name("update_" + "_".join(n.name for n in p.nodes)) for p in self.parts]
        for name, part in zip(names, self.parts, strict=True):
            yield from self._update(name, part)
        yield self._first_q(names)
        calls = [f"    q.update({name}(data, params, q{self._passed}))" for name in names]
        body = [f"q = first_q(data, params, q{self._passed})", "for _ in range(n_sweeps):", *calls]
        doc = "Coordinate ascent on F, from q or from a random start."
        yield self._define(
            "e_step", f"data, params, q=None, n_sweeps={_SWEEPS}", doc, [*body, "return q"]
        )

    def _update(self, name: str, part: Any) -> Iterator[str]:
        function = self._function([other for other in self.parts if other is not part])
        body = function.body(_as_dict(part.update(function, self.mean)))
        nodes = in_ascii(listed(node.name for node in part.nodes))
        if not (isinstance(part, FreeFormWriter) and part.statements.entry_by_entry and part.unit):
            doc = f"The best q of {nodes}, given the rest of q."
            yield self._define(name, "data, params, q", doc, body, public=False)
            return
        doc = f"The best q of each entry of {nodes}, given the rest of q."
        yield self._define(f"{name}_entries", "data, params, q", doc, body, public=False)
        lines, at = [], [f"i{n}" for n in range(part.rank)]
        for variable, level, _ in part.stored:
            by_state = variable in (new.variable for new in part.named.values()) and part.states
            lead = [":"] * ((level is not Scope.SHARED) + bool(by_state))
            key = f"[{variable.name!r}][{', '.join(lead + at)}]"
            lines.append(f"    q{key} = new{key}")
        axes = f"{len(lead)}:{len(lead) + part.rank}"
        body = [
            "q = {name: np.array(array) for name, array in q.items()}",
            f"for {', '.join(at)}, in np.ndindex(q[{variable.name!r}].shape[{axes}]):",
            f"    new = {name}_entries(data, params, q{self._passed})",
            *lines,
            "return q",
        ]
        doc = "The entries depend on each other, so only one at a time may change."
        yield self._define(name, "data, params, q", doc, body, public=False)

    def _first_q(self, names: list[str]) -> str:
        function = self._function([])
        layout = {
            variable.name: f"({start!r}, {function.shape(variable.axes, level)})"
            for part in self.parts
            for variable, level, start in part.stored
        }
        named = function.block.name(_as_dict(layout), "layout")
        *body, last = function.body(named)
        body.append(f"q, given = starting_values({last.removeprefix('return ')}, q)")
        for name, part in zip(names, self.parts, strict=True):
            body.append(
                f"if not given.issuperset({[stored.variable.name for stored in part.stored]}):"
            )
            body.append(f"    q.update({name}(data, params, q{self._passed}))")
        doc = (
            "A whole q. The blocks that `q` lacks are updated once, from it and from random values."
        )
        return self._define("first_q", "data, params, q", doc, [*body, "return q"], public=False)

    # The M-step, F and the loop

    def _m_step(self) -> str:
        function, new = self._function(self.parts), {}
        for parameter, value, offset in self.m_step._sequence():
            comment = formula(parameter.name, value) or f"The update of {parameter.name}"
            if any(map(is_random_matrix, variables(value))):
                value = in_statistics(value)  # which keeps a trace whole, as its mean needs
            for statistic in statistics_in(value):
                self._measure(function, statistic)
            comment += f", jointly with {offset.name}" if offset is not None else ""
            variable = slot(f"{parameter.name}_new", parameter.axes, Scope.SHARED)
            new[parameter.name] = function.define(
                variable, self._resolved(value), Scope.SHARED, comment
            )
            function.hold(parameter, new[parameter.name], Scope.SHARED)
        result = "{" + ", ".join(["**params", *(f"{k!r}: {v}" for k, v in new.items())]) + "}"
        doc = "The parameters that maximise F. Each update sees those before it."
        return self._define("m_step", "data, params, q", doc, function.body(result))

    def _measure(self, function: AlgorithmFunction, statistic: Statistic) -> None:
        """A probability, or a mean or a covariance under its weight."""
        if statistic in function.held and not statistic.is_open:
            return
        at, scope = fresh_indices(statistic.axes), statistic.scope
        weight, *features = (entry_of(a, at) for a in (statistic.weight, *statistic.features))
        if len(features) == 2:
            features = [feature - moment(weight, [feature], scope) for feature in features]
        mass = moment(weight, [], scope) if features else 1
        array, resolved = (
            Tensor(Expect(body, scope) / mass, *at)
            for body in (sp.Mul(weight, *features), self.mean(sp.Mul(weight, *features)))
        )
        for needed in statistics_in(array):
            self._measure(function, needed)
        function.define(statistic, resolved, Scope.SHARED, formula(statistic.name, array))

    def _free_energy(self) -> str:
        function, graph, terms = self._function(self.parts), self.graph, []
        for node in (*graph.nodes.values(), *(prior.node for prior in graph.priors)):
            factors = [f for f in (*graph.factors, *graph.priors) if f.node == node]
            means = (self.mean(self.plan.unknowns.log_density(f).bound) for f in factors)
            energy = sp.Add(
                *(f.count * Expect(m, f.scope) for f, m in zip(factors, means, strict=True))
            )
            bound = "A lower bound on " * any(
                factor in self.plan.unknowns.bounded_factors for factor in factors
            )
            comment = f"{bound}<log p({node.name} | its parents)>"
            terms.append(
                function.define(Variable(f"log_p_{node.name}"), energy, Scope.SHARED, comment)
            )
        for part in self.parts:
            since, names = function.block.mark(), [node.name for node in part.nodes]
            code, comment = part.entropy(function, self.mean), f"H[q({', '.join(names)})]"
            terms.append(function.block.name(code, "_".join(["entropy", *names]), comment, since))
        doc = "F, the lower bound on the log evidence, in nats for each data point."
        return self._define(
            "free_energy", "data, params, q", doc, function.body(f"float({' + '.join(terms)})")
        )

    def _fit(self) -> str:
        passed, carried = self._passed, ", q" * (not self.plan.needs_one_sweep)
        measure = f"free_energy(data, params, q{passed})"
        body = ["data = in_rows(data, groups, REPEATED)"] * bool(self.graph.lengths)
        body += [
            f"q = e_step(data, params{carried}{passed})",
            f"history = [{measure}]",
            "for _ in range(n_iter):",
            f"    params = m_step(data, params, q{passed})",
            f"    q = e_step(data, params{carried}{passed})",
            f"    history.append({measure})",
            "return params, np.array(history)",
        ]
        notes = [
            "The parameters after `n_iter` iterations, and F at the start and after each.",
            "",
            "`data` and `params` are dicts of arrays by name. Categorical data holds ints from 0.",
        ]
        notes += ["`groups` labels each row of long data with its data point."] * bool(
            self.graph.lengths
        )
        notes += [f"`dims` gives the size of {listed(self._unshown or [''])}."] * bool(
            self._unshown
        )
        notes += ["`q` is where the first E-step starts: all its arrays, or some."] * bool(carried)
        signature = "fit(data, params, n_iter=100, groups=None, dims=None, q=None)"
        return _text(signature, "\n".join(notes) + "\n", body)


def _as_dict(codes: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key!r}: {code}" for key, code in codes.items()) + "}"


def _text(signature: str, doc: str, body: list[str]) -> str:
    lines = "\n".join([f'"""{doc}"""', *body])
    return f"def {signature}:\n{textwrap.indent(lines, '    ')}"
