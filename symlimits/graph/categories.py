"""From the labels in categorical data, such as strings, to the numbers of states."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..errors import SymlimitsError
from ..expressions import Variable
from .labels import AxisLabels, shown, warn


def is_missing(cell: Any) -> bool:
    """None, NaN, or the NA or NaT of a library."""
    try:
        return cell is None or cell is np.ma.masked or bool(cell != cell)
    except TypeError:  # pandas' NA is neither true nor false
        return True
    except ValueError:  # an array
        return False


def factorised(data: Any, what: str) -> tuple[np.ndarray, list[Any]]:
    """A code for each cell, or -1 if it is missing, and the labels in order of first appearance."""
    if getattr(getattr(data, "dtype", None), "kind", "O") in "iu":
        cells = np.asanyarray(data)
        if type(cells) is np.ndarray and cells.dtype.kind in "iu":  # none is missing: much quicker
            distinct, firsts, codes = np.unique(cells, return_index=True, return_inverse=True)
            order = np.argsort(firsts)
            return np.argsort(order)[codes].reshape(cells.shape), distinct[order].tolist()
    seen: dict[Any, int] = {}
    try:
        cells = np.asarray(data, dtype=object)
        if np.ma.isMaskedArray(data):
            cells = np.where(np.ma.getmaskarray(data), np.array(None), cells)
        codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells.flat), int)
    except (TypeError, ValueError) as error:
        raise SymlimitsError(f"{what} is no array of labels or numbers: {error}") from None
    missing = np.array([is_missing(label) for label in seen], dtype=bool)
    renumbered = np.where(missing, -1, np.cumsum(~missing) - 1)
    labels = [label for label, gone in zip(seen, missing, strict=True) if not gone]
    return renumbered[codes].reshape(cells.shape), labels


def _plain(label: Any) -> Any:
    """A label as a file can hold it. Any other kind, such as a date, goes by its text."""
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return label if type(label) in (str, int, float, bool) else str(label)


class Coder:
    """Numbers the labels of one variable as they come. `as_states` finds their final order."""

    def __init__(self, what: str, fitted: list[Any] | None = None) -> None:
        self.what = what
        self.codes: dict[Any, int] = {}
        self.declared: dict[Any, None] = {}  # a categorical type's own categories, in their order
        self.numbers: list[Any] = []  # the parts of the data that held no labels
        # After a fit to the categories 10 and 20, a plain 10 is a label too.
        self._numbers_are_labels = not all(isinstance(label, str) for label in fitted or ())

    def __call__(self, data: Any) -> np.ndarray | None:
        """The codes of a column or an array, with NaN where it is missing. None for numbers."""
        dtype = getattr(data, "dtype", None)
        categories: Any = getattr(dtype, "categories", None)
        declared = list(categories) if hasattr(categories, "to_numpy") else []
        labelled = bool(declared) or self._numbers_are_labels
        if not labelled and getattr(dtype, "kind", "O") not in "OUST":
            self.numbers.append(data)
            return None
        codes, labels = factorised(data, self.what)
        text = [isinstance(label, str | bytes) for label in labels]
        if not (labelled or any(text)) and labels:
            self.numbers.append(data)
            return None
        if not (labelled or all(text)):
            raise self.mixed(labels[text.index(True)])
        return np.append(self.coded(labels, declared), np.nan)[codes]

    def coded(self, labels: Iterable[Any], declared: Iterable[Any]) -> np.ndarray:
        """The code of each of these labels, which are among any that are `declared`."""
        self.declared.update(dict.fromkeys(map(_plain, declared)))
        return np.array([self.codes.setdefault(_plain(x), len(self.codes)) for x in labels], int)

    def mixed(self, label: Any) -> Exception:
        return SymlimitsError(
            f"{self.what} mixes labels, such as {label!r}, with other values. Make them all "
            "strings, or all numbers of states, and mark missing ones by None."
        )

    def recoded(self, codes: np.ndarray, states: Mapping[Any, int]) -> np.ndarray:
        if unseen := [label for label in self.codes if label not in states]:
            raise SymlimitsError(
                f"{self.what} holds the label {unseen[0]!r}, which the fit has not seen. Its "
                f"labels are {shown(list(states))}. Drop those rows, or fit to a pandas "
                "Categorical that lists every label."
            )
        table = np.array([*(states[label] for label in self.codes), np.nan])
        return table[np.nan_to_num(codes, nan=-1).astype(int)]


def as_states(
    arrays: dict[Variable, Any],
    coders: Mapping[Variable, Coder],
    sizes: Any,
    fitted: Mapping[str, list[Any]] | None = None,
) -> dict[str, list[Any]]:
    """Replace the codes in `arrays` by states, and give the label of each state, by name.

    `fitted` has the labels of an earlier fit. Without it, they teach `sizes` their number.
    """
    coders = {v: coder for v, coder in coders.items() if coder.codes or coder.declared}
    found = dict(fitted or {})
    for variable, coder in coders.items():
        if not all(all(map(is_missing, np.asarray(part, object).flat)) for part in coder.numbers):
            raise coder.mixed(next(iter(coder.codes | coder.declared)))
        count = sizes.known(size := variable.axes[-1])
        own = _labels(variable, coders, sizes.labels) if fitted is None else None
        labels = own or found.get(variable.name, [])
        if labels and count in (None, len(labels)):
            sizes.match((size,), (len(labels),), coder.what)
            sizes.labels.note(variable, len(variable.shape), labels, coder.what)
            found[variable.name] = labels
        elif count and all(isinstance(x, Real) and x in range(count) for x in own or coder.codes):
            labels = list(range(count))  # a categorical of the states themselves
        elif labels:
            raise SymlimitsError(
                f"{coder.what} has the {len(labels)} labels {shown(labels)}, but there are {count} "
                "states. Correct the labels, or give a pandas Categorical that lists them all."
            )
        else:
            raise SymlimitsError(
                f"{coder.what} holds the labels {shown(list(coder.codes))}, but the fit had only "
                "the numbers of states. Give those numbers here too."
            )
        states = {label: state for state, label in enumerate(labels)}
        arrays[variable] = coder.recoded(arrays[variable], states)
    return found


def _labels(variable: Variable, coders: Mapping[Variable, Coder], axes: AxisLabels) -> list[Any]:
    """Variables that index one axis, as in skill[home] - skill[away], share their labels."""
    axis = variable.name, len(variable.shape)
    sharing = [c for v, c in coders.items() if axes.linked(axis, (v.name, len(v.shape)))]
    declared = dict.fromkeys(label for coder in sharing for label in coder.declared)
    others = sorted({label for coder in sharing for label in coder.codes} - declared.keys())
    for label in others:
        if label != label.strip() and label.strip() in coders[variable].codes:
            warn(
                f"{coders[variable].what} has the labels {label!r} and {label.strip()!r}, which "
                "count as two states. If they are one, strip the spaces."
            )
            break
    return [*declared, *others]
