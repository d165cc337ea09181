"""E-steps. `base.py` has their interface, and `registry.py` chooses one."""
