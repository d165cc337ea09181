"""The text of the module: the loop, the updates of q, the M-step, F, and last their helpers."""

import ast
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from ..derive.m_step.sequence import MStep
from ..derive.results import listed
from ..errors import SymlimitsError
from ..expressions import Scope, Variable
from ..listing import Listing, Part
from ..lowering.backends import ALGORITHM, preamble
from ..lowering.block import ascii_name
from ..printing.sums import depth
from .function import AlgorithmFunction, formula, given, has_rows

_SCOPES = {
    Scope.NEXT: "later steps",
    Scope.FIRST: "first step",
    Scope.STEP: "repeated",
    Scope.SHARED: "shared",
}
_ROWS = {Scope.POINT: "points", Scope.STEP: "rows", Scope.NEXT: "rows but the first of each point"}
_READ_ROWS = "data = in_rows(data, groups, REPEATED)"


class Module:
    def __init__(
        self, listing: Listing, m_step: MStep, dims: Mapping[str, int], about_q: str
    ) -> None:
        self.listing, self.m_step, self.dims, self.graph = listing, m_step, dims, listing.graph
        graph, self._is_exact = listing.graph, not listing.is_iterative
        self._about_q = about_q
        if graph.functions:
            raise SymlimitsError(
                f"The function {next(iter(graph.functions))!r} is unspecified, so no algorithm can "
                "be exported. Export free_energy() instead."
            )
        if len(graph.lengths) > 1 or not given(graph):
            raise SymlimitsError("An exported algorithm needs data, and one length for all chains.")
        # States come last: they can start at random, and then tell the other blocks apart.
        in_turn = sorted(listing.parts, key=lambda p: (p.has_states, p.level is not Scope.SHARED))
        self.parts = listing.parts if self._is_exact else in_turn
        shown = {size for v in (*graph.params.values(), *given(graph)) for size in v.shape}
        shown |= {graph.n_points, *(graph.lengths if has_rows(graph) else ())}
        self._unshown = [name for name, dim in graph.dims.items() if dim not in shown]
        self._passed = ", dims=dims" if self._unshown else ""

    def text(self) -> str:
        functions = [self._fit(), *self._e_step(), self._m_step(), self._free_energy()]
        constants = ['__all__ = ["fit", "e_step", "m_step", "free_energy"]']
        if ranks := {v.name: len(v.shape) for v in given(self.graph) if v.per_step}:
            constants.append(f"REPEATED = {ranks}  # the number of axes of one row")
        used = {n.id for n in ast.walk(ast.parse("\n".join(functions))) if isinstance(n, ast.Name)}
        imports, _, helpers = preamble(ALGORITHM, used).partition("\n\n\n")
        head = "\n\n".join([self._docstring(), imports, "\n".join(constants)])
        return "\n\n\n".join([head, *functions, "# Helpers, which know no model", helpers]) + "\n"

    def _docstring(self) -> str:
        lines = ["EM for this network, derived by symlimits. It stands alone: call `fit`.", ""]
        for factor in (*self.graph.priors, *self.graph.factors):
            arguments = ", ".join(formula(name, a) or name for name, a in factor.arguments.items())
            scope = f"  [{_SCOPES[factor.scope]}]" if factor.scope in _SCOPES else ""
            lines.append(f"    {factor.node.name} ~ {factor.family.name}({arguments}){scope}")
        if self.parts:
            lines += ["", *textwrap.wrap(f"{self._about_q} It is a dict of these arrays:", 96)]
        for array in (array for part in self.parts for array in part.stored):
            sizes = [getattr(size, "name", str(size)).split(": ")[-1] for size in array.axes]
            shape = ", ".join([_ROWS[array.level], *sizes] if array.level in _ROWS else sizes)
            lines.append(f"    {array.name}: ({shape})  {array.meaning.replace('$', '')}".rstrip())
        lines.append(
            "\nIn comments, n counts the data points, and a length without [n] is the mean."
        )
        return '"""' + "\n".join(lines).replace("\\", "\\\\").replace('"', "'") + '\n"""'

    def _define(
        self, name: str, arguments: str, doc: str, body: list[str], public: bool = True
    ) -> str:
        """A public function takes the data as the user has it."""
        if public and has_rows(self.graph):
            arguments, body = f"{arguments}, groups=None", [_READ_ROWS, *body]
        return _text(f"{name}({arguments}{', dims=None' if self._unshown else ''})", doc, body)

    # The E-step

    def _e_step(self) -> Iterator[str]:
        if self._is_exact:
            function = AlgorithmFunction(self.listing, self.dims, [])
            function.run(statement for part in self.parts for statement in part.statements)
            result = _as_dict(function, (array for part in self.parts for array in part.stored))
            doc = "The posterior, as a dict of arrays."
            yield self._define("e_step", "data, params", doc, function.body(result))
            return
        names = [ascii_name("update_" + "_".join(n.name for n in p.nodes)) for p in self.parts]
        calls = [f"    q.update({name}(data, params, q{self._passed}))" for name in names]
        body = [f"q = first_q(data, params, q{self._passed})", "for _ in range(n_sweeps):", *calls]
        doc = "Coordinate ascent on F, from q or from a random start."
        yield self._define("e_step", "data, params, q=None, n_sweeps=10", doc, [*body, "return q"])
        for name, part in zip(names, self.parts, strict=True):
            yield from self._update(name, part)
        function = AlgorithmFunction(self.listing, self.dims, [])
        layout = {a.name: (a.domain, (a.level, *a.axes)) for p in self.parts for a in p.stored}
        *body, last = function.body(function.block.name(function.code(layout), "layout"))
        body.append(f"q, given = starting_values({last.removeprefix('return ')}, q)")
        for call, part in zip(calls, self.parts, strict=True):
            body += [f"if not given.issuperset({[array.name for array in part.stored]}):", call]
        doc = "A whole q. Each block that `q` lacks is updated once, from it and random values."
        yield self._define("first_q", "data, params, q", doc, [*body, "return q"], public=False)

    def _update(self, name: str, part: Part) -> Iterator[str]:
        starts_anew = part.block.is_optimal and not self.listing.held
        reads = [other for other in self.parts if other is not part or not starts_anew]
        function = AlgorithmFunction(self.listing, self.dims, reads)
        function.run(part.statements)
        nodes = listed(node.name for node in part.nodes)
        if part.coupled_axes:
            update = f"lambda q: {name}_entries(data, params, q{self._passed})"
            place = f"{part.stored[0].name!r}, {depth(part.stored[0]) and 1}, {part.coupled_axes}"
            doc = "The entries depend on each other, so only one at a time may change."
            body = [f"return one_at_a_time({update}, q, {place})"]
            yield self._define(name, "data, params, q", doc, body, public=False)
            name, nodes = f"{name}_entries", f"each entry of {nodes}"
        body, doc = function.body(_as_dict(function, part.stored)), f"Raises F in the q of {nodes}."
        yield self._define(name, "data, params, q", doc, body, public=False)

    # The M-step, F and the loop

    def _m_step(self) -> str:
        function = AlgorithmFunction(self.listing, self.dims, self.parts)
        function.solves_normal_equations = True
        function.run(statement for step in self.listing.m_step(self.m_step) for statement in step)
        learned = [self.graph.params[name] for name in self.m_step]
        of_counts = {v for f in self.graph.factors if f.node.domain == "count" for v in f.variables}
        for rate in (p for p in learned if p in of_counts and p.domain == "positive"):
            # Counts that are all 0 give it the value 0, and its logarithm is then taken.
            function.hold(rate, f"np.maximum({function.code(rate)}, 1e-150)")
        result = "{**params, " + _as_dict(function, learned)[1:]
        doc = "The parameters that maximise F. Each update sees those before it."
        return self._define("m_step", "data, params, q", doc, function.body(result))

    def _free_energy(self) -> str:
        function = AlgorithmFunction(self.listing, self.dims, self.parts)
        function.run(self.listing.free_energy)
        doc = "F, the lower bound on the log evidence, in nats for each data point."
        body = function.body(f"float({function.code(self.listing.named('F'))})")
        return self._define("free_energy", "data, params, q", doc, body)

    def _fit(self) -> str:
        e_step = f"q = e_step(data, params{'' if self._is_exact else ', q'}{self._passed})"
        measure = f"free_energy(data, params, q{self._passed})"
        body = [
            *([_READ_ROWS] if has_rows(self.graph) else []),
            e_step,
            f"history = [{measure}]",
            "for _ in range(n_iter):",
            f"    params = m_step(data, params, q{self._passed})",
            f"    {e_step}",
            f"    history.append({measure})",
            "return params, np.array(history)",
        ]
        notes = {
            "The parameters after `n_iter` iterations, and F at the start and after each.\n": True,
            "`data` and `params` are dicts of arrays by name. Categories are ints from 0.": True,
            "`groups` labels each row of long data with its data point.": has_rows(self.graph),
            f"`dims` gives the size of {listed(self._unshown or [''])}.": self._unshown,
            "`q` is where the first E-step starts: all its arrays, or some.": not self._is_exact,
        }
        doc = "".join(f"{note}\n" for note, applies in notes.items() if applies)
        return _text("fit(data, params, n_iter=100, groups=None, dims=None, q=None)", doc, body)


def _as_dict(function: AlgorithmFunction, arrays: Iterable[Variable]) -> str:
    return function.code({array.name: array for array in arrays})


def _text(signature: str, doc: str, body: list[str]) -> str:
    """A probability may be 0, and its logarithm is then rightly -inf."""
    lines = "\n".join([f'"""{doc}"""', *body])
    quiet = '@np.errstate(divide="ignore")\n' if "np.log" in lines or "logsumexp" in lines else ""
    return f"{quiet}def {signature}:\n{textwrap.indent(lines, '    ')}"
