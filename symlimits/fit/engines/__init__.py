"""E-steps. `base.py` has their interface, and `registry.py` finds the engine for a plan."""
