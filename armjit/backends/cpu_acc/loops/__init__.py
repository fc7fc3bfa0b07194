"""The kernels that are plain Numba functions. `kernels.plain` says what they may do.

They have no decorators, and also run in Python's interpreter, where a debugger works.
"""
