"""Expectations under a q whose arguments are given, as formulas that any backend can run."""
