"""The mark of an object that a Dask worker may keep between folds."""


class SentOnce:
    """A base for what is costly to pickle, and does not change while a fit runs."""
