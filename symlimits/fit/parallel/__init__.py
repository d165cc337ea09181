"""Running chunks on threads and on Dask workers."""
