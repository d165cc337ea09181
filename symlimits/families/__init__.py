"""Families of distributions. They know nothing of models or of EM."""

from .base import BUILT_IN, Distribution, Family, Spelled
from .bounded import Beta, Dirichlet, Uniform, VonMises
from .counts import Binomial, Geometric, Multinomial, NegativeBinomial, Poisson
from .entropy_node import NumericEntropy
from .finite import Bernoulli, Categorical
from .gaussian import MultivariateNormal, Normal
from .location_scale import Cauchy, GeneralizedNormal, Gumbel, Laplace, Logistic
from .positive import Exponential, Gamma, InverseGamma, LogNormal, Weibull
from .student import MultivariateStudentT, StudentT
from .user import UserFamily, family
from .wishart import InverseWishart, Wishart
