"""The functions that to_numpy and to_mpmath give. They hold plain source text, and so pickle."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import mpmath
import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions.precision import mp, working_digits
from ..expressions.symbols import exact
from .backends import Backend, namespace

_GUARD_DIGITS = 40


class MissingArgument(SymlimitsError, TypeError):
    """A TypeError, as from any Python function, and bad input."""


class Argument(NamedTuple):
    """`keyword` is `name`, unless Python reserves that. `axes` holds ints and the names of dims."""

    keyword: str
    name: str
    axes: tuple[int | str, ...]
    required: bool
    domain: str


@dataclass(frozen=True)
class Definition:
    """`text` defines the function `name`, given the backend's globals and those in `bound`."""

    name: str
    text: str
    documentation: str
    backend: Backend
    bound: Mapping[str, Any]
    arguments: Sequence[Argument]
    dims: Mapping[str, str]  # the keyword of each, by name

    def function(self, convert: Callable[[Any], Any] = lambda value: value) -> Callable[..., Any]:
        names = {**namespace(self.backend), **{n: convert(v) for n, v in self.bound.items()}}
        exec(self.text, names)  # our own code: a user's name is only a checked identifier in it
        return names[self.name]

    def checked(self, positional: Sequence[Any], given: dict[str, Any]) -> dict[str, Any]:
        """All arguments by keyword, if they are there and their shapes agree."""
        given = {a.keyword: v for a, v in zip(self.arguments, positional, strict=False)} | given
        values: dict[Argument, Any] = {
            a: given.get(a.keyword, given.get(a.name)) for a in self.arguments
        }
        if missing := [a.keyword for a, value in values.items() if value is None and a.required]:
            raise MissingArgument(f"Missing argument: {', '.join(missing)}.")
        stated = {name: given.get(keyword, given.get(name)) for name, keyword in self.dims.items()}
        sizes: dict[Any, Any] = {name: size for name, size in stated.items() if np.isscalar(size)}
        for (_, name, axes, *_), value in values.items():
            if isinstance(value, str):
                raise SymlimitsError(f"{name} is the text {value!r}, no number.")
            if axes:
                shape = np.shape(value)
                wanted = [
                    size if isinstance(size, int) else sizes.setdefault(size, found)
                    for size, found in zip(axes, shape, strict=False)
                ]
                if len(shape) != len(axes) or wanted != list(shape):
                    needed = str(axes).replace("'", "")
                    known = "".join(f", {size} = {sizes[size]}" for size in axes if size in sizes)
                    raise SymlimitsError(f"{name} has shape {shape}, but needs {needed}{known}.")
        return given


class NumpyFunction:
    def __init__(self, definition: Definition) -> None:
        self._definition, self._function = definition, definition.function()
        self.__name__, self.__doc__ = definition.name, definition.documentation
        self.__signature__ = inspect.signature(self._function)

    def __call__(self, /, *positional: Any, **given: Any) -> Any:
        try:
            with np.errstate(divide="ignore"):
                return self._function(**self._definition.checked(positional, given))
        except np.linalg.LinAlgError as error:
            if not (names := [a.name for a in self._definition.arguments if a.domain == "spd"]):
                raise
            raise SymlimitsError(f"{error}. Check {', '.join(names)}.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._definition,)

    def __repr__(self) -> str:
        return f"<function {self.__name__}{self.__signature__}>"


class MpmathFunction(NumpyFunction):
    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self._by_digits: dict[int, Callable[..., Any]] = {}  # each has its constants to as many

    def __call__(self, /, *positional: Any, **given: Any) -> Any:
        definition = self._definition
        with working_digits(15):  # no other thread of ours is inside sympy's evalf meanwhile
            bits = mpmath.mp.prec
        given = definition.checked(positional, given)
        # Terms as large as the numbers may cancel, so each of their digits needs a spare one.
        spare = max(map(_magnitude, (*given.values(), *definition.bound.values())), default=0)
        digits = mpmath.libmp.prec_to_dps(bits) + _GUARD_DIGITS + spare
        rounded = np.frompyfunc(lambda entry: _for_the_caller(entry, bits), 1, 1)
        with working_digits(digits):
            if digits not in self._by_digits:
                self._by_digits[digits] = definition.function(_precise)
            value = self._by_digits[digits](**given)
            if isinstance(value, dict):
                return {name: rounded(array) for name, array in value.items()}
            return rounded(value)


class ModuleFunction:
    """The first public function of a module's text, with all of them as its attributes."""

    def __init__(self, text: str) -> None:
        names: dict[str, Any] = {}
        exec(text, names)  # our own code, as in `Definition`
        vars(self).update({name: names[name] for name in names["__all__"]})
        self._text, self.__wrapped__ = text, names[names["__all__"][0]]
        self.__name__, self.__doc__ = self.__wrapped__.__name__, self.__wrapped__.__doc__

    def __call__(self, /, *positional: Any, **given: Any) -> Any:
        return self.__wrapped__(*positional, **given)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._text,)


def _precise(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.frompyfunc(lambda entry: _precise(exact(entry)), 1, 1)(value)
    return mp.convert(value._to_mpmath(mp.prec)) if isinstance(value, sp.Expr) else value


def _for_the_caller(value: Any, bits: int) -> Any:
    """A number of mpmath's global context."""
    real, imaginary = (mpmath.mpf(part, prec=bits) for part in (mp.re(value), mp.im(value)))
    return mpmath.mpc(real, imaginary) if imaginary else real


def _magnitude(value: Any) -> int:
    if isinstance(value, sp.Rational):
        return (abs(value.p) // value.q).bit_length() // 3
    try:
        largest = np.abs(np.asarray(value, dtype=float))
    except (TypeError, ValueError, OverflowError):  # a function, or a keyword that is ignored
        return 0
    return int(np.log10(largest.max(initial=1.0, where=np.isfinite(largest))))
