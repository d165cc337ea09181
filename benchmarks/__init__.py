"""Each module has a generator `rows()` that measures some workloads beside their peers."""
