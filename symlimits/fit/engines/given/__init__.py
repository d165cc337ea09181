"""A posterior that the user gives, in the place of an E-step."""

from .engine import GivenPosterior
from .factors import dims_shown, read_factors
