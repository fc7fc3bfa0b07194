"""The call of a plain Numba function."""

from armjit.backends.cpu_acc.configure.threads import tiles_for
from armjit.backends.cpu_acc.ir.buffers import FAULT
from armjit.backends.cpu_acc.ir.calls import Call
from armjit.backends.cpu_acc.ir.dispatches import PlainDispatch
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.kernels.plain import Parameter, Plain, PlainArguments
from armjit.backends.cpu_acc.rounding import ceil_div
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import I64
from armjit.backends.cpu_acc.users.function import UserFunction
from armjit.extents import minimum


def configure_plain(settings: Settings, dispatch: PlainDispatch) -> Call[PlainArguments]:
    views = [operand for operand in dispatch.operands if isinstance(operand, View)]
    operands = [x if isinstance(x, View | Scalar) else Scalar(x, I64) for x in dispatch.operands]
    parameters = [
        Parameter(address=x.address, shape=x.shape) if isinstance(x, View) else Parameter(number=x)
        for x in operands
    ]
    types = tuple(x.encoding.dtype.name if isinstance(x, View) else x.element for x in operands)
    rows = views[0].shape[0] if dispatch.divided else 1 if dispatch.span is None else dispatch.span
    is_users = isinstance(dispatch.function, UserFunction)
    rows *= minimum(dispatch.cycles, 1) if is_users else 1  # it is not called for empty outputs
    block_rows = ceil_div(rows, tiles_for(settings.threads, dispatch.cycles))
    return Call(
        Plain(dispatch.function, types, dispatch.divided, dispatch.span is not None),
        PlainArguments(
            parameters=parameters,
            block_rows=block_rows,
            span=dispatch.span,
            fault=FAULT if is_users else None,
        ),
        ceil_div(rows, block_rows) if rows else 0,
        dispatch.cycles,
        traffic=sum(view.distinct_bytes for view in views) if dispatch.traffic is None else dispatch.traffic,
    )
