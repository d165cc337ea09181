"""The engine for linear-Gaussian chains."""
