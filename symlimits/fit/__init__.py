"""Running a derivation on data."""
