"""The entropy limit: each node's verdict, Q̄, the gaps, and the proofs that they vanish."""
