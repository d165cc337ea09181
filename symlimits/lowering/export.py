"""to_numpy, to_mpmath and to_source."""

import functools
import inspect
import keyword
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Dim, FunctionSymbol, Variable, as_array, entry_at, open_array, variables
from ..expressions.symbols import PRINTERS, checked_name, exact
from .backends import BACKENDS, MPMATH, Backend, namespace, preamble
from .block import Block, tidy
from .lowerer import Lowerer
from .statistics import Statistic, in_statistics

_GUARD_DIGITS = 40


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

    @classmethod
    def of_array(cls, array: Any, summary: str) -> "Program":
        return cls("evaluate", summary, [Output("value", array)], single=True)


class _Function:
    """A program, written as one Python function."""

    def __init__(self, result: Any, backend: Backend) -> None:
        if isinstance(result, str):
            raise SymlimitsError("Export takes a result or an expression, never a string.")
        exportable = hasattr(result, "_program")
        self.program = result._program() if exportable else Program.of_array(result, "")
        arrays = [in_statistics(_declared(as_array(o.array))) for o in self.program.outputs]
        self.keywords = _keywords(set().union(*map(variables, arrays)))
        block = Block([*self.keywords.values(), self.program.name])
        self.others = block.unused_name("others")
        self.lowerer = Lowerer(backend, block, self.keywords, lambda v: not v.axes)
        results = []
        for output, array in zip(self.program.outputs, arrays, strict=True):
            code = self.lowerer.array(array)
            if not self.program.single:
                name = f"{output.name}_{'new' if output.replaces else 'value'}"
                code = block.emit(code, name, output.comment)
            if output.replaces is not None:
                self.lowerer.assign(output.replaces, code)
            results.append(code if self.program.single else f"{output.name!r}: {code}")
        self.body = block.write(results[0] if self.program.single else f"{{{', '.join(results)}}}")
        used = (variable for variable in self.keywords if variable in self.lowerer.used)
        self.arguments = sorted(used, key=lambda v: self.keywords[v] != v.name)

    def text(self, docstring: str = "") -> str:
        names, opening = [], []
        for variable in self.arguments:
            name = self.keywords[variable]
            names.append(name if name == variable.name else f"{name}=None")
            if name != variable.name:
                opening.append(f"{name} = {self.others}.get({variable.name!r}, {name})")
            if variable in self.lowerer.sizes:
                opening.append(f"{self.lowerer.sizes[variable]} = {name}")
            if not isinstance(variable, FunctionSymbol):
                opening.append(f"{name} = {self.lowerer.helper('asarray')}({name})")
        aliases = [f"{new} = {old}" for old, new in self.lowerer.aliases.items() if new != old]
        lines = [*docstring.splitlines(), *opening, *map(tidy, self.body)]
        signature = ", ".join([*names, f"**{self.others}"])
        if len(signature) > 75:
            signature = "\n" + textwrap.fill(signature, 95, **_INDENTS) + "\n"
        head = "\n".join([*aliases, f"def {self.program.name}({signature}):"])
        return head + "\n" + textwrap.indent("\n".join(lines), "    ") + "\n"

    def callable(self, convert: Callable[[Any], Any]) -> Callable[..., Any]:
        text = self.text()
        names = dict(namespace(self.lowerer.backend))
        names.update({name: convert(value) for name, value in self.lowerer.bound.items()})
        exec(text, names)  # our own code: a user's name is only ever a checked identifier in it
        function = names[self.program.name]
        order = [self.keywords[variable] for variable in self.arguments]

        @functools.wraps(function)
        def checked(*positional: Any, **given: Any) -> Any:
            given = {**dict(zip(order, positional, strict=False)), **given}
            self._check(given)
            with np.errstate(divide="ignore"):
                return function(**given)

        checked.__doc__ = self.documentation()
        return checked

    def _check(self, given: dict[str, Any]) -> None:
        values: dict[Variable, Any] = {
            v: given.get(self.keywords[v], given.get(v.name)) for v in self.keywords
        }
        if missing := [self.keywords[v] for v in self.arguments if values[v] is None]:
            raise MissingArgument(f"Missing argument: {', '.join(missing)}.")
        sizes: dict[Variable, Any] = {
            v: value for v, value in values.items() if isinstance(v, Dim) and np.isscalar(value)
        }
        for variable in self.arguments:
            if isinstance(values[variable], str):
                raise SymlimitsError(
                    f"{variable.name} is the text {values[variable]!r}, no number."
                )
            if variable.axes and not isinstance(variable, FunctionSymbol):
                shape = np.shape(values[variable])
                wanted = [
                    size if size.is_Integer else sizes.setdefault(size, found)
                    for size, found in zip(variable.axes, shape, strict=False)
                ]
                if len(shape) != len(variable.axes) or wanted != list(shape):
                    known = "".join(f", {v} = {sizes[v]}" for v in variable.axes if v in sizes)
                    raise SymlimitsError(
                        f"{variable.name} has shape {shape}, but needs {variable.axes}{known}."
                    )

    def documentation(self) -> str:
        lines = [self.program.summary or "Evaluate the expression.", "", "Arguments:"]
        for variable in self.arguments:
            lines.append(f"    {self.keywords[variable]}: {_describe(variable)}")
        return "\n".join([*lines, "Other keywords are ignored."])


_INDENTS: dict[str, Any] = {"initial_indent": "    ", "subsequent_indent": "    "}


class MissingArgument(SymlimitsError, TypeError):
    """A TypeError, as from any Python function, and bad input."""


def _declared(array: sp.Expr) -> sp.Expr:
    """Let a plain sympy symbol, such as one put in by `subs`, be an argument too."""
    plain = [symbol for symbol in array.free_symbols if not isinstance(symbol, Variable)]
    return array.xreplace({s: Variable(checked_name(s.name, "symbol")) for s in plain})


def _keywords(needed: set[Variable]) -> dict[Variable, str]:
    names: dict[Variable, str] = {}
    taken = {variable.label for variable in needed}
    order = sorted(
        needed, key=lambda v: (isinstance(v, Statistic), not isinstance(v, Dim), v.label)
    )
    for variable in order:
        name = variable.label
        if keyword.iskeyword(name):
            while name in taken:
                name += "_"
        if name in names.values():
            raise SymlimitsError(
                f"Two arguments of the function would be called {name!r}. "
                "Rename the parameter or node."
            )
        names[variable] = name
    return names


def _describe(variable: Variable) -> str:
    shape = f"shape {variable.axes}" if variable.axes else "scalar"
    if isinstance(variable, Dim):
        return "a size"
    if isinstance(variable, FunctionSymbol):
        return f"a function from a stack of arguments to a stack of values, each of {shape}"
    if not isinstance(variable, Statistic):
        return f"{shape}, {'one-hot' if variable.states else variable.domain}"
    indices, weight = open_array(variable.weight)
    given, *texts = PRINTERS["texts"](weight, *(entry_at(f, indices) for f in variable.features))
    kind = ("probability", "mean", "covariance")[len(texts)]
    what = " and ".join(texts) + f", weighted by {given}" * (weight != 1) if texts else given
    return f"{shape}, the {kind} of {what} over the data and q"


def to_numpy(x: Any) -> Callable[..., Any]:
    """A numpy function of dims, parameters and statistics, by keyword. Scalars broadcast."""
    return _Function(x, BACKENDS["numpy"]).callable(lambda value: value)


def to_mpmath(x: Any) -> Callable[..., Any]:
    """Like `to_numpy`, at mpmath's working precision. Arrays come back as object arrays."""
    written = _Function(x, MPMATH)

    def precise(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.frompyfunc(lambda entry: precise(exact(entry)), 1, 1)(value)
        return value._to_mpmath(mpmath.mp.prec) if isinstance(value, sp.Expr) else value

    @functools.cache
    def at_digits(digits: int) -> Callable[..., Any]:
        return written.callable(precise)

    def function(*positional: Any, **given: Any) -> Any:
        # Terms as large as the arguments may cancel, so each of their digits needs a spare one.
        numbers = (v for v in (*positional, *given.values()) if not callable(v))
        digits = mpmath.mp.dps + _GUARD_DIGITS + max(map(_magnitude, numbers), default=0)
        with mpmath.workdps(digits):
            value = at_digits(digits)(*positional, **given)
        rounded = np.frompyfunc(lambda entry: +mpmath.mpmathify(entry), 1, 1)
        return (
            {k: rounded(v) for k, v in value.items()} if isinstance(value, dict) else rounded(value)
        )

    plain = written.callable(precise)
    function.__signature__ = inspect.signature(plain)  # type: ignore[attr-defined]
    function.__name__, function.__doc__ = plain.__name__, plain.__doc__
    return function


def _magnitude(value: Any) -> int:
    try:
        largest = np.abs(np.asarray(value, dtype=float)).max(initial=1.0)
    except (TypeError, ValueError):  # a keyword that the function ignores
        return 0
    return int(np.log10(largest)) if np.isfinite(largest) else 0


def to_source(x: Any, backend: str = "numpy") -> str:
    """The text of a standalone module, for numpy, jax or torch, with one public function."""
    if not isinstance(backend, str) or backend not in BACKENDS:
        raise SymlimitsError(f"backend={backend!r} is unknown. Choose from {', '.join(BACKENDS)}.")
    written = _Function(x, BACKENDS[backend])
    notes = written.documentation().replace("\\", "\\\\").replace('"', "'")
    lowerer, name = written.lowerer, written.program.name
    asarray = "asarray" if lowerer.bound else ""
    function = written.text(f'"""{notes}\n"""')
    constants = [f"{key} = asarray({value.tolist()!r})" for key, value in lowerer.bound.items()]
    parts = [
        f'"""Derived by symlimits, for {backend}. This module stands alone: call `{name}`."""\n\n'
        + preamble(lowerer.backend, {*lowerer.aliases, asarray}),
        "\n".join([f'__all__ = ["{name}"]', *constants]),
        function,
    ]
    return "\n\n\n".join(parts)
