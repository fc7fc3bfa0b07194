"""Optimizing, loading and running."""

import itertools
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np

import armjit
from armjit.backends.registry import available
from armjit.compat.pyarmnn._errors import ArmnnError, as_runtime_error
from armjit.compat.pyarmnn._network import Bound, INetwork
from armjit.compat.pyarmnn._profiler import IProfiler
from armjit.compat.pyarmnn._tensors import ConstTensor, Tensor, TensorInfo, foreign, shaped
from armjit.graph import Layer
from armjit.tensors import Array

T = TypeVar("T")


class BackendId(str):
    def Get(self) -> str:
        return str(self)

    def IsCpuRef(self) -> bool:
        return self == "CpuRef"


class BackendOption(NamedTuple):
    name: str
    value: bool | int | float | str

    def GetName(self) -> str:
        return self.name


class BackendOptions:
    """CpuAcc's `NumberOfThreads` takes effect. The options of Arm NN's backends otherwise only tune them."""

    def __init__(self, backend: "str | BackendOptions") -> None:
        self._id: BackendId = backend._id if isinstance(backend, BackendOptions) else BackendId(backend)
        self._options: list[BackendOption] = list(backend) if isinstance(backend, BackendOptions) else []

    def AddOption(self, option: BackendOption) -> None:
        self._options.append(option)

    def GetBackendId(self) -> BackendId:
        return self._id

    def GetOptionCount(self) -> int:
        return len(self._options)

    def GetOption(self, idx: int) -> BackendOption:
        return self._options[idx]

    def __iter__(self) -> Iterator[BackendOption]:
        return iter(self._options)

    __len__, __getitem__ = GetOptionCount, GetOption


class IDeviceSpec:
    def __repr__(self) -> str:
        return f"IDeviceSpec {{ supportedBackends: [{', '.join(available())}]}}"

    def GetSupportedBackends(self) -> tuple[BackendId, ...]:
        return tuple(map(BackendId, available()))


@dataclass(slots=True)
class CreationOptions:
    """Accepted and without effect: there is no GPU backend, and other backends come by entry point."""

    m_DynamicBackendsPath: str = ""
    m_EnableGpuProfiling: bool = False
    m_GpuAccTunedParameters: Any = None
    m_ProfilingOptions: Any = field(default_factory=SimpleNamespace)


@dataclass(slots=True)
class OptimizerOptions:
    m_ReduceFp32ToFp16: bool = False
    m_Debug: bool = False
    m_ReduceFp32ToBf16: bool = False
    m_ImportEnabled: int = False
    m_shapeInferenceMethod: int = 0
    m_ModelOptions: Sequence[BackendOptions] = ()
    m_ExportEnabled: bool = False

    def __post_init__(self) -> None:
        """Releases after 20.08 take the shape inference method fourth, and `m_ImportEnabled` fifth."""
        fourth, fifth = self.m_ImportEnabled, self.m_shapeInferenceMethod
        if not isinstance(fourth, bool):
            self.m_shapeInferenceMethod, self.m_ImportEnabled = fourth, bool(fifth)


class INetworkProperties:
    """Accepted in any release's form, and without effect: inputs are imported whenever they can be."""

    def __init__(self, importEnabled: bool = False, exportEnabled: bool = False, *later: Any) -> None:
        self.m_ImportEnabled, self.m_ExportEnabled = importEnabled, exportEnabled


class IOptimizedNetwork:
    def __init__(self, optimized: armjit.OptimizedNetwork, bound: Bound, options: OptimizerOptions) -> None:
        self._optimized, self._bound, self._debug = optimized, bound, options.m_Debug
        chosen = dict(x for own in options.m_ModelOptions if own.GetBackendId() == "CpuAcc" for x in own)
        self._threads = int(chosen.get("NumberOfThreads", 0)) or None

    def SerializeToDot(self, fileName: str | os.PathLike[str]) -> None:
        try:
            Path(fileName).write_text(self._optimized.to_dot(), "utf-8")
        except OSError as error:
            raise ArmnnError(f"cannot write {fileName}: {error.strerror}") from None


@as_runtime_error()
def Optimize(
    network: INetwork,
    backendPreferences: Sequence[str],
    deviceSpec: IDeviceSpec,
    options: OptimizerOptions | None = None,
) -> tuple[IOptimizedNetwork, tuple[str, ...]]:
    options = options or OptimizerOptions()
    if options.m_ReduceFp32ToBf16:
        raise ArmnnError("m_ReduceFp32ToBf16 is not supported, as in Arm NN's last releases")
    bound, backends = network._bound(), list(map(str, backendPreferences))
    optimized = armjit.optimize(bound.network, backends, float16=bool(options.m_ReduceFp32ToFp16))
    return IOptimizedNetwork(optimized, bound, options), tuple(optimized.messages)


class _Loaded(NamedTuple):
    model: armjit.Model
    bound: Bound
    profiler: IProfiler


def _print_tensor(layer: Layer, slot: int, array: Array) -> None:
    values = array.astype(np.float64).ravel().tolist()
    record = {"layerGuid": layer.guid, "layerName": layer.name, "outputSlot": slot, "shape": array.shape}
    print(json.dumps(record | {"min": min(values, default=0), "max": max(values, default=0), "data": values}))


def _in_order(tensors: Sequence[tuple[int, T]], ids: Sequence[int], side: str) -> list[T]:
    given = dict(tensors)
    if len(tensors) != len(ids) or given.keys() != set(ids):
        raise ArmnnError(f"the network has the {side} ids {list(ids)}, but got {[id for id, _ in tensors]}")
    return [given[id] for id in ids]


def _require_size(tensor: Tensor | ConstTensor, port: Any, shape: Sequence[int]) -> None:
    memory = tensor.get_memory_area()
    if memory.size != np.prod(shape) or memory.dtype.newbyteorder("=") != port.dtype:
        found = f"{memory.dtype}{list(tensor.GetShape())}"
        raise ArmnnError(f"{port.name!r} is {port.dtype}{list(shape)}, but its tensor is {found}")


class IRuntime:
    def __init__(self, options: CreationOptions | None = None) -> None:
        self._networks: dict[int, _Loaded] = {}
        self._ids = itertools.count()

    def _loaded(self, networkId: int) -> _Loaded:
        if networkId not in self._networks:
            raise ArmnnError(f"no network with id {networkId} is loaded")
        return self._networks[networkId]

    def GetDeviceSpec(self) -> IDeviceSpec:
        return IDeviceSpec()

    @as_runtime_error()
    def LoadNetwork(
        self, network: IOptimizedNetwork, networkProperties: INetworkProperties | None = None
    ) -> tuple[int, str]:
        model, id = armjit.compile(network._optimized, threads=network._threads), next(self._ids)
        if network._debug:
            model.set_debug_callback(_print_tensor)
        self._networks[id] = _Loaded(model, network._bound, IProfiler())
        return id, ""

    def UnloadNetwork(self, networkId: int) -> None:
        self._loaded(networkId).model.close()
        del self._networks[networkId]

    def GetProfiler(self, networkId: int) -> IProfiler:
        return self._loaded(networkId).profiler

    def GetInputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        bound = self._loaded(networkId).bound
        return self._info(bound.inputs, bound.network.input_layers, layerId)

    def GetOutputTensorInfo(self, networkId: int, layerId: int) -> TensorInfo:
        bound = self._loaded(networkId).bound
        return self._info(bound.outputs, bound.network.output_layers, layerId)

    @as_runtime_error()
    def _info(self, ids: Sequence[int], ends: Sequence[Layer], id: int) -> TensorInfo:
        if id not in ids:
            raise ArmnnError(f"there is no binding id {id}, only {list(ids)}")
        end = ends[ids.index(id)]
        return foreign((end.outputs or end.inputs)[0].info)

    @as_runtime_error()
    def EnqueueWorkload(
        self,
        networkId: int,
        inputTensors: Sequence[tuple[int, ConstTensor | Tensor]],
        outputTensors: Sequence[tuple[int, Tensor]],
    ) -> None:
        model, bound, profiler = self._loaded(networkId)
        times, inputs = [time.perf_counter()], {}
        given = _in_order(inputTensors, bound.inputs, "input")
        for tensor, port, layer in zip(given, model.inputs, bound.network.input_layers, strict=True):
            shape = layer.outputs[0].info.dims
            _require_size(tensor, port, shape)
            inputs[port.name] = shaped(tensor).reshape(shape)
        times.append(time.perf_counter())
        targets = _in_order(outputTensors, bound.outputs, "output")
        times.append(time.perf_counter())
        for target, port, result in zip(targets, model.outputs, model.run(inputs).values(), strict=True):
            _require_size(target, port, result.shape)
            target.get_memory_area()[:] = result.ravel()
        if profiler.IsProfilingEnabled():
            profiler._record([*times, time.perf_counter()], model.profile(inputs, runs=1))
