"""The errors and warnings that users can catch."""

from collections.abc import Iterator
from contextlib import contextmanager


class SymlimitsError(ValueError):
    """Bad input. The message names the node, parameter or column, and the way out."""


class NoEntropyLimit(SymlimitsError):
    """Some node's entropy depends, or may depend, on its parents."""


class ConvergenceWarning(UserWarning):
    """A fit stopped short of a stationary point, or reached the edge of a parameter's domain."""


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Says in any error what was being declared."""
    try:
        yield
    except SymlimitsError as error:
        raise SymlimitsError(f"{subject}: {error}") from error.__cause__
