"""Array expressions in index form: sympy does the scalar algebra, and this layer the indices."""

from . import operators  # attaches the operators to the classes below
from .arrays import Tensor, as_array, broadcast, elementwise, entry_at, open_array, shape_of
from .calculus import NotDifferentiable, derivative, differential, gradient
from .calls import Call, FunctionSymbol
from .expectation import Expect, InArguments, Updated, is_random
from .indices import (
    Binder,
    Delta,
    Entry,
    Formula,
    Index,
    canonical_order,
    deltas,
    entry_indices,
    free_indices,
    fresh,
    fresh_indices,
    map_children,
    relabel,
    split_product,
    substitute,
    variable_of,
)
from .matrices import Inverse, LogDet
from .reductions import LogSumExp, Maximum, Product, Total, Winner
from .rewrite import (
    Term,
    at_state,
    choices,
    degree,
    entries_of,
    entry_of,
    holds,
    multiply_out,
    opened,
    put_in,
    replace_entries,
    replace_parts,
    separate,
    split_logs,
)
from .scope import Scope
from .symbols import (
    Constant,
    Dim,
    Input,
    Param,
    Previous,
    RandomSlot,
    RandomVariable,
    Seen,
    Shape,
    Slot,
    Variable,
    variables,
)
