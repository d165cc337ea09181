"""What users and the front wrap data in. It loads with the package, so it imports little."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

Columns = dict[str, list[str]]  # the names of the columns of each variable that has any
StateLabels = dict[str, list[str | int | float | bool]]  # the label of each state, by variable


@dataclass(frozen=True, eq=False)
class Bundle:
    """Data with the `groups=` and `weights=` of the same call. It goes wherever data does.

    Later data comes with the `columns` and `labels` of the fit. If observed nodes are `optional`,
    one that it leaves out is all missing. Inputs may exceed the numbers of categories in `growing`.
    """

    data: Any
    groups: Any = None
    weights: Any = None
    columns: Columns | None = None
    labels: StateLabels | None = None
    optional: bool = False
    growing: Collection = ()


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
