"""Declare a Bayesian network; derive its entropy limit and EM updates; print, export, fit."""

from .errors import ConvergenceWarning, NoEntropyLimit, SymlimitsError
from .expressions.calls import function
from .expressions.functions import (
    abs,
    cos,
    diag,
    exp,
    eye,
    log,
    max,
    maximum,
    prod,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    sum,
    tanh,
)
from .expressions.symbols import covariate as input
from .expressions.symbols import dims, param
from .families import (
    Bernoulli,
    Categorical,
    Cauchy,
    Laplace,
    MultivariateNormal,
    Normal,
    StudentT,
)
from .lowering import to_mpmath, to_numpy, to_source
from .printing import latex
