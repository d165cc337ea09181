"""The named leaves of an expression."""

import hashlib
import math
import sys
import unicodedata
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
import sympy as sp

from ..errors import SymlimitsError

Shape = tuple[sp.Expr, ...]

DOUBLE_BITS = 53
PARAMETER_DOMAINS = ("real", "positive", "unit", "simplex", "spd")
DISCRETE_DOMAINS = ("binary", "count", "categorical")
_ASSUMPTIONS: dict[str, dict[str, bool]] = {
    "positive": {"positive": True},
    "unit": {"positive": True},
    "simplex": {"positive": True},
    "nonnegative": {"nonnegative": True},
    **{domain: {"integer": True, "nonnegative": True} for domain in DISCRETE_DOMAINS},
}


class Shaped:
    """An expression with a shape. `operators.py` gives it numpy's operators."""

    shape: Shape
    # These keep sympy from using its own operators on it, or iterating over it.
    _op_priority = 11.0
    _iterable = False
    __iter__ = None


class Variable(Shaped, sp.Symbol):
    """A named array. Every trait is part of its identity, so sympy's cache cannot mix two up."""

    name: str
    domain: str
    latex: str | None
    states: sp.Expr | None  # the number of values of a categorical variable
    random = False  # whether it is a node or an input, and so stays inside an expectation
    shared = False  # whether it is a node with one value for the whole data set
    key_pattern = "{}"  # the name goes into these patterns, to make the `key` and the `label`
    label_pattern = "{}"
    _signature: str

    def __new__(
        cls,
        name: str,
        shape: Shape = (),
        domain: str = "real",
        latex: str | None = None,
        states: sp.Expr | None = None,
        identity: str = "",
    ) -> Self:
        self = sp.Symbol.__xnew__(cls, name, **cls._assume(domain))
        self.shape, self.domain, self.latex, self.states = tuple(shape), domain, latex, states
        sizes = ",".join(getattr(size, "name", None) or str(size) for size in self.axes)
        self._signature = f"{sizes};{domain};{latex};{identity}"
        return self

    @staticmethod
    def _assume(domain: str) -> dict[str, bool]:
        return _ASSUMPTIONS.get(domain, {"real": True})

    @property
    def axes(self) -> Shape:
        """The shape it is stored in: a categorical variable is one-hot along a last axis."""
        return self.shape if self.states is None else (*self.shape, self.states)

    @cached_property
    def key(self) -> str:
        """Its key in a dict of values. Only a user's own names are identifiers."""
        return self.key_pattern.format(self.name)

    @property
    def label(self) -> str:
        """The word for it in the name of a statistic."""
        return self.label_pattern.format(self.name)

    def _hashable_content(self) -> tuple[str, str]:
        return self.name, self._signature

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The traits travel as state, after the symbol exists: a chain refers to itself.
        base = (type(self), self.name, self.domain, self._signature)
        return _restore, base, vars(self)

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> sp.Basic | None:
        # `subs("D", 3)` and `subs(sympy.Symbol("D"), 3)` can only mean this symbol.
        return new if type(old) is sp.Symbol and old.name == self.name else None

    def _eval_is_polynomial(self, symbols: set[sp.Symbol]) -> bool | None:
        # To sign a polynomial in one signed symbol, sympy seeks all its roots, whatever its degree.
        signed = self.is_nonnegative and not isinstance(self, Dim)
        return None if signed and self in symbols else True

    def _eval_power(self, exponent: sp.Expr) -> sp.Expr | None:
        return self if self.domain == "binary" and exponent.is_positive else None

    def _latex(self, printer: Any) -> str:
        return PRINTERS["latex"](self, printer)


# sympy's code printers dispatch by class name, and have a node of their own called Variable.
Variable.__name__ = "NamedArray"


def _restore(cls: type[Variable], name: str, domain: str, signature: str) -> Variable:
    self = sp.Symbol.__xnew__(cls, name, **cls._assume(domain))
    self._signature = signature
    return self


class Dim(Variable):
    """A symbolic size."""

    @staticmethod
    def _assume(domain: str) -> dict[str, bool]:
        return {"positive": True, "integer": True}


class Param(Variable):
    """A parameter θ."""

    prior: Any = None  # a family and its arguments


class Input(Variable):
    """A covariate: it comes with the data and has no density."""

    random = True
    per_step = False
    length: sp.Expr | None = None  # the size given as `repeat`


class RandomVariable(Variable):
    """A node, as far as expressions know it. `per_step`: it repeats along a chain or plate."""

    random = True
    per_step = False


class Previous(Variable):
    """The chain of this name, one step earlier."""

    random = True
    key_pattern = "<previous {}>"
    label_pattern = "{}_prev"

    def _sympystr(self, printer: Any) -> str:
        return self.label


class Slot(Variable):
    """An array that a later stage supplies by key, such as a posterior mean."""

    key_pattern = "<{}>"


class RandomSlot(Slot):
    """A slot with one value for each data point or state."""

    random = True


class Seen(RandomSlot):
    """1 for each entry of the node of this name that the data holds, and 0 for a missing one."""

    key_pattern = "<seen {}>"
    label_pattern = "{}_seen"


class Constant(sp.AtomicExpr):
    """An array of numbers."""

    is_commutative = True
    is_real = True
    is_number = False
    states = None
    value: np.ndarray
    shape: Shape
    axes: Shape
    domain: str
    digest: str

    def __new__(cls, value: np.ndarray) -> Self:
        self = sp.AtomicExpr.__new__(cls)
        self.value = np.array(value, dtype=float, order="C")
        self.value.flags.writeable = False
        self.shape = self.axes = tuple(sp.Integer(size) for size in self.value.shape)
        self.digest = hashlib.sha256(self.value.tobytes()).hexdigest()[:24] + str(self.value.shape)
        least = self.value.min()
        self.domain = "positive" if least > 0 else "nonnegative" if least == 0 else "real"
        return self

    def _hashable_content(self) -> tuple[str]:
        return (self.digest,)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Constant, (self.value,)

    def _sympystr(self, printer: Any) -> str:
        return " ".join(np.array2string(self.value, separator=", ", threshold=16).split())

    def _latex(self, printer: Any) -> str:
        return PRINTERS["latex"](self, printer)


# The printing stage fills this in, so that sympy's own printers can show our nodes.
PRINTERS: dict[str, Any] = {}


@lru_cache(maxsize=200_000)
def variables(expr: sp.Basic) -> frozenset[Variable]:
    """Every variable in `expr`, the dims of its indices included."""
    if isinstance(expr, Variable):
        return frozenset([expr])
    return frozenset().union(*map(variables, expr.args))


def exact(number: float | sp.Float) -> sp.Rational:
    """The rational that a float was written as: 0.1 is 1/10, and 1/3 is a third.

    A sympy Float with more digits than a double keeps them all.
    """
    if not np.isfinite(float(number)) or (number and not float(number)):
        raise SymlimitsError(
            f"A declaration holds the number {number}. Use finite numbers, of a size between "
            "1e-308 and 1e308, or work with their logarithms."
        )
    if isinstance(number, sp.Float) and number._prec > DOUBLE_BITS:
        return sp.Rational(str(number))
    number = float(number)
    decimal = sp.Rational(repr(number))
    simple = decimal.limit_denominator(1000)
    return simple if simple.p / simple.q == number else decimal


def require_floats(*exprs: sp.Expr) -> None:
    """Refuse an exact number that no float can hold, such as 10**400."""
    for number in (number for expr in exprs for number in expr.atoms(sp.Rational)):
        if abs(number.p) > number.q * int(sys.float_info.max):
            power = round(math.log10(abs(number.p)) - math.log10(number.q))
            raise SymlimitsError(
                f"A declaration holds a number of about 1e{power}, and floats end at 1e308. "
                "Rescale it, or work with its logarithm."
            )


def checked_name(name: Any, kind: str) -> str:
    """`name`, if it can be a keyword argument of an exported function."""
    if not (isinstance(name, str) and name.isidentifier()) or name == "__debug__":
        raise SymlimitsError(
            f"The {kind} name {name!r} is no identifier. Use letters, digits and underscores, "
            "and latex= to choose how it prints."
        )
    if (plain := unicodedata.normalize("NFKC", name)) != name:
        raise SymlimitsError(f"Python reads the {kind} name {name!r} as {plain!r}. Use that.")
    return name


def _is_size(size: Any) -> bool:
    whole = isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0
    return whole or isinstance(size, Dim)


def checked_shape(shape: Any, owner: str) -> Shape:
    """A tuple of dims and positive integers, from one of them or a sequence."""
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    for size in sizes:
        if not _is_size(size):
            raise SymlimitsError(
                f"The shape of {owner} holds {size!r}. "
                "A size is a positive int, or a dim from sl.dims."
            )
    return tuple(size if isinstance(size, Dim) else sp.Integer(int(size)) for size in sizes)


def checked_traits(kind: str, name: Any, shape: Any, domain: Any, latex: Any) -> tuple:
    """Checks the declaration of a parameter or a function, and gives its symbol's arguments."""
    owner = f"{kind} {checked_name(name, kind)!r}"
    shape = checked_shape(shape, owner)
    if domain not in PARAMETER_DOMAINS:
        raise SymlimitsError(
            f"The domain of {owner} is {domain!r}. Choose from {', '.join(PARAMETER_DOMAINS)}."
        )
    if domain == "simplex" and not shape:
        raise SymlimitsError(f"The simplex {owner} needs a shape: its last axis sums to 1.")
    if domain == "spd" and (len(shape) < 2 or shape[-1] != shape[-2]):
        raise SymlimitsError(
            f"The spd matrix {owner} has shape {shape}. Its last two axes must be the same."
        )
    return name, shape, domain, checked_latex(latex, owner)


def checked_latex(latex: Any, owner: str) -> str | None:
    if latex is not None and not (isinstance(latex, str) and latex.strip()):
        raise SymlimitsError(f"latex= of {owner} must be a string, such as r'\\alpha'.")
    return latex


def dims(names: str) -> Any:
    """Symbolic sizes: `D, H = dims("D H")`. One name gives one dim."""
    parts = names.replace(",", " ").split() if isinstance(names, str) else []
    if not parts:
        raise SymlimitsError(f'dims takes names in one string, such as "D H", not {names!r}.')
    made = tuple(Dim(checked_name(part, "dim")) for part in parts)
    return made[0] if len(made) == 1 else made


def param(name: str, shape: Any = (), domain: str = "real", *, latex: str | None = None) -> Param:
    """A parameter with no prior."""
    return Param(*checked_traits("parameter", name, shape, domain, latex))


def checked_size(size: Any, owner: str) -> sp.Expr | None:
    """An option that takes one dim or positive integer, if it was given."""
    if size is not None and not _is_size(size):
        raise SymlimitsError(
            f"{owner} is {size!r}. Give one size: a positive int, or a dim from sl.dims."
        )
    return None if size is None else checked_shape(size, owner)[0]


def covariate(
    name: str,
    shape: Any = (),
    per_step: bool = False,
    *,
    repeat: Any = None,
    categories: Any = None,
    latex: str | None = None,
) -> Input:
    """A covariate: it comes with the data and has no density.

    It has a value for each of `repeat` rows of a data point, or with `per_step` for each step of
    the chain. With a number of `categories`, it indexes arrays as a categorical node does.
    """
    owner = f"input {checked_name(name, 'input')!r}"
    length = checked_size(repeat, f"repeat= of {owner}")
    states = checked_size(categories, f"categories= of {owner}")
    repeats = bool(per_step) or length is not None
    made = Input(
        name,
        checked_shape(shape, owner),
        "real" if states is None else "categorical",
        checked_latex(latex, owner),
        states,
        identity=str(repeats if length is None else f"repeat {getattr(length, 'name', length)}"),
    )
    made.per_step, made.length = repeats, length
    return made
