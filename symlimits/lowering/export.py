"""to_numpy, to_mpmath and to_source."""

import keyword
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from .. import expressions as ex
from ..errors import SymlimitsError
from ..expressions import Dim, Entry, FunctionSymbol, Tensor, Total, Variable, fresh, variables
from ..expressions.budget import tree_size
from ..expressions.special import logbeta
from ..expressions.symbols import PRINTERS, checked_name
from .backends import BACKENDS, MPMATH, Backend, preamble
from .block import Block, ascii_name, tidy
from .callables import Argument, Definition, ModuleFunction, MpmathFunction, NumpyFunction
from .lowerer import Lowerer, read_array
from .stable import has_kind
from .statistics import Statistic, in_statistics

_LONGEST_DESCRIBED = 1000


@dataclass(frozen=True)
class Output:
    """One result of an exported function. If it `replaces` a parameter, later ones see it."""

    name: str
    array: sp.Expr
    comment: str = ""
    replaces: Variable | None = None


@dataclass(frozen=True)
class Program:
    """What a result object exports, through its `_program` method. `single` returns no dict."""

    name: str
    summary: str
    outputs: Sequence[Output]
    single: bool = False
    defaults: Mapping[Variable, int] = field(default_factory=dict)
    meanings: Mapping[Variable, str] = field(default_factory=dict)  # for the docstring
    infers_dims: bool = False  # whether a dim is read off the arrays, where one shows it
    states: Mapping[Variable, sp.Expr] = field(default_factory=dict)  # of each array of ints

    @classmethod
    def of_array(cls, array: Any, summary: str, replaces: Variable | None = None) -> "Program":
        return cls("evaluate", summary, [Output("value", array, "", replaces)], single=True)


class _Function:
    """A program, written as one Python function. If `portable`, its identifiers are ASCII."""

    def __init__(self, result: Any, backend: Backend, portable: bool = False) -> None:
        if isinstance(result, str):
            raise SymlimitsError("Export takes a result or an expression, never a string.")
        if hasattr(result, "_module"):
            raise SymlimitsError(
                "A whole algorithm exports to numpy only. For another backend, export m_step() "
                "or free_energy()."
            )
        exportable = hasattr(result, "_program")
        self.program = result._program() if exportable else Program.of_array(result, "")
        arrays = [_prepared(output.array) for output in self.program.outputs]
        self.keywords = _keywords(set().union(*map(variables, arrays)), portable)
        block = Block([*self.keywords.values(), self.program.name])
        self.others = block.unused_name("others")
        self.lowerer = Lowerer(backend, block, self.keywords, lambda v: not v.axes)
        self.lowerer.infers_dims = self.program.infers_dims
        if backend.has_devices:
            self.lowerer.like = block.unused_name("like")
        results = []
        for output, array in zip(self.program.outputs, arrays, strict=True):
            code = self.lowerer.array(array)
            if output.replaces is not None and getattr(output.replaces, "prior", None):
                code = self._within_domain(code, output.replaces)
            for codes, count in self.program.states.items():
                if codes in self.keywords:
                    given = f"{codes.label!r}, {self.keywords[codes]}, {self.lowerer.size(count)}"
                    code = block.emit(f"{self.lowerer.helper('if_states')}({code}, {given})")
            if not self.program.single:
                name = f"{output.name}_{'new' if output.replaces else 'value'}"
                code = block.emit(code, name, output.comment)
            if output.replaces is not None:
                self.lowerer.assign(output.replaces, code)
            results.append(code if self.program.single else f"{output.name!r}: {code}")
        self.body = block.write(results[0] if self.program.single else f"{{{', '.join(results)}}}")
        used = (variable for variable in self.keywords if variable in self.lowerer.used)
        defaults = self.program.defaults
        self.arguments = sorted(used, key=lambda v: (v in defaults, _is_reserved(v)))

    def _within_domain(self, code: str, parameter: Variable) -> str:
        """A prior with a pole at an edge can put the root beyond it. The maximum is then there."""
        if parameter.domain not in ("positive", "unit", "simplex"):
            return code
        root, at = Variable("root", parameter.axes), ex.fresh_indices(parameter.axes)
        self.lowerer.assign(root, code)
        entry = sp.Max(Entry(root, *at), 0)
        if parameter.domain == "unit":
            entry = sp.Min(entry, 1)
        elif parameter.domain == "simplex":
            entry /= Total(sp.Max(Entry(root, *at[:-1], k := fresh(at[-1].size)), 0), k)
        return self.lowerer.array(Tensor(entry, *at))

    def text(self, docstring: str = "") -> str:
        lowerer, names, opening, optional = self.lowerer, [], [], False
        for variable in self.arguments:
            name, default = self.keywords[variable], self.program.defaults.get(variable)
            # An argument that goes by another name may come under its own, among the others.
            optional = optional or name != variable.label or default is not None
            names.append(f"{name}={default}" if optional else name)
            if optional and (default is None or name != variable.label):
                found = f"{lowerer.helper('argument')}({variable.label!r}, {name}, {self.others})"
                opening.append(f"{name} = {found}")
            if variable in lowerer.sizes:
                opening.append(f"{lowerer.sizes[variable]} = {name}")
        arrays = [self.keywords[v] for v in self.arguments if not isinstance(v, FunctionSymbol)]
        if lowerer.like:
            zero = f"{lowerer.helper('asarray')}({', '.join(['0.0', *arrays])})"
            opening.append(f"{lowerer.like} = {zero}")
        opening += [f"{name} = {lowerer.floats(name)}" for name in arrays]
        aliases = [f"{new} = {old}" for old, new in lowerer.aliases.items() if new != old]
        lines = [*docstring.splitlines(), *opening, *map(tidy, self.body)]
        signature = ", ".join([*names, f"**{self.others}"])
        if len(signature) > 75:
            signature = "\n" + textwrap.fill(signature, 95, **_INDENTS) + "\n"
        head = "\n".join([*aliases, f"def {self.program.name}({signature}):"])
        return head + "\n" + textwrap.indent("\n".join(lines), "    ") + "\n"

    def definition(self) -> Definition:
        arguments = [
            Argument(self.keywords[v], v.label, _axes(v), v not in self.program.defaults, v.domain)
            for v in self.arguments
        ]
        dims = {v.name: name for v, name in self.keywords.items() if isinstance(v, Dim)}
        backend, bound = self.lowerer.backend, self.lowerer.bound
        return Definition(
            self.program.name, self.text(), self.documentation(), backend, bound, arguments, dims
        )

    def documentation(self) -> str:
        lines = [self.program.summary or "Evaluate the expression.", "", "Arguments:"]
        for variable in self.arguments:
            name = self.keywords[variable]
            alias = f" (or {variable.label})" * (
                name != variable.label and not _is_reserved(variable)
            )
            meaning = self.program.meanings.get(variable)
            lines.append(f"    {name}{alias}: {_describe(variable, meaning)}")
        return "\n".join([*lines, "Other keywords are ignored."])


_INDENTS: dict[str, Any] = {"initial_indent": "    ", "subsequent_indent": "    "}


def _axes(variable: Variable) -> tuple[int | str, ...]:
    axes = () if isinstance(variable, FunctionSymbol) else variable.axes
    return tuple(int(size) if size.is_Integer else size.name for size in axes)


def _is_reserved(variable: Variable) -> bool:
    return keyword.iskeyword(variable.label)


def _prepared(array: Any) -> sp.Expr:
    """In statistics, and without what `simplify` and `doit` write in the place of our nodes."""
    array = read_array(array)
    if has_kind(array, sp.Sum, sp.beta):
        array = ex.split_logs(array.replace(sp.Sum, _total).replace(sp.beta, _beta))
    array = ex.replace_parts(_declared(array), ex.InArguments, lambda terms: terms.args[1])
    return in_statistics(array, by_scales=False)


def _total(body: sp.Expr, *limits: Any) -> sp.Expr:
    if len(limits) > 1 or not isinstance(limits[0][2] - limits[0][1] + 1, Dim | sp.Integer):
        return sp.Sum(body, *limits)
    ((symbol, first, last),) = limits
    index = fresh(last - first + 1)
    return Total(body.xreplace({symbol: first + index}), index)


def _beta(*arguments: sp.Expr) -> sp.Expr:
    positive = all(argument.is_positive for argument in arguments)
    return sp.exp(logbeta(*arguments)) if positive else sp.beta(*arguments)


def _declared(array: sp.Expr) -> sp.Expr:
    """Let a plain sympy symbol, such as one put in by `subs`, be an argument too."""
    if not has_kind(array, sp.Symbol, sp.Dummy):
        return array
    plain = [symbol for symbol in array.free_symbols if not isinstance(symbol, Variable)]
    return array.xreplace({s: Variable(checked_name(s.name, "symbol")) for s in plain})


def _keywords(needed: set[Variable], portable: bool) -> dict[Variable, str]:
    names: dict[Variable, str] = {}
    taken = {variable.label for variable in needed}
    order = sorted(
        needed, key=lambda v: (isinstance(v, Statistic), not isinstance(v, Dim), v.label)
    )
    for variable in order:
        name = ascii_name(variable.label) if portable else variable.label
        if name != variable.label or keyword.iskeyword(name):
            while name in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(name)
        if variable.label in (earlier.label for earlier in names):
            raise SymlimitsError(
                f"Two arguments of the function would be called {variable.label!r}. "
                "Rename the parameter or node."
            )
        names[variable] = name
    return names


def _describe(variable: Variable, meaning: str | None) -> str:
    shape = f"shape {variable.axes}" if variable.axes else "scalar"
    if meaning is not None:
        return f"{shape}, {meaning}"
    if isinstance(variable, Dim):
        return "a size"
    if isinstance(variable, FunctionSymbol):
        return f"a function from a stack of arguments to a stack of values, each of {shape}"
    if not isinstance(variable, Statistic):
        return f"{shape}, {'one-hot' if variable.states else variable.domain}"
    kind = ("probability", "mean", "covariance")[len(variable.features)]
    if sum(map(tree_size, variable.features)) > _LONGEST_DESCRIBED:
        return f"{shape}, the {kind} over the data and q of an expression too long to show"
    indices, weight = ex.open_array(variable.weight)
    given, *texts = PRINTERS["texts"](weight, *(ex.entry_at(f, indices) for f in variable.features))
    what = " and ".join(texts) + f", weighted by {given}" * (weight != 1) if texts else given
    return f"{shape}, the {kind} of {what} over the data and q"


def to_numpy(x: Any) -> Callable[..., Any]:
    """A numpy function of dims, parameters and statistics, by keyword. Scalars broadcast."""
    if hasattr(x, "_module"):
        return ModuleFunction(to_source(x))
    return NumpyFunction(_Function(x, BACKENDS["numpy"]).definition())


def to_mpmath(x: Any) -> Callable[..., Any]:
    """Like `to_numpy`, at mpmath's working precision. Arrays come back as object arrays."""
    return MpmathFunction(_Function(x, MPMATH).definition())


def to_source(x: Any, backend: str = "numpy") -> str:
    """The text of a standalone module, for numpy, jax or torch, with one public function.

    It is ASCII, so it can be written in any encoding.
    """
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise SymlimitsError(f"backend={backend!r} is unknown. Choose from {', '.join(BACKENDS)}.")
    if hasattr(x, "_module") and backend == "numpy":
        return _escaped(x._module())
    written = _Function(x, BACKENDS[backend], portable=True)
    notes = written.documentation().replace("\\", "\\\\").replace('"', "'")
    lowerer, name = written.lowerer, written.program.name
    # With devices, a constant stays a list until a call shows where it must go.
    asarray = "asarray" if lowerer.bound and not lowerer.like else ""
    function = written.text(f'"""{notes}\n"""')
    constants = [f"{key} = {asarray}({value.tolist()!r})" for key, value in lowerer.bound.items()]
    parts = [
        f'"""Derived by symlimits, for {backend}. This module stands alone: call `{name}`."""\n\n'
        + preamble(lowerer.backend, {*lowerer.aliases, asarray}),
        "\n".join([f'__all__ = ["{name}"]', *constants]),
        function,
    ]
    return _escaped("\n\n\n".join(parts))


def _escaped(source: str) -> str:
    """Identifiers are ASCII already. In a string or a comment, an escape is the same text."""
    return source.encode("ascii", "backslashreplace").decode()
