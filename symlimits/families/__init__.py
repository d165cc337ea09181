"""Families of distributions. They know nothing of models or of EM."""

from .base import BUILT_IN, Distribution, Family, Spelled
from .finite import Bernoulli, Categorical
from .gaussian import MultivariateNormal, Normal
from .heavy_tailed import Cauchy, Laplace, StudentT
