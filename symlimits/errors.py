"""The errors and warnings that users can catch."""


class SymlimitsError(ValueError):
    """Bad input. The message names the node, parameter or column, and the way out."""


class NoEntropyLimit(SymlimitsError):
    """Some node's entropy depends, or may depend, on its parents."""


class ConvergenceWarning(UserWarning):
    """A fit stopped short of a stationary point, or reached the edge of a parameter's domain."""
