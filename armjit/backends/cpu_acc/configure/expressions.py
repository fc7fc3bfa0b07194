"""A term, split into the expression that is compiled and the operands that are passed."""

from collections.abc import Iterable

from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.kernels.expression import Access, Expression, Node, Operand
from armjit.backends.cpu_acc.staging import ElementType


def express(term: Term) -> tuple[Expression, list[Operand | None]]:
    """The term's views must have the kernel's axes."""
    numbers: dict[Term, int] = {}
    nodes, operands = list[Node](), list[Operand | None]()
    for item in term.walk():
        numbers[item], detail, operand = len(nodes), item.detail, None
        if item.operation == "number":
            operand = Operand(number=Scalar(item.payload, item.element))
        elif item.operation == "table":
            operand = Operand(address=item.payload)
        elif item.payload is not None:
            detail, operand = _access(item.payload, item.element)
        nodes.append(Node(item.operation, tuple([numbers[each] for each in item.operands]), detail))
        operands.append(operand)
    return Expression(tuple(nodes)), operands


def _access(view: View, element: ElementType) -> tuple[Access, Operand]:
    """How the code reaches a tensor, and the arguments that it needs for that.

    A constant that is the same along all outer axes, such as a bias, needs no strides. Other tensors get them
    even where they are unused, so that a layer with longer outer axes can share the code.
    """
    *outer, lane = view.strides
    varies = any(stride and extent != 1 for stride, extent in zip(outer, view.shape, strict=False))
    moves = varies or view.address.buffer.array is None
    pattern = "contiguous" if view.is_contiguous_along(-1) else "strided" if lane else "broadcast"
    operand = Operand(address=view.address)
    if moves:
        operand.strides = outer
    if pattern == "strided":
        operand.lane_stride = lane
    return Access(element, pattern, moves), operand


def traffic_of(terms: Iterable[Term]) -> int:
    """The bytes that these terms load and store."""
    views = (each.payload for term in terms for each in term.walk() if each.operation in ("load", "store"))
    return sum(view.distinct_bytes for view in views)
