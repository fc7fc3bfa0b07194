"""How a layer that calls a user's function runs.

A scalar function becomes a table if its inputs have few values, else a term if it can be vectorized, and else
a loop. An array function is one call of what Numba compiles.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from armjit.backends.cpu_acc.bind.stage import compile_calls
from armjit.backends.cpu_acc.configure.plain import configure_plain
from armjit.backends.cpu_acc.ir import terms
from armjit.backends.cpu_acc.ir.dispatches import PlainDispatch
from armjit.backends.cpu_acc.ir.groups import Group
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import Encoding, View
from armjit.backends.cpu_acc.kernels.arguments import Scalar
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.lay_out.elementwise import cast_term
from armjit.backends.cpu_acc.native import loader
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.cpu_acc.staging import F32, F64, I64
from armjit.backends.cpu_acc.users.arithmetic import NotVectorizableError
from armjit.backends.cpu_acc.users.function import CannotCompileError, UserFunction
from armjit.graph import Layer
from armjit.layers.calls import ArrayCall, Call, ScalarCall
from armjit.layers.conversion import Cast
from armjit.layers.operation import Infos
from armjit.operators.dependencies import digest_of
from armjit.system.locks import uninterrupted
from armjit.system.platform import host_platform
from armjit.tensors import Array, DataType, TensorInfo

_CYCLES_PER_ELEMENT = 50
"""A guess, for cutting the work into tiles."""
_CHECKED_CYCLES = 5_000
"""In the checking mode even a small example is cut, so that a wrong use of `start` and `stop` shows."""


@lru_cache(maxsize=64)
def _table(operation: ScalarCall, digest: str, inputs: tuple[TensorInfo, ...], output: TensorInfo) -> Array:
    assert output.quantization
    every = [np.arange(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1, dtype=x.dtype) for x in inputs]
    with np.errstate(all="ignore"):
        (results,) = operation.compute(np.ix_(*every), inputs, [output])
    return output.quantization.centred(results).astype(np.float32)


def _vectorized(operation: ScalarCall, operands: Sequence[Term]) -> Term:
    with uninterrupted():
        from armjit.backends.cpu_acc.users.vectorizer import vectorized

        return vectorized(operation.operator.function, operands, operation.keywords)


@lru_cache(maxsize=256)
def _has_term(operation: ScalarCall, digest: str, inputs: tuple[TensorInfo, ...], output: TensorInfo) -> bool:
    try:
        if operation.has_few_inputs(inputs, output):
            _table(operation, digest, inputs, output)
        else:
            _vectorized(operation, [terms.anchor(terms.working_type(info)) for info in inputs])
    except Exception as error:  # it may reject stored values that never come, so a table cannot be made
        if not (isinstance(error, NotVectorizableError) or operation.has_few_inputs(inputs, output)):
            raise
        logging.getLogger("armjit").debug("%s runs in a loop of its own: %s", operation.operator.name, error)
        return False
    return True


def _form(
    operation: ScalarCall, inputs: Infos, output: TensorInfo
) -> tuple[ScalarCall, str, tuple[TensorInfo, ...], TensorInfo]:
    return (
        operation,
        operation.operator.digest(),
        tuple(x.with_shape(None) for x in inputs),
        output.with_shape(None),
    )


def is_elementwise(layer: Layer) -> bool:
    assert isinstance(layer.operation, ScalarCall)
    return _has_term(*_form(layer.operation, [x.info for x in layer.inputs], layer.outputs[0].info))


def _stored(result: Term, output: TensorInfo) -> Term:
    return cast_term(Cast(), [result], [TensorInfo(None)], output)


def scalar_term(operation: ScalarCall, operands: Sequence[Term], inputs: Infos, output: TensorInfo) -> Term:
    if not operation.has_few_inputs(inputs, output):
        return _stored(_vectorized(operation, list(map(terms.to_real, operands, inputs))), output)
    table, places = (
        _table(*_form(operation, inputs, output)),
        [x - terms.step_range(info)[0] for x, info in zip(operands, inputs, strict=True)],
    )
    return terms.look_up(table, places[0] * 256 + places[1] if places[1:] else places[0], 0)


def _dispatch(settings: Settings, layer: Layer, arrays: Sequence[View]) -> PlainDispatch:
    """Attributes that are all numbers are arguments, so that layers share the code. Others are built in."""
    operation, count = layer.operation, len(layer.inputs)
    assert isinstance(operation, Call)
    split = operation.operator.split if isinstance(operation, ArrayCall) else None
    leading = len(arrays) + 2 * (split is not None) if isinstance(operation, ArrayCall) else count
    constants, numbers = list(operation.operator.constants(leading, operation.keywords)), list[Scalar]()
    if isinstance(operation, ArrayCall) and all(
        type(x) is float or (type(x) is int and abs(x) < 2**63) for x in constants
    ):
        constants, numbers = [], [Scalar(x, F64 if type(x) is float else I64) for x in constants]
    digest = digest_of([operation.operator.digest(), constants])
    function = UserFunction(operation.operator, tuple(constants), digest, count, settings.checking)
    if isinstance(operation, ScalarCall) and arrays[-1].encoding.dtype.kind == "i":
        bounds = np.iinfo(layer.outputs[0].info.dtype)
        function = replace(function, saturation=(bounds.min, bounds.max))
    written = sum(view.size for view in arrays[count:])
    return PlainDispatch(
        function,
        [*arrays, *numbers],
        (_CHECKED_CYCLES if settings.checking and split is not None else _CYCLES_PER_ELEMENT) * written,
        divided=len(arrays) * isinstance(operation, ScalarCall),
        layers=[layer],
        span=None if split is None else arrays[count].shape[split],
    )


def _element_array(info: TensorInfo, name: str, size: int) -> View:
    """What a scalar function's loop reads or writes: real values, whole numbers or Booleans."""
    dtype = np.float32 if terms.working_type(info) is F32 else bool if info.dtype.kind == "b" else np.int64
    return View.allocate(name, Encoding(np.dtype(dtype)), (size,))


def lay_out_scalar_loop(builder: Builder, group: Group) -> None:
    layer, shape = group.first, group.result.info.dims
    tensors = (*layer.inputs, *layer.outputs)
    arrays = [_element_array(x.info, x.name, math.prod(shape)) for x in tensors]
    for x, array in zip(layer.inputs, arrays, strict=False):
        builder.assign(
            terms.encode(terms.to_real(builder.term(x), x.info), array.encoding), array.regrouped(shape)
        )
    builder.add(_dispatch(builder.settings, layer, arrays))
    info = layer.outputs[0].info
    result = terms.load(
        arrays[-1].regrouped(shape),
        I64 if arrays[-1].encoding.dtype.kind == "i" else terms.working_type(info),
    )
    term, target = (
        builder.epilogue(group, _stored(result, info)),
        builder.place(group.result, range(len(shape))),
    )
    builder.assign(terms.encode(term, target.encoding), target)


def lay_out_array_call(builder: Builder, group: Group) -> None:
    layer = group.first
    inputs, outputs = list(map(builder.dense, layer.inputs)), list(map(builder.place_dense, layer.outputs))
    for output in outputs:
        builder.fill(output, np.zeros(()))
    builder.add(_dispatch(builder.settings, layer, [*inputs, *outputs]))


def refusal(layer: Layer, settings: Settings) -> str | None:
    """It compiles the function, which only needs the ranks. The layer then finds that code."""
    infos = [tensor.info for tensor in (*layer.inputs, *layer.outputs)]
    if isinstance(layer.operation, ScalarCall):
        if is_elementwise(layer):
            return None
        arrays = [_element_array(info, "", 1) for info in infos]
    elif any(info.data_type in (DataType.Float16, DataType.BFloat16) for info in infos):
        return "Numba has no arrays of 16-bit floats"
    elif any(info.shape is None for info in infos):
        return None
    else:
        arrays = [View.allocate("", Encoding(info.dtype), (1,) * len(info.shape or ())) for info in infos]
    call = configure_plain(settings, _dispatch(settings, layer, arrays))
    call.culprit = str(layer)
    try:
        if settings.isa.platform == host_platform():
            compile_calls([call], settings.isa)
        else:
            loader.lowered(call.kernel, call.arguments, settings.isa, "unused")
    except CannotCompileError as error:
        return f"Numba cannot compile it: {error}"
    return None
