"""Declare a Bayesian network; derive its entropy limit and EM updates; print, export, fit."""

# ruff: noqa: F403, F405 - each of those modules lists its own public names

from importlib import import_module as _import
from typing import TYPE_CHECKING, Any

from .errors import ConvergenceWarning, NoEntropyLimit, SymlimitsError
from .expressions import functions as _functions
from .expressions.calls import function
from .expressions.functions import *
from .expressions.symbols import PRINTERS as _PRINTERS
from .expressions.symbols import covariate as input
from .expressions.symbols import dims
from .fit.data.forms import counts, interval

if TYPE_CHECKING:
    from .derive import compare
    from .families import *
    from .graph import chain, latent, observed, param
    from .lowering import to_mpmath, to_numpy, to_source
    from .network import Network, load
    from .printing import latex

__version__ = "0.1.0"
_STAGES = "printing", "lowering", "families", "graph", "derive", "network"

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "ConvergenceWarning",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "GeneralizedNormal",
    "Geometric",
    "Gumbel",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MultivariateNormal",
    "Network",
    "NoEntropyLimit",
    "Normal",
    "Poisson",
    "StudentT",
    "SymlimitsError",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "InverseWishart",
    "MultivariateStudentT",
    "Multinomial",
    "NegativeBinomial",
    "chain",
    "compare",
    "counts",
    "dims",
    "family",
    "function",
    "input",
    "interval",
    "latent",
    "latex",
    "load",
    "models",
    "observed",
    "param",
    "to_mpmath",
    "to_numpy",
    "to_source",
]
__all__ += _functions.__all__


def __getattr__(name: str) -> Any:
    """The later stages load on first use, in their order, until one has the name."""
    if name == "models":
        return _import(".models", __name__)
    for stage in _STAGES if name in __all__ else ():
        if hasattr(module := _import(f".{stage}", __name__), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _first_print(kind: str) -> Any:
    """Stands in for a printer until the printing stage loads and replaces it."""

    def hook(*arguments: Any) -> Any:
        _import(".printing", __name__)
        return _PRINTERS[kind](*arguments)

    return hook


_PRINTERS.update({kind: _first_print(kind) for kind in ("latex", "text", "texts")})
