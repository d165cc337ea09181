"""Numeric optimisers, and the unconstrained coordinates that they work in."""
