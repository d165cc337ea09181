"""Engines whose q is Gaussian."""
