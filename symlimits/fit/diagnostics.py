"""What a fit finds wrong. Logic reads the kind, and only people read the message."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..errors import SymlimitsError

_MOST_NAMED = 12


class Kind(Enum):
    """Saved fits hold the names, so they must stay."""

    VARIANCE_FLOOR = auto()
    NO_FINITE_MAXIMUM = auto()
    NOT_IDENTIFIED = auto()
    EMPTY_STATE = auto()
    NEVER_SEEN = auto()
    NOT_CONVERGED = auto()
    UNCONFIRMED = auto()  # no check could tell whether the end of the run is a maximum
    DEFECT = auto()  # a plain EM step lowered F, so the E-step or the M-step is wrong
    OTHER = auto()


class Diagnostic(NamedTuple):
    kind: Kind
    message: str


class Breakdown(SymlimitsError):
    """The E-step has no answer at these parameters."""


def entries(name: str, chosen: np.ndarray) -> str:
    """The chosen entries of an array, as a message names them."""
    if chosen.all() or not chosen.ndim:
        return name
    places = [f"{name}{place.tolist()}" for place in np.argwhere(chosen)]
    more = f" and {len(places) - _MOST_NAMED} more entries" if len(places) > _MOST_NAMED else ""
    return ", ".join(places[:_MOST_NAMED]) + more


def named(masks: Mapping[str, np.ndarray], separator: str = " and ") -> str:
    """The chosen entries of several arrays, or "" if there are none."""
    return separator.join(entries(name, mask) for name, mask in masks.items() if mask.any())
