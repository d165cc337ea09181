"""Derivations for a reader: the steps of the E-step, the algorithm box and the report."""
