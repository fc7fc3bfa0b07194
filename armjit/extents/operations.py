"""The arithmetic of extents on 64-bit words.

Python runs it while planning, and Numba compiles it for binding.

Sums and products saturate, so that a size which overflows still fails its limit. A float32 is held as its
bits.
"""

import numpy as np

ADD, MULTIPLY, FLOOR_DIVIDE, MINIMUM, MAXIMUM = range(5)
TO_REAL, TO_INTEGER, REAL_ADD, REAL_SUBTRACT, REAL_MULTIPLY, REAL_DIVIDE, FLOOR, CEIL, SQRT = range(5, 14)
NAMES = (
    *("add", "multiply", "floor_divide", "min", "max"),
    *("float", "int", "add", "subtract", "multiply", "divide", "floor", "ceil", "sqrt"),
)
LARGEST = 2**63 - 1
EXACT_IN_FLOAT32 = 2**24
_NEARLY_LARGEST = 9.2e18


def calculate(operation: int, a: int, b: int) -> int:
    if operation == ADD:
        if b > 0:
            return LARGEST if a > LARGEST - b else a + b
        return -LARGEST if a < -LARGEST - b else a + b
    if operation == MULTIPLY:
        estimate = float(a) * float(b)
        if abs(estimate) < _NEARLY_LARGEST:
            return a * b
        return LARGEST if estimate > 0 else -LARGEST
    if operation == FLOOR_DIVIDE:
        return (max(a, -LARGEST) if b == -1 else a) // b if b else 0
    if operation == MINIMUM:
        return min(a, b)
    if operation == MAXIMUM:
        return max(a, b)
    if operation == TO_REAL:
        return bits_of(np.float32(a))
    x = real_of(a)
    if operation == TO_INTEGER:
        return int(x) if abs(x) < _NEARLY_LARGEST else LARGEST if x > 0 else -LARGEST if x < 0 else 0
    return bits_of(_calculate_real(operation, x, real_of(b)))


def _calculate_real(operation: int, x: np.float32, y: np.float32) -> np.float32:
    if operation == REAL_ADD:
        return x + y
    if operation == REAL_SUBTRACT:
        return x - y
    if operation == REAL_MULTIPLY:
        return x * y
    if operation == REAL_DIVIDE:
        return x / y
    return np.float32(np.floor(x) if operation == FLOOR else np.ceil(x) if operation == CEIL else np.sqrt(x))


def bits_of(x: np.float32) -> int:
    return int(np.int64(np.float32(x).view(np.int32)))


def real_of(bits: int) -> np.float32:
    return np.int32(bits).view(np.float32)
