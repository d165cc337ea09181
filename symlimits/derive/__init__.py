"""From a graph to verdicts, Q̄, the M-step and the gap."""

from .approximation import Approximation
from .bounds import Bounds
from .e_step import EStep, e_step
from .energy import energy, expected_entropy, inner_energy, normal_form
from .gap import Counterexample, Gaps, factor_gap
from .m_step import MStep, Step
from .report import Report
from .stationary_limit import stationary_limit, stationary_proof
from .updates import Update, update
from .verdicts import Q_ENTROPY, Verdicts, check, limit
