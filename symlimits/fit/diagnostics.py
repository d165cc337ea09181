"""What a fit finds wrong. Logic reads the kind, and only people read the message."""

from enum import Enum, auto
from typing import NamedTuple

from ..errors import SymlimitsError


class Kind(Enum):
    VARIANCE_FLOOR = auto()
    NO_FINITE_MAXIMUM = auto()
    NOT_IDENTIFIED = auto()
    EMPTY_STATE = auto()
    NEVER_SEEN = auto()


class Diagnostic(NamedTuple):
    kind: Kind
    message: str


class Breakdown(SymlimitsError):
    """The E-step has no answer at these parameters."""
