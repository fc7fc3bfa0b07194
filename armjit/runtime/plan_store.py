"""A model's signature and plans in the cache folder. No record is pickled: they are JSON and arrays."""

import copy
import hashlib
import json
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from armjit.backends.handles import LEGACY, HostMemory
from armjit.backends.interface import Placement, Workload
from armjit.backends.registry import BackendSet
from armjit.cache import entries, twins
from armjit.errors import ArmjitError
from armjit.optimizer.options import Options
from armjit.runtime.conditions import Conditions, Request
from armjit.runtime.plan import Plan, Result, Slot, Task, Wiring
from armjit.runtime.selection import log
from armjit.runtime.signature import Port, Signature
from armjit.sources import Source
from armjit.system.limits import limits
from armjit.tensors import Array, DataType, Quantization, TensorInfo

_PACKED_BYTES = 4096  # smaller arrays lie in the plan's own entry
_LATER_PLAN_BYTES = 4 << 20  # the most that a further static plan may spend on writing
_INDEXED_PLANS = 64
NESTED = "nested networks"
"""The record of a workload that the runtime restores itself."""


class PlanStore:
    """Large arrays lie in packs that are named by their content, so that all shapes share the weights."""

    def __init__(self, source: Source, options: Options, backends: BackendSet) -> None:
        self._source, self._backends = source, backends
        engines = [(backend.id, backend.fingerprint(), backend.options) for backend in backends.preferred]
        choices = options._replace(backends=(), threads=None, backend_options={}, operators={})
        self._operators = options.operators
        self._fixed_key = repr(
            (source.digest, entries.source_digest(), choices, engines, backends.requested, limits)
        )
        self._external: dict[str, str] = {}
        self._packs: dict[str, memoryview] = {}
        self._mapped: dict[tuple[object, ...], Array] = {}
        self._written: dict[tuple[int, int], tuple[weakref.ref[Array], str, int]] = {}
        self._has_plan = False

    @property
    def _key(self) -> str:
        """What operators capture may change between one plan and the next."""
        return self._fixed_key + "".join(f"{name!r}{each.digest()}" for name, each in self._operators.items())

    def load_signature(self) -> Signature | None:
        if (entry := self._load("models", self._key)) is None:
            return None
        record, arrays = entry
        try:
            if record["external"] != self._digests(record["external"]):
                return None
        except (ArmjitError, OSError):  # the reader will say what is wrong
            return None
        self._external = record["external"]
        inputs, outputs = ([_port(*port) for port in record[role]] for role in ("inputs", "outputs"))
        variables = dict(zip(record["variables"], arrays, strict=True))
        placement = [Placement(*entry) for entry in record["placement"]]
        return Signature(inputs, outputs, record["aliases"], variables, record["shape_inputs"], placement)

    def save_signature(self, signature: Signature) -> None:
        self._external = self._digests(self._source.external_files)
        record = signature._asdict() | {
            "inputs": list(map(_port_record, signature.inputs)),
            "outputs": list(map(_port_record, signature.outputs)),
            "variables": list(signature.variables),
            "external": self._external,
        }
        self._save("models", self._key, record, list(signature.variables.values()))

    def nested(self, network: bytes) -> "PlanStore":
        """For the plans of a network inside the model, as it is saved. They share the model's packs."""
        store = copy.copy(self)
        store._fixed_key, store._has_plan = self._fixed_key + hashlib.sha256(network).hexdigest(), False
        return store

    def load_plan(self, request: Request, restore_nested: Callable[[Array], Workload]) -> Plan | None:
        known = (Conditions.exactly(request), *self._load_index())
        conditions = next((each for each in known[1:] if each.objection(request) is None), known[0])
        if (entry := self._load("plans", self._plan_key(conditions))) is None:
            return None
        record, arrays = entry
        try:
            tasks = [
                Task(
                    backend,
                    restore_nested(arrays[start])
                    if saved == NESTED
                    else self._backends[backend].restore(saved, arrays[start:end]),
                    inputs,
                    [Slot(number, _info(*info), LEGACY) for number, info in outputs],
                )
                for backend, saved, start, end, inputs, outputs in record["tasks"]
            ]
        except LookupError as error:
            log.debug("the cached plan is of no use: %s", error)
            return None
        constants = dict(zip(record["constants"], arrays, strict=False))
        wiring = Wiring(record["input_count"], constants, tasks, [Result(*r) for r in record["results"]])
        return Plan(
            wiring, conditions, [Placement(*entry) for entry in record["placement"]], record["warning"]
        )

    def save_plan(self, plan: Plan) -> None:
        wiring = plan.wiring
        arrays, tasks = list(wiring.constants.values()), []
        for backend, workload, inputs, outputs in wiring.tasks:
            on_host = all(type(slot.factory) is HostMemory for slot in outputs)
            known = on_host and self._backends[backend].fingerprint()
            if not known or (saved := workload.save()) is None:
                log.debug("the plan is not cached: a %s cannot be saved", type(workload).__name__)
                return
            slots = [(slot.number, _info_record(slot.info)) for slot in outputs]
            tasks.append([backend, saved[0], len(arrays), len(arrays) + len(saved[1]), inputs, slots])
            arrays += saved[1]
        one_of_many = self._has_plan and plan.conditions.values is not None
        if one_of_many and sum(a.nbytes for a in arrays if not self._find(a)) > _LATER_PLAN_BYTES:
            return
        record = wiring._asdict() | {"constants": list(wiring.constants), "tasks": tasks}
        record |= {"placement": plan.placement, "warning": plan.warning}
        self._save("plans", self._plan_key(plan.conditions), record, arrays)
        self._has_plan = True
        if plan.conditions.values is None:
            others = [each for each in self._load_index() if json.dumps(each) != json.dumps(plan.conditions)]
            self._save("models", self._plan_key(None), [plan.conditions, *others][:_INDEXED_PLANS], [])

    def _load_index(self) -> list[Conditions]:
        """Those of the symbolic plans. A static plan is found by its shapes alone."""
        entry = self._load("models", self._plan_key(None))
        return [Conditions(*fields) for fields in entry[0]] if entry else []

    def _plan_key(self, conditions: Conditions | None) -> str:
        return repr((self._key, self._external, json.dumps(conditions)))

    def _digests(self, locations: Iterable[str]) -> dict[str, str]:
        return {location: self._source.external_file(location).digest for location in locations}

    def _load(self, kind: str, key: str) -> tuple[Any, list[Array]] | None:
        if (entry := entries.load(kind, key)) is None:
            return None
        start = int.from_bytes(entry[-8:], "little")
        record, locations = json.loads(bytes(entry[start:-8]))
        arrays = []
        for pack, offset, size, shape, data_type in locations:
            if pack and pack not in self._packs:
                if (data := entries.load("weights", pack)) is None:
                    return None
                self._packs[pack] = data
            data = (self._packs[pack] if pack else entry)[offset : offset + size]
            array = np.frombuffer(data, DataType[data_type].dtype).reshape(shape)
            arrays.append(self._offer(array, pack, offset) if pack else array)
        return record, arrays

    def _offer(self, array: Array, pack: str, offset: int) -> Array:
        """Let later plans use this part of a pack, in memory and on disk."""
        array = self._mapped.setdefault((pack, offset, array.dtype, array.shape), array)
        self._written[_identity(array)] = weakref.ref(array), pack, offset
        twins.remember(array)
        return array

    def _save(self, kind: str, key: str, record: Any, arrays: Sequence[Array]) -> None:
        arrays = [np.asarray(array, order="C") for array in arrays]
        new = {_identity(a): a for a in arrays if a.nbytes >= _PACKED_BYTES and not self._find(a)}
        if new:
            self._save_pack(list(new.values()))
        places = [self._find(array) for array in arrays]
        parts, offsets = _laid_out([array for array, place in zip(arrays, places, strict=True) if not place])
        own = iter(offsets)
        locations = [
            [*(place or ("", next(own))), array.nbytes, array.shape, DataType.of(array.dtype).name]
            for array, place in zip(arrays, places, strict=True)
        ]
        text = json.dumps([record, locations]).encode()
        entries.store(kind, key, [*parts, text, next(own).to_bytes(8, "little")])

    def _save_pack(self, arrays: Sequence[Array]) -> None:
        (parts, offsets), digest = _laid_out(arrays), hashlib.sha256()
        for part in parts:
            digest.update(part)
        entries.store("weights", pack := digest.hexdigest(), parts)
        for key in [key for key, known in self._written.items() if known[0]() is None]:
            del self._written[key]
        for array, offset in zip(arrays, offsets, strict=False):
            owner = array.base if isinstance(array.base, np.ndarray) else array
            self._written[_identity(array)] = weakref.ref(owner), pack, offset

    def _find(self, array: Array) -> tuple[str, int] | None:
        """Where this memory was written to. Its address identifies it only while its owner lives."""
        known = self._written.get(_identity(array))
        return known[1:] if known and known[0]() is not None and array.flags.c_contiguous else None


def _identity(array: Array) -> tuple[int, int]:
    return array.__array_interface__["data"][0], array.nbytes


def _laid_out(arrays: Sequence[Array]) -> tuple[list[Any], list[int]]:
    """The arrays' bytes with padding between them; their offsets, then the size of the whole."""
    parts: list[Any] = []
    offsets = [0]
    for array in arrays:
        padding = -array.nbytes % entries.ALIGNMENT
        parts += [array.reshape(-1).view(np.uint8), bytes(padding)]
        offsets.append(offsets[-1] + array.nbytes + padding)
    return parts, offsets


def _info_record(info: TensorInfo) -> list[Any]:
    steps = info.quantization
    return [info.shape, info.data_type.name, steps and [steps.scales, steps.zero_points, steps.axis]]


def _info(shape: Any, data_type: str, quantization: Any) -> TensorInfo:
    return TensorInfo(shape, DataType[data_type], quantization and Quantization(*quantization))


def _port_record(port: Port) -> list[Any]:
    return [port.name, port.shape, _info_record(port.info), port.extent_names]


def _port(name: str, shape: Any, info: Any, extent_names: Any) -> Port:
    return Port(name, None if shape is None else tuple(shape), _info(*info)).named(extent_names)
