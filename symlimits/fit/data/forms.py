"""What users and the front wrap data in. It loads with the package, so it imports little."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Bundle:
    """Data with the `groups=` and `weights=` of the same call. It goes wherever data does."""

    data: Any
    groups: Any = None
    weights: Any = None


@dataclass(frozen=True, eq=False)
class Interval:
    """The ends as the user gave them. They are read with the rest of the data."""

    low: Any
    high: Any


def interval(low: Any, high: Any) -> Interval:
    """Stands for the data of a node whose values are known only to lie between `low` and `high`.

    Each end is laid out as the node's data would be, or is one number for every entry. Equal ends
    are an exact value, an end may be infinite, and NaN in both ends is a missing entry.
    """
    return Interval(low, high)


@dataclass(frozen=True, eq=False)
class Counts:
    """The table as the user gave it."""

    table: Any


def counts(table: Any) -> Counts:
    """Stands for the data of a repeated categorical node: how often each state occurs in a point.

    The table has a row for each data point and a column for each state, as a matrix of documents
    by words has. It may be an array, a frame, or any of `scipy.sparse`.
    """
    return Counts(table)
