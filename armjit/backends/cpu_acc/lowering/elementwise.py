"""Elementwise layers as terms. Quantized ones follow the reference's float32 arithmetic step by step."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from armjit.backends.cpu_acc.lowering import terms
from armjit.backends.cpu_acc.lowering.plan import Plan
from armjit.backends.cpu_acc.lowering.terms import Term, from_real, round_steps, scale_of, step_range, to_real
from armjit.backends.cpu_acc.staging.values import BOOL, F32, I32, I64
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, LogicalBinary, Prelu, Select
from armjit.layers.conversion import Cast, Dequantize, Quantize, Reinterpret
from armjit.layers.operation import Infos, Operation
from armjit.tensors import Array, TensorInfo

ELEMENTWISE = (
    *(Activation, ElementwiseUnary, ElementwiseBinary, Prelu, Comparison, LogicalBinary, Select),
    *(Quantize, Dequantize, Cast, Reinterpret),
)


def _absolute(x: Term) -> Term:
    return x.apply("fabs") if x.kind.is_float else (x < 0).where(x.apply("negate"), x)


def _sign(x: Term) -> Term:
    return (x < 0).where(x.like(-1), (x.like(0) < x).where(x.like(1), x))


def _named(operation: str) -> Callable[..., Term]:
    return lambda x, *others: x.apply(operation, *others)


ACTIVATIONS: dict[str, Callable[[Term, float, float], Term]] = {
    "Sigmoid": lambda x, a, b: x.apply("sigmoid"),
    "TanH": lambda x, a, b: (x * b).apply("tanh") * a,
    "Linear": lambda x, a, b: x * a + b,
    "ReLu": lambda x, a, b: x.clipped(0, math.inf),
    "BoundedReLu": lambda x, a, b: x.clipped(b, a),
    "SoftReLu": lambda x, a, b: x.apply("softplus"),
    "LeakyReLu": lambda x, a, b: (x < 0).where(x * a, x),
    "Abs": lambda x, a, b: _absolute(x),
    "Sqrt": lambda x, a, b: x.apply("sqrt"),
    "Square": lambda x, a, b: x * x,
    "Elu": lambda x, a, b: (x < 0).where(x.apply("expm1_of_negative") * a, x),
    "HardSwish": lambda x, a, b: x * (x + 3).clipped(0, 6) * (1 / 6),
    "Gelu": lambda x, a, b: x.apply("gelu"),
    "GeluTanh": lambda x, a, b: x.apply("gelu_tanh"),
    "HardSigmoid": lambda x, a, b: (x * a + b).clipped(0, 1),
}
UNARY: dict[str, Callable[[Term], Term]] = {
    "Abs": _absolute,
    "Rsqrt": lambda x: x.like(1) / x.apply("sqrt"),
    "Reciprocal": lambda x: x.like(1) / x,
    "Sign": _sign,
    "IsNan": lambda x: x.apply("not_equal", x),
    "IsInf": lambda x: x.apply("fabs").apply("equal", math.inf),
    "Neg": _named("negate"),
    "Round": _named("rint"),
    "LogicalNot": _named("not"),
    "BitwiseNot": _named("not"),
    **{name: _named(name.lower()) for name in ("Exp", "Sqrt", "Log", "Sin", "Cos", "Ceil", "Floor", "Erf")},
}
BINARY: dict[str, Callable[[Term, Term], Term]] = {
    "Add": Term.__add__,
    "Sub": Term.__sub__,
    "Mul": Term.__mul__,
    "Div": Term.__truediv__,
    "SqDiff": lambda a, b: (difference := a - b) * difference,
    "FloorDiv": lambda a, b: (a / b).apply("floor") if a.kind.is_float else a.apply("floor_divide", b),
    "Maximum": _named("maximum"),
    "Minimum": _named("minimum"),
    "Power": _named("pow"),
    "FloorMod": _named("floor_remainder"),
    "TruncMod": _named("remainder"),
    "Equal": _named("equal"),
    "NotEqual": _named("not_equal"),
    "Less": _named("less"),
    "LessOrEqual": _named("less_equal"),
    "Greater": lambda a, b: b < a,
    "GreaterOrEqual": lambda a, b: b.apply("less_equal", a),
    **{
        f"{family}{name}": _named(name.lower())
        for family in ("Logical", "Bitwise")
        for name in ("And", "Or", "Xor")
    },
}


def refusal(operation: Operation, inputs: Infos, output: TensorInfo) -> str | None:
    x, function = inputs[0], getattr(operation, "function", None)
    if isinstance(operation, Reinterpret):
        integers = x.dtype.kind in "iu" and output.dtype.kind in "iu"
        return None if integers else "only integers can be reinterpreted"
    if isinstance(operation, Activation | ElementwiseUnary) and x.quantization and output.quantization:
        return None  # any function is a table
    if isinstance(operation, Activation):
        bounds = operation.coefficients if function == "BoundedReLu" and x.dtype.kind in "iu" else ()
        exact = all(bound.is_integer() and abs(bound) < 2**31 for bound in bounds) and x.dtype != np.int64
        return None if exact or not bounds else "the bounds of an integer must be integers of 32 bits"
    if function is not None and function not in (
        UNARY if isinstance(operation, ElementwiseUnary) else BINARY
    ):
        return f"there is no kernel for {function}"
    if function == "Power" and not x.data_type.is_float:
        return "Power has a kernel for floats only"
    if function in ("FloorMod", "TruncMod") and (x.quantization or x.data_type.is_float):
        return f"{function} has a kernel for plain integers only"
    return None


def term_of(
    plan: Plan, operation: Operation, operands: Sequence[Term], inputs: Infos, output: TensorInfo
) -> Term:
    x, source = operands[0], inputs[0]
    if source.quantization and output.quantization:
        if isinstance(operation, Activation | ElementwiseUnary):
            return _tabulated(plan, operation, x, source, output)
        if isinstance(operation, Quantize):
            return terms.requantize(x, source, output)
        if isinstance(operation, ElementwiseBinary) and operation.function in ("Add", "Sub", "Mul"):
            a, b, scale = map(scale_of, (*inputs, output))
            if operation.function == "Mul":
                return round_steps(x * operands[1] * (a * b / scale), *step_range(output))
            steps = BINARY[operation.function](x * (a / scale), operands[1] * (b / scale))
            return round_steps(steps, *step_range(output))
    if isinstance(operation, Reinterpret):
        bits = (terms.whole(x) + terms.natural_encoding(source).zero).to(terms.storage_kind(output.dtype))
        kind = terms.working_kind(output)
        value = bits.to(I32 if output.quantization else kind, output.dtype.kind == "i")
        return (value - terms.natural_encoding(output).zero).to(kind)
    return from_real(_on_reals(operation, list(map(to_real, operands, inputs)), output), output)


def _on_reals(operation: Operation, operands: Sequence[Term], output: TensorInfo) -> Term:
    x = operands[0]
    if isinstance(operation, Activation):
        return ACTIVATIONS[operation.function](x, *operation.coefficients)
    if isinstance(operation, ElementwiseUnary):
        return UNARY[operation.function](x)
    if isinstance(operation, ElementwiseBinary | Comparison | LogicalBinary):
        unsigned = [operand.to(I32) if operand.kind is BOOL else operand for operand in operands]
        return BINARY[operation.function](*(unsigned if isinstance(operation, Comparison) else operands))
    if isinstance(operation, Prelu):
        return (x < 0).where(x * operands[1], x)
    if isinstance(operation, Select):
        return x.where(*operands[1:])
    kind = terms.working_kind(output)
    if kind is BOOL and x.kind is not BOOL:
        return x.apply("not_equal", 0)
    if x.kind.is_float and not kind.is_float:
        whole = Term("truncate", kind, (x,), (kind,))
        return whole if output.dtype in (np.int32, np.int64) else whole.clipped(*step_range(output))
    return x.to(F32) if kind.is_float else x.to(I64 if kind is I64 else x.kind)


@lru_cache(maxsize=256)
def _table(operation: Operation, source: TensorInfo, target: TensorInfo) -> Array:
    """The reference's result, in steps, for every stored value from the lowest up."""
    assert target.quantization is not None
    bounds = np.iinfo(source.dtype)
    with np.errstate(all="ignore"):
        (results,) = operation.compute(
            [np.arange(bounds.min, bounds.max + 1, dtype=source.dtype)], [source], [target]
        )
    return target.quantization.centred(results).astype(np.float32)


def _tabulated(plan: Plan, operation: Operation, x: Term, source: TensorInfo, target: TensorInfo) -> Term:
    table = _table(operation, source.with_shape(None), target.with_shape(None))
    low, high = step_range(source)
    steps, first, last = np.arange(low, high + 1, dtype=np.float32), float(table[0]), float(table[-1])
    # A ReLu and its kin only rescale and clamp, which is far quicker than looking up.
    for ratio in (np.float32(1), scale_of(source) / scale_of(target)):
        if first <= last and np.array_equal(table, np.clip(np.rint(steps * ratio), first, last)):
            return round_steps(x * ratio, first, last)
    return terms.look_up(plan.constant(table).plus(-4 * low), x)
