"""Declare a Bayesian network; derive its entropy limit and EM updates; print, export, fit."""

from importlib import import_module as _import
from typing import TYPE_CHECKING, Any

from .errors import ConvergenceWarning, NoEntropyLimit, SymlimitsError
from .expressions.calls import function
from .expressions.functions import (
    abs,
    cos,
    diag,
    exp,
    expect,
    eye,
    inv,
    log,
    logdet,
    max,
    maximum,
    normal_cdf,
    one_hot,
    prod,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    sum,
    tanh,
)
from .expressions.symbols import PRINTERS as _PRINTERS
from .expressions.symbols import covariate as input
from .expressions.symbols import dims
from .fit.data.forms import counts, interval

if TYPE_CHECKING:
    from .derive import compare
    from .families import (
        Bernoulli,
        Beta,
        Binomial,
        Categorical,
        Cauchy,
        Dirichlet,
        Exponential,
        Gamma,
        GeneralizedNormal,
        Geometric,
        Gumbel,
        InverseGamma,
        InverseWishart,
        Laplace,
        Logistic,
        LogNormal,
        Multinomial,
        MultivariateNormal,
        MultivariateStudentT,
        NegativeBinomial,
        Normal,
        Poisson,
        StudentT,
        Uniform,
        VonMises,
        Weibull,
        Wishart,
        family,
    )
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
    "abs",
    "chain",
    "cos",
    "counts",
    "diag",
    "dims",
    "exp",
    "eye",
    "family",
    "function",
    "input",
    "interval",
    "latent",
    "latex",
    "load",
    "log",
    "max",
    "maximum",
    "normal_cdf",
    "one_hot",
    "models",
    "observed",
    "param",
    "prod",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "sum",
    "tanh",
    "to_mpmath",
    "to_numpy",
    "to_source",
    "compare",
    "expect",
    "inv",
    "logdet",
]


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
