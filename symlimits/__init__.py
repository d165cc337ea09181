"""Declare a Bayesian network; derive its entropy limit and EM updates; print, export, fit."""

from . import models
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
    Laplace,
    Logistic,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
    StudentT,
    Uniform,
    VonMises,
    Weibull,
    family,
)
from .graph import chain, latent, observed
from .lowering import to_mpmath, to_numpy, to_source
from .network import Network, load
from .printing import latex
