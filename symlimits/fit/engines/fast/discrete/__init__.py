"""Engines for discrete latents of independent data points."""
