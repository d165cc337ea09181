"""Each module has `WORKLOADS`: functions by name, which measure one row or several."""
