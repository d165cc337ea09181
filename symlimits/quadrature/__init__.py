"""Many numeric integrals at once, each on nodes that find its integrand. It knows no model."""
