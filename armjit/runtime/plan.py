"""A network made ready for the calls that pass its conditions: workloads, and the slots that connect them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from armjit.backends.handles import Handle, HostMemory, MemorySource, TensorHandleFactory
from armjit.backends.interface import Placement, Workload
from armjit.errors import ArmjitError
from armjit.runtime.conditions import Conditions
from armjit.tensors import Array, Dims, TensorInfo

Run: TypeAlias = Callable[[Sequence[Array]], list[Array]]
RunInto: TypeAlias = Callable[[Sequence[Array], Sequence[Array | None]], list[Array]]


class Slot(NamedTuple):
    """A tensor that a task gives."""

    number: int
    info: TensorInfo
    factory: TensorHandleFactory


class Task(NamedTuple):
    backend: str
    workload: Workload
    inputs: Sequence[int]
    outputs: Sequence[Slot]


class Result(NamedTuple):
    """The slot that holds an output as an array, and the one in which a workload first gave it."""

    slot: int
    origin: int
    shared: bool
    """Whether the caller needs a copy: it is an input, a constant or an earlier output."""


class Wiring(NamedTuple):
    """The first `input_count` slots hold the inputs, then the variables. The results end with the latter."""

    input_count: int
    constants: dict[int, Array]
    tasks: Sequence[Task]
    results: Sequence[Result]


class Plan:
    """It keeps nothing of a run, so any number of threads may run it at once."""

    def __init__(
        self, wiring: Wiring, conditions: Conditions, placement: Sequence[Placement], warning: str = ""
    ) -> None:
        self.wiring, self.conditions, self.warning, self._placement = wiring, conditions, warning, placement
        last_uses = {slot: i for i, task in enumerate(wiring.tasks) for slot in task.inputs}
        for result in wiring.results:
            last_uses.pop(result.slot, None)
        self._spent: list[list[int]] = [[] for _ in wiring.tasks]
        for slot, i in last_uses.items():
            self._spent[i].append(slot)
        self._on_host = [
            all(isinstance(s.factory, HostMemory) for s in task.outputs) for task in wiring.tasks
        ]
        self._lone_run = _lone_run(wiring) if self._on_host == [True] else None
        self.checks_shapes = self._lone_run is not None and wiring.tasks[0].workload.checks_shapes
        """Whether `fastest_run` may be tried on any inputs of the right types."""

    def latest_shapes(self) -> Sequence[Dims] | None:
        return self.wiring.tasks[0].workload.latest_shapes() if self.checks_shapes else None

    @property
    def placement(self) -> list[Placement]:
        nested = [task.workload.placement for task in self.wiring.tasks]
        return [*self._placement, *(entry for entries in nested for entry in entries)]

    @property
    def arena_bytes(self) -> int:
        return sum(task.workload.arena_bytes for task in self.wiring.tasks)

    @property
    def fastest_run(self) -> Run:
        """`run`, or a lone workload's own where that comes to the same."""
        return self._lone_run or self.run

    @property
    def lone_run_into(self) -> RunInto | None:
        """What takes offers for all results, if one workload is the whole plan."""
        workload = self.wiring.tasks[0].workload if self._lone_run else None
        return workload.run_into if workload and self._lone_run == workload.run else None

    def run(self, inputs: Sequence[Array], buffers: Sequence[Array | None] = ()) -> list[Array]:
        """The results. Workloads write them straight into `buffers` where they can.

        A buffer is C-contiguous and aligned, and overlaps nothing else.
        """
        wiring = self.wiring
        values: dict[int, Handle] = dict(enumerate(inputs)) | wiring.constants
        pairs = zip(wiring.results, buffers, strict=False)
        offered = {
            result.origin: buffer for result, buffer in pairs if buffer is not None and not result.shared
        }
        for task, on_host, spent in zip(wiring.tasks, self._on_host, self._spent, strict=True):
            arguments = [values[slot] for slot in task.inputs]
            if (offered or not on_host) and (outputs := _prepare_outputs(task, offered, on_host)):
                results = task.workload.run(arguments, outputs)
            elif offered and on_host:
                results = task.workload.run_into(
                    arguments, [offered.get(slot.number) for slot in task.outputs]
                )
            else:
                results = task.workload.run(arguments)
            for slot, result in zip(task.outputs, results, strict=True):
                values[slot.number] = _checked(result, slot, task) if on_host else result
            for number in spent:
                del values[number]
        return [values[slot].copy() if shared else values[slot] for slot, _, shared in wiring.results]


def _lone_run(wiring: Wiring) -> Run | None:
    ((_, workload, slots, outputs),) = wiring.tasks
    if wiring.constants or [result.slot for result in wiring.results] != [slot.number for slot in outputs]:
        return None
    if list(slots) == list(range(wiring.input_count)):
        return workload.run
    return lambda inputs: workload.run([inputs[slot] for slot in slots])


def _prepare_outputs(task: Task, offered: dict[int, Array], on_host: bool) -> list[Handle] | None:
    if isinstance(task.workload, Transfer):
        return None
    if on_host and not (
        any(slot.number in offered for slot in task.outputs)
        and all(slot.info.is_static for slot in task.outputs)
    ):
        return None
    handles = []
    for number, info, factory in task.outputs:
        handle = None
        if (
            number in offered
            and offered[number].shape == info.shape
            and MemorySource.Malloc in factory.imports
        ):
            handle = factory.import_memory(offered[number], MemorySource.Malloc, info)
        handles.append(factory.create(info) if handle is None else handle)
    return handles


def _checked(array: Any, slot: Slot, task: Task) -> Any:
    """Generated code trusts its inputs, so one backend's mistake must not reach the next."""
    info = slot.info
    if not (type(array) is np.ndarray and array.dtype == info.dtype and info.admits(array.shape)):
        found = f"{array.dtype}{list(array.shape)}" if type(array) is np.ndarray else type(array).__name__
        raise ArmjitError(f"a workload of the backend {task.backend} gave {found} in place of {info}")
    return array if is_plain(array) else array.copy()


def is_plain(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


class Transfer(Workload):
    """Takes a tensor from one kind of memory to another: shared if allowed and possible, else copied."""

    def __init__(
        self, source: TensorHandleFactory, target: TensorHandleFactory, info: TensorInfo, share: bool
    ) -> None:
        self._source, self._target, self._info = source, target, info
        self._forms = list(source.exports & target.imports) if share else []

    def run(self, inputs: Sequence[Handle], outputs: Sequence[Handle] | None = None) -> list[Handle]:
        (handle,), source, target = inputs, self._source, self._target
        for form in self._forms:
            if (
                shared := target.import_memory(source.export_memory(handle, form), form, self._info)
            ) is not None:
                return [shared]
        if not (source.maps and target.maps):
            raise ArmjitError(
                f"{target.id} declines a tensor of {source.id}, and one of them cannot be mapped"
            )
        with source.map(handle) as original:
            copy = target.create(self._info.with_shape(original.shape))
            with target.map(copy) as array:
                array[...] = original
        return [copy]
