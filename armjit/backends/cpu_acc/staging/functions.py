"""Elementary functions of float32 vectors, good to a few units in the last place.

The polynomials are minimax fits over the stated ranges, lowest power first.
"""

import math
from collections.abc import Sequence

from armjit.backends.cpu_acc.staging.code import Variable
from armjit.backends.cpu_acc.staging.values import F32, F64, I32, I64, Value
from armjit.backends.cpu_acc.staging.vectors import any_lane, by_register, pinned

_ROUNDER = 1.5 * 2**23 + 127
"""Adding it leaves the nearest integer, with the bias of an exponent, in the low bits."""
_LN2_HIGH = 0.693359375  # few enough bits that a multiple of it is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = 3.1415926814079285  # likewise, with 26 bits
_PI_LOW = -2.7818135228334233e-08
_REDUCIBLE = 2.0**26
"""Beyond this, a sine is left to libm, lane by lane."""
_LOG2_ERFC_OVER_X = (
    -1.62790709,
    -0.918443462,
    -0.148329843,
    0.02787535,
    -0.000296793728,
    -0.00180588295,
    0.000549665787,
    -5.87288655e-05,
)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = x.like(coefficient).fma(total, x)
        if x.lanes > x.code.isa.lanes:
            # LLVM would finish one register's long chain before it starts on the next.
            total = by_register(total, pinned)
    return total


def _reduced(x: Value) -> tuple[Value, Value]:
    """n + 127 in the low bits of an integer, and exp(r) - 1, where x = n * ln 2 + r."""
    shifted = x.like(_ROUNDER).fma(x, 1 / math.log(2))
    n = shifted - _ROUNDER
    r = x.fma(n, -_LN2_HIGH).fma(n, -_LN2_LOW)
    series = _polynomial(r, (0.500000009, 0.166665196, 0.0416662091, 0.00836881494, 0.00139503248))
    return shifted.bits_as(I32), r.fma(r * r, series)


def exp_of_negative(x: Value) -> Value:
    """For x <= 0 or NaN."""
    exponent, rest = _reduced(x.max(-88.0))  # there the exponent's bits are 0, and so is the result
    power = (exponent << 23).bits_as(F32)
    return power.fma(power, rest)


def exp(x: Value) -> Value:
    exponent, rest = _reduced(x.max(-104.0).min(89.0))
    # 2**n in two halves, since the result may be finite where 2**n is not.
    biased_twice = exponent - (0x4B400000 - 127)
    half = biased_twice >> 1
    return (rest + 1.0) * (half << 23).bits_as(F32) * ((biased_twice - half) << 23).bits_as(F32)


def expm1_of_negative(x: Value) -> Value:
    exponent, rest = _reduced(x.max(-88.0).min(0.0))
    power = (exponent << 23).bits_as(F32)
    return (power - 1.0).fma(power, rest)


def sigmoid(x: Value) -> Value:
    power = exp_of_negative(-x.intrinsic("fabs"))
    return (x < 0.0).where(power, 1.0) / (power + 1.0)


def tanh(x: Value) -> Value:
    less_one = expm1_of_negative(x.intrinsic("fabs") * -2.0)
    return (less_one / (less_one + 2.0)).intrinsic("copysign", x)


def _erfc_exponent(size: Value) -> Value:
    """ln erfc, for 0 <= size <= 4. Beyond that, erf is 1 in float32."""
    return size * _polynomial(size, [c * math.log(2) for c in _LOG2_ERFC_OVER_X])


def erf(x: Value) -> Value:
    return expm1_of_negative(_erfc_exponent(x.intrinsic("fabs").min(4.0))).intrinsic("copysign", x)


def gelu(x: Value) -> Value:
    """max(x, 0) less |x| times the normal distribution's tail, whose logarithm is nearly a parabola."""
    size = x.intrinsic("fabs").min(4 * math.sqrt(2))
    coefficients = [c * math.sqrt(0.5) ** (n + 1) for n, c in enumerate(_LOG2_ERFC_OVER_X)]
    exponent = _polynomial(size, (-1.0, *coefficients))
    shifted = exponent + _ROUNDER
    fraction = _polynomial(
        exponent - (shifted - _ROUNDER),
        (1.0, 0.693147214, 0.240222376, 0.0555030917, 0.00967173721, 0.00134070513),
    )
    tail = fraction * (shifted.bits_as(I32) << 23).bits_as(F32)
    return x.max(0.0).fma(-tail, size).fma(x.min(0.0), 0.0)  # NaN for -infinity, as in NumPy


def gelu_tanh(x: Value) -> Value:
    slope = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * _polynomial(x * x, (slope, slope * 0.044715)))


def _log_near_one(less_one: Value) -> Value:
    """ln(1 + less_one), where that lies between the square roots of 1/2 and of 2."""
    ratio = less_one / (less_one + 2.0)
    return ratio * _polynomial(ratio * ratio, (2.0, 0.666668165, 0.399747405, 0.299269583))


def log(x: Value) -> Value:
    bits = x.bits_as(I32)
    exponent = (bits - 0x3F3504F3) >> 23  # the bits of sqrt(1/2)
    mantissa, n = (bits - (exponent << 23)).bits_as(F32), exponent.to(F32)
    result = _log_near_one(mantissa - 1.0).fma(n, _LN2_LOW).fma(n, _LN2_HIGH)
    irregular = x.equals(0.0).where(-math.inf, x.intrinsic("sqrt"))  # infinity, or NaN below zero
    return ((x > 0.0) & (x < math.inf)).where(result, irregular)


def softplus(x: Value) -> Value:
    small = exp_of_negative(-x.intrinsic("fabs"))
    halved = small > math.sqrt(2) - 1
    logarithm = _log_near_one(halved.where(small * 0.5 - 0.5, small))
    return x.max(0.0) + halved.where(logarithm + math.log(2), logarithm)


def _sine(x: Value, name: str) -> Value:
    """x = n * pi + r, with n whole for the sine and half odd for the cosine. That takes float64."""
    shift, wide = 0.5 if name == "cos" else 0.0, x.to(F64)
    shifted = wide.like(shift).fma(wide, 1 / math.pi) + 1.5 * 2**52
    n = shifted - 1.5 * 2**52 - shift
    r = (wide - n * _PI_HIGH).fma(n, -_PI_LOW).to(F32)
    series = _polynomial(r * r, (-0.166666595, 0.00833306459, -0.00019809473, 2.60547709e-06))
    value = r.fma(r * (r * r), series).min(1.0).max(-1.0).bits_as(I32) ^ shifted.bits_as(I64).to(I32) << 31
    result = Variable(value.bits_as(F32))
    if name == "sin":
        result.value = x.equals(0.0).where(x, result.value)
    is_huge = x.intrinsic("fabs") > _REDUCIBLE
    with x.code.when(any_lane(is_huge)):
        result.value = is_huge.where(x.intrinsic(name), result.value)
    return result.value


def sin(x: Value) -> Value:
    return _sine(x, "sin")


def cos(x: Value) -> Value:
    return _sine(x, "cos")
