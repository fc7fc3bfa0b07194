"""From kernels to running code. Only `compiler` needs Numba, and a warm start does not import it."""
