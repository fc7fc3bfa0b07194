"""Holds the jitted form of a user's operator against the interpreted one."""

from typing import Any

import numpy as np

from armjit.errors import ArmjitError, DataTypeError, OptimizationError
from armjit.graph import Network
from armjit.graph.evaluate import evaluate
from armjit.layers.calls import Call
from armjit.operators import Operator
from armjit.runtime.model import Model, compile
from armjit.tensors import Array, TensorInfo
from armjit.testing.checking import same_bits
from armjit.testing.comparison import compare_network

_EXTENTS = (5, 1, 16, 67)
"""Below, at and beyond the vectors' widths."""
_THREADS = 3


class OperatorError(ArmjitError, AssertionError):
    """An operator fails its check. `inputs` has the arrays that show it."""

    inputs: list[Array]


def check_operator(operator: Operator, /, *inputs: Array | TensorInfo, **attributes: Any) -> None:
    """Raises OperatorError unless CpuAcc compiles `operator` and gives what the interpreter gives.

    An input is an example array, or a TensorInfo whose values and unknown extents are drawn. Axes that are
    equally far from their tensors' last get the same extent, so that the inputs broadcast.
    """
    if not inputs or not all(isinstance(x, np.ndarray | np.generic | TensorInfo) for x in inputs):
        raise DataTypeError("check_operator takes the operator, then an array or a TensorInfo for each input")
    infos = [x if isinstance(x, TensorInfo) else TensorInfo(x.shape, x.dtype) for x in inputs]
    if any(info.shape is None for info in infos):
        raise DataTypeError("check_operator needs each input's rank; give a shape such as (None, None)")
    network, random = _network(operator, infos, attributes), np.random.default_rng(0)
    models: list[Model] = []
    for turn in range(len(_EXTENTS) if any(isinstance(x, TensorInfo) for x in inputs) else 1):
        arrays = [_drawn(x, turn, random) if isinstance(x, TensorInfo) else np.asarray(x) for x in inputs]
        static = [info.with_shape(x.shape) for info, x in zip(infos, arrays, strict=True)]
        reference, stage, cause = _network(operator, static, attributes), "the interpreter", None
        try:
            evaluate(reference, arrays)
            stage = "CpuAcc"
            models = models or [compile(network, ["CpuAcc"], n, checking=True) for n in (1, _THREADS)]
            feeds = {f"x{i}": x for i, x in enumerate(arrays)}
            alone, shared = (list(model.run(feeds).values()) for model in models)
        except OptimizationError as error:
            problem = f"CpuAcc refuses it: {error}"
        except Exception as error:
            problem, cause = f"it raised {error!r} in {stage}", error
        else:
            if difference := compare_network(reference, arrays, alone):
                problem = f"jitted, its {difference}, as in the interpreter"
            elif not all(map(same_bits, alone, shared)):
                problem = f"{_THREADS} threads give other results than one; write only from start to stop"
            else:
                continue
        failure = OperatorError(f"{operator.name}({', '.join(map(str, static))}): {problem}")
        failure.inputs = arrays
        raise failure from cause


def _network(operator: Operator, infos: list[TensorInfo], attributes: dict[str, Any]) -> Network:
    network = Network()
    tensors = [network.input(f"x{i}", x.shape, x.data_type, x.quantization) for i, x in enumerate(infos)]
    for i, y in enumerate(network.add_layer(Call.of(operator, attributes), tensors).outputs):
        network.output(y, f"y{i}")
    return network


def _drawn(info: TensorInfo, turn: int, random: np.random.Generator) -> Array:
    extents = enumerate(reversed(info.shape or ()))
    shape = [_EXTENTS[(turn + i) % len(_EXTENTS)] if n is None else n for i, n in extents][::-1]
    if info.data_type.is_float or info.dtype.kind == "c":
        return np.asarray(random.normal(0, 2, shape)).astype(info.dtype)
    if info.dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    bounds, most = np.iinfo(info.dtype), 2**15 if info.quantization else 100
    return np.asarray(
        random.integers(max(bounds.min, -most), min(bounds.max, most), shape, info.dtype, endpoint=True)
    )
