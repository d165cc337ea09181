"""What the processor offers, where that decides which of two equal forms is the faster."""

from functools import cache

from numpy.lib.introspect import opt_func_info


@cache
def has_avx512() -> bool:
    """Then numpy's `exp` is cheap, and OpenBLAS multiplies small matrices without repacking."""
    kernels = opt_func_info("^exp$", "float64").get("exp", {}).values()
    return any(kernel["current"].startswith(("AVX512", "X86_V4")) for kernel in kernels)
