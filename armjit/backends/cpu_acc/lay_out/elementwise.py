"""Elementwise layers as terms. Quantized ones follow the reference's float32 arithmetic step by step."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term, from_real, round_steps, scale_of, step_range, to_real
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.staging.values import BOOL, F32, I32, I64
from armjit.layers.activation import Activation, ElementwiseUnary
from armjit.layers.arithmetic import Comparison, ElementwiseBinary, LogicalBinary
from armjit.layers.operation import Infos, Operation
from armjit.tensors import Array, TensorInfo

Terms = Sequence[Term]


def lay_out_elementwise(builder: Builder, group: Group) -> None:
    """Layers without an anchor. The result lies in the order of the first operand that has its shape."""
    term, shape = builder.epilogue(group), group.result.info.dims
    whole = [view for view in term.views() if view.shape == shape and view.address.buffer.array is None]
    target = builder.place(group.result, whole[0].order if whole else range(len(shape)))
    builder.assign(terms.encode(term, target.encoding), target)


def _absolute(x: Term) -> Term:
    return x.apply("fabs") if x.element.is_float else (x < 0).where(x.apply("negate"), x)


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
    "FloorDiv": lambda a, b: (a / b).apply("floor") if a.element.is_float else a.apply("floor_divide", b),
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


# The rules. Each takes an operation, its operands' terms, their infos and the result's, and gives its term.


def function_term(
    operation: Activation | ElementwiseUnary, operands: Terms, inputs: Infos, output: TensorInfo
) -> Term:
    if inputs[0].quantization and output.quantization:
        return _tabulated(operation, operands[0], inputs[0], output)
    x = to_real(operands[0], inputs[0])
    if isinstance(operation, Activation):
        return from_real(ACTIVATIONS[operation.function](x, *operation.coefficients), output)
    return from_real(UNARY[operation.function](x), output)


def binary_term(
    operation: ElementwiseBinary | LogicalBinary, operands: Terms, inputs: Infos, output: TensorInfo
) -> Term:
    if not output.quantization or operation.function not in ("Add", "Sub", "Mul"):
        return from_real(BINARY[operation.function](*map(to_real, operands, inputs)), output)
    (x, y), (a, b, scale) = operands, map(scale_of, (*inputs, output))
    if operation.function == "Mul":
        return round_steps(x * y * (a * b / scale), *step_range(output))
    return round_steps(BINARY[operation.function](x * (a / scale), y * (b / scale)), *step_range(output))


def comparison_term(operation: Comparison, operands: Terms, inputs: Infos, output: TensorInfo) -> Term:
    reals = [x.to(I32) if x.element is BOOL else x for x in map(to_real, operands, inputs)]
    return BINARY[operation.function](*reals)


def prelu_term(operation: Operation, operands: Terms, inputs: Infos, output: TensorInfo) -> Term:
    x, slope = map(to_real, operands, inputs)
    return from_real((x < 0).where(x * slope, x), output)


def select_term(operation: Operation, operands: Terms, inputs: Infos, output: TensorInfo) -> Term:
    condition, yes, no = map(to_real, operands, inputs)
    return from_real(condition.where(yes, no), output)


def quantize_term(operation: Operation, operands: Terms, inputs: Infos, output: TensorInfo) -> Term:
    if inputs[0].quantization:
        return terms.requantize(operands[0], inputs[0], output)
    return cast_term(operation, operands, inputs, output)


def cast_term(operation: Operation, operands: Terms, inputs: Infos, output: TensorInfo) -> Term:
    x, element = to_real(operands[0], inputs[0]), terms.working_type(output)
    if element is BOOL and x.element is not BOOL:
        x = x.apply("not_equal", 0)
    elif x.element.is_float and not element.is_float:
        x = Term("truncate", element, (x,), (element,))
        x = x if output.dtype in (np.int32, np.int64) else x.clipped(*step_range(output))
    else:
        x = x.to(F32) if element.is_float else x.to(I64 if element is I64 else x.element)
    return from_real(x, output)


def reinterpret_term(operation: Operation, operands: Terms, inputs: Infos, output: TensorInfo) -> Term:
    bits = (terms.whole(operands[0]) + terms.natural_encoding(inputs[0]).zero).to(
        terms.storage_type(output.dtype)
    )
    element = terms.working_type(output)
    value = bits.to(I32 if output.quantization else element, output.dtype.kind == "i")
    return (value - terms.natural_encoding(output).zero).to(element)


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


def _tabulated(operation: Operation, x: Term, source: TensorInfo, target: TensorInfo) -> Term:
    table = _table(operation, source.with_shape(None), target.with_shape(None))
    low, high = step_range(source)
    steps, first, last = np.arange(low, high + 1, dtype=np.float32), float(table[0]), float(table[-1])
    # A ReLu and its kin only rescale and clamp, which is far quicker than looking up.
    for ratio in (np.float32(1), scale_of(source) / scale_of(target)):
        if first <= last and np.array_equal(table, np.clip(np.rint(steps * ratio), first, last)):
            return round_steps(x * ratio, first, last)
    return terms.look_up(table, x, low)
