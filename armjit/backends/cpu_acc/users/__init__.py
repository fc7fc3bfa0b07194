"""Users' own functions on CpuAcc: as terms of an epilogue, or as Numba compiles them."""
