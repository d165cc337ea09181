"""From a graph to verdicts, Q̄, the M-step and the gap."""

from .approximation import Approximation
from .comparison import compare
from .energy import energy, expected_entropy, inner_energy, normal_form
from .explicit.bounds import Bounds
from .limits.gap import Counterexample, Gaps, factor_gap
from .limits.stationary_limit import stationary_limit, stationary_proof
from .limits.verdicts import Q_ENTROPY, Verdicts, check, limit
from .m_step.sequence import MStep, ParameterStep
from .m_step.updates import Update, update
