"""From the labels in categorical data, such as strings, to the numbers of states."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from ..errors import SymlimitsError
from ..expressions import Variable
from .labels import Data, linked_axes, plain, shown, warn
from .structure import Graph

Label = Any  # of a state or a group: anything that can be a key of a dict


def is_missing(cell: object) -> bool:
    """Whether a cell is None, NaN, NA or NaT, or is a tuple that holds one of the last three."""
    if isinstance(cell, tuple):
        return any(is_missing(part) for part in cell if part is not None)
    try:
        return cell is None or cell is np.ma.masked or bool(cell != cell)
    except TypeError:  # pandas' NA is neither true nor false
        return True
    except ValueError:  # an array
        return False


def _categorical(data: Data) -> tuple[np.ndarray, list[Label]] | None:
    """The codes and the categories of a column that lists its own. A missing value has code -1."""
    dtype = getattr(data, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):  # a pandas column or index that holds an Arrow one
        data = (data.array if hasattr(data, "array") else data).__arrow_array__()
    if hasattr(getattr(data, "type", None), "index_type"):  # an Arrow dictionary
        whole = data.combine_chunks() if hasattr(data, "chunks") else data
        return np.asarray(whole.indices.cast("int64").fill_null(-1)), whole.dictionary.to_pylist()
    categories: Any = getattr(dtype, "categories", None)
    if not hasattr(categories, "to_numpy"):
        return None
    if hasattr(data, "to_physical"):  # a polars Enum
        return np.nan_to_num(data.to_physical().to_numpy(), nan=-1).astype(int), list(categories)
    return np.asarray((data.array if hasattr(data, "array") else data).codes), list(categories)


def decoded(data: Data) -> Data:
    """The values of a categorical column, with None where one is missing. Other data is kept."""
    if (own := _categorical(data)) is None:
        return data
    return np.fromiter([*own[1], None], object)[own[0]]


def with_tuples_as_labels(data: Data) -> Data:
    """Where each row has one label, a tuple in a list is a label, and no row of a table."""
    if isinstance(data, list | tuple) and any(isinstance(x, tuple) and len(x) > 1 for x in data):
        return np.fromiter(data, object)
    return data


def factorised(data: Data, what: str) -> tuple[np.ndarray, list[Label]]:
    """Codes each cell, with -1 for a missing one, and lists the labels as they first appear."""
    data = decoded(data)
    if getattr(getattr(data, "dtype", None), "kind", "O") in "iu":
        cells = np.asanyarray(data)
        if type(cells) is np.ndarray and cells.dtype.kind in "iu":  # none is missing: much quicker
            distinct, firsts, codes = np.unique(cells, return_index=True, return_inverse=True)
            order = np.argsort(firsts)
            return np.argsort(order)[codes].reshape(cells.shape), distinct[order].tolist()
    seen: dict[Label, int] = {}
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


def _spelling(label: Label) -> int | str:
    """What stays of a label when it is written another way, as 1 may be by "1", " 01" or 1.0."""
    with suppress(ValueError):
        return int(text := re.sub(r"(?<=\d)\.0+\b", "", str(label)).strip())
    return text


class Coder:
    """Numbers the labels of one variable as they come. `as_states` finds their final order."""

    def __init__(self, what: str, fitted: list[Label] | None = None) -> None:
        self.what = what
        self.codes: dict[Label, int] = {}
        self.declared: dict[Label, None] = {}  # a categorical type's own categories, in their order
        self.numbers: list[Data] = []  # the parts of the data that held no labels
        # After a fit to the categories 10 and 20, a plain 10 is a label too.
        self._numbers_are_labels = not all(isinstance(label, str) for label in fitted or ())

    def __call__(self, data: Data) -> np.ndarray | None:
        """The codes of a column or an array, with NaN where it is missing. None for numbers."""
        if (own := _categorical(data)) is not None:
            return self._from_categories(*own)
        labelled = self._numbers_are_labels
        if not labelled and getattr(getattr(data, "dtype", None), "kind", "O") not in "OUST":
            self.numbers.append(data)
            return None
        codes, labels = factorised(data, self.what)
        named = [not isinstance(label, Number | np.bool_) for label in labels]
        if not (labelled or any(named)) and labels:
            self.numbers.append(data)
            return None
        if not (labelled or all(named)):
            raise self.mixed(labels[named.index(True)])
        return np.append(self.coded(labels, ()), np.nan)[codes]

    def _from_categories(self, codes: np.ndarray, categories: list[Label]) -> np.ndarray:
        valid = [n for n, category in enumerate(categories) if not is_missing(category)]
        used, table = np.intersect1d(codes, valid).astype(int), np.full(len(categories) + 1, np.nan)
        table[used] = self.coded((categories[n] for n in used), (categories[n] for n in valid))
        return table[codes]

    def coded(self, labels: Iterable[Label], declared: Iterable[Label]) -> np.ndarray:
        """The code of each of these labels, which are among any that are `declared`."""
        self.declared.update(dict.fromkeys(map(plain, declared)))
        return np.array([self.codes.setdefault(plain(x), len(self.codes)) for x in labels], int)

    def mixed(self, label: Label) -> Exception:
        """The error for data that holds both labels and numbers."""
        return SymlimitsError(
            f"{self.what} mixes labels, such as {label!r}, with other values. Make them all "
            "strings, or all numbers of states, and mark missing ones by None."
        )

    def states(self, labels: list[Label], new: dict[Label, int] | None) -> dict[Label, int]:
        """The state of each label. One that is not among `labels` is refused, or added to `new`."""
        states = {label: state for state, label in enumerate(labels)}
        unseen = [label for label in self.codes if label not in states]
        alike = {_spelling(label): label for label in labels} if unseen else {}
        for label in unseen:
            known = alike.get(_spelling(label))
            if new is None or known is not None:
                advice = "Drop those rows, or fit to a pandas Categorical that lists every label."
                raise SymlimitsError(
                    f"{self.what} holds the label {label!r}, which the fit has not seen. Its "
                    f"labels are {shown(labels)}. "
                    + (advice if known is None else f"If it means {known!r}, write it that way.")
                )
            states[label] = new.setdefault(label, len(labels) + len(new))
        return states

    def recoded(self, codes: np.ndarray, states: Mapping[Label, int]) -> np.ndarray:
        """Replaces codes by the states of their labels. NaN stays NaN."""
        table = np.array([*(states[label] for label in self.codes), np.nan])
        return table[np.nan_to_num(codes, nan=-1).astype(int)]

    def require_states(self, numbers: Data, labels: list[Label]) -> None:
        """Refuse numbers that stand in for the labelled states, where they could be labels too."""
        spelt = {_spelling(x): x for n, x in enumerate(labels) if isinstance(x, str) or x != n}
        for number in np.unique(np.asarray(numbers)).tolist():
            if (label := spelt.get(_spelling(number))) is not None:
                why = f"could mean the label {label!r}, or the state of that number"
            elif number >= len(labels):
                why = f"is no label, and no state of the {len(labels)} categories"
            else:
                continue
            raise SymlimitsError(
                f"{self.what} holds the number {number:g}, which {why}. Give the labels "
                f"themselves, of the same type: {shown(labels)}."
            )


def as_states(
    arrays: dict[Variable, Data],
    coders: Mapping[Variable, Coder],
    sizes: Any,
    fitted: Mapping[str, list[Label]] | None = None,
    growing: Collection[object] = (),
) -> dict[str, list[Label]]:
    """Replace the codes in `arrays` by states, and give the label of each state, by name.

    `fitted` has the labels of an earlier fit. Without it, they teach `sizes` their number. Where
    that number is among the sizes in `growing`, labels that the fit lacks get the next states.
    """
    found, new = dict(fitted or {}), dict[object, dict[Label, int]]()
    for variable, coder in coders.items():
        own = _labels(variable, coders, sizes.labels.graph) if fitted is None else None
        labels = own or found.get(variable.name, [])
        if not (coder.codes or coder.declared):
            if labels and coder.numbers:
                coder.require_states(arrays[variable], labels)
            continue
        if not all(all(map(is_missing, np.asarray(part, object).flat)) for part in coder.numbers):
            raise coder.mixed(next(iter(coder.codes | coder.declared)))
        count = sizes.known(size := variable.axes[-1])
        present = own or list(coder.codes)
        whole = all(isinstance(x, int | float) and x >= 0 and x % 1 == 0 for x in present)
        if labels and count in (None, len(labels)):
            sizes.match((size,), (len(labels),), coder.what)
            sizes.labels.note(variable, len(variable.shape), labels, coder.what)
            found[variable.name] = labels
        elif count and whole and (size in growing or max(present, default=0) < count):
            # A categorical of the states themselves.
            arrays[variable] = coder.recoded(arrays[variable], {x: x for x in coder.codes})
            continue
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
        others = new.setdefault(size, {}) if size in growing else None
        arrays[variable] = coder.recoded(arrays[variable], coder.states(labels, others))
    return found


def _labels(variable: Variable, coders: Mapping[Variable, Coder], graph: Graph) -> list[Label]:
    """Orders a variable's labels. Those that index one axis share one list."""
    axis = variable.name, len(variable.shape)
    sharing = [c for v, c in coders.items() if linked_axes(graph, axis, (v.name, len(v.shape)))]
    declared = dict.fromkeys(label for coder in sharing for label in coder.declared)
    others = sorted({label for coder in sharing for label in coder.codes} - declared.keys())
    alike: dict[str, str] = {}
    for label in others:
        first = alike.setdefault(unicodedata.normalize("NFKC", label).strip(), label)
        if first != label and label in coders[variable].codes:
            warn(
                f"{coders[variable].what} has the labels {label!a} and {first!a}, which count as "
                "two states. If they are one, strip the spaces and use one Unicode form."
            )
            break
    return [*declared, *others]
