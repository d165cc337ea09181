"""The solvers of ∂Q/∂θ = 0, and the sequence in which their updates are applied."""
