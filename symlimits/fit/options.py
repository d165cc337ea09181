"""The options of a fit, checked once."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..errors import SymlimitsError

MAX_ITER = 2000
MIN_VARIANCE = 1e-13
METHODS = ("em", "gradient")


@dataclass(frozen=True)
class Options:
    posterior: Any = "auto"
    method: str = "em"
    max_iter: int = MAX_ITER
    tol: float | None = None  # the engine's own, by default
    n_init: int = 1
    min_variance: float = MIN_VARIANCE
    accelerate: bool = True
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.posterior, str | list | tuple):
            raise SymlimitsError(
                "In a fit, posterior is a name or a list of blocks. Only audit takes your own q."
            )
        if not isinstance(self.method, str) or self.method not in METHODS:
            raise SymlimitsError(f"method={self.method!r}: choose from {', '.join(METHODS)}.")
        require("max_iter", self.max_iter, Integral, 0)
        require("n_init", self.n_init, Integral, 1)
        require("min_variance", self.min_variance, Real, 0)
        require("tol", 0 if self.tol is None else self.tol, Real, 0)


def require(name: str, value: object, kind: type, least: int) -> None:
    if not (isinstance(value, kind) and least <= value < float("inf")):  # type: ignore[operator]
        what = "a whole number" if kind is Integral else "a number"
        raise SymlimitsError(f"{name}={value!r} must be {what}, {least} or more.")
