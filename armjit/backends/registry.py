"""Which backends exist: armjit's own, registered ones, and other packages' entry points."""

import importlib
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from armjit.backends.handles import TensorHandleFactory
from armjit.backends.interface import Backend, BackendOptions
from armjit.errors import DataTypeError, InvalidArgumentError, OptimizationError, UnknownNameError
from armjit.system.locks import ForkSafeLock, uninterrupted

BackendChoice: TypeAlias = str | type[Backend] | Backend
Kind = TypeVar("Kind", bound=type[Backend])

ENTRY_POINTS = "armjit.backends"
_BUILT_IN = {"CpuAcc": "armjit.backends.cpu_acc", "CpuRef": "armjit.backends.cpu_ref"}
_VACANT = ("Undefined", "GpuAcc")  # Arm NN's ids that have no backend here

_registered: dict[str, type[Backend]] = {}


def register(kind: Kind) -> Kind:
    """Make a backend class known by its id. It works as a decorator; a later class replaces an earlier."""
    if not isinstance(kind, type):
        raise DataTypeError(f"register a subclass of Backend, not {kind!r}")
    if (id := id_of(kind)) in (*_BUILT_IN, "Undefined"):
        raise InvalidArgumentError(f"the id {id} is armjit's own; give {kind.__name__} another")
    _registered[id] = kind
    return kind


def unregister(id: str) -> None:
    if _registered.pop(id, None) is None:
        raise UnknownNameError(f"no backend {id!r} is registered; there are {list(_registered)}")


def available() -> list[str]:
    """The ids of the backends that can run here. Arm NN calls this the device spec."""
    return [id for id in dict.fromkeys([*_BUILT_IN, *_registered, *_entry_points()]) if _usable(id)]


def id_of(choice: BackendChoice) -> str:
    if isinstance(choice, str):
        return choice
    if not issubclass(choice if isinstance(choice, type) else type(choice), Backend):
        raise DataTypeError(f"a backend is an id such as 'CpuAcc', or a Backend, not {choice!r}")
    if not isinstance(getattr(choice, "id", None), str):
        raise InvalidArgumentError(f"{choice!r} needs a string as its `id`")
    return choice.id


def listed(ids: Sequence[str]) -> str:
    """As Arm NN's messages have it."""
    return f"[{''.join(f'{id} ' for id in ids)}]"


@cache
def _entry_points() -> dict[str, Callable[[], Any]]:
    with uninterrupted():
        from importlib.metadata import entry_points

    found: dict[str, Callable[[], Any]] = {}
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.value):
        if entry.name in found or entry.name in _BUILT_IN:
            warnings.warn(f"{entry.value} is skipped: there is a backend {entry.name} already", stacklevel=1)
        else:
            found[entry.name] = entry.load
    return found


def _built_in(id: str) -> Any:
    with uninterrupted():
        return getattr(importlib.import_module(_BUILT_IN[id]), id)


def _usable(id: str) -> type[Backend] | None:
    kind = _registered.get(id)
    if kind is None and id not in _VACANT:
        load = partial(_built_in, id) if id in _BUILT_IN else _entry_points().get(id)
        try:
            kind = load() if load else None
            if kind and id_of(kind) != id:
                raise InvalidArgumentError(f"its class has the id {kind.id}")
        except Exception as error:  # one broken package must not take the other backends with it
            warnings.warn(f"the backend {id} is skipped, as it fails to load: {error!r}", stacklevel=1)
            return None
    return kind if kind and kind.is_available() else None


class BackendSet:
    """The backends that serve one model, with their contexts and their handle factories."""

    def __init__(
        self,
        choices: Sequence[BackendChoice],
        options: BackendOptions,
        device: Collection[str] | None = None,
        own_options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.requested = [id_of(choice) for choice in choices]
        self._own_options = own_options or {}
        for id in self._own_options.keys() - self.requested:
            raise UnknownNameError(f"backend_options names {id!r}, but the backends are {self.requested}")
        self.lock = ForkSafeLock()
        """Held while compiling, so that a backend need not be ready for two compilations at once."""
        self.options, self._device = options, device
        self._choices = dict(zip(self.requested, choices, strict=True))
        self._instances: dict[str, Backend | None] = {}
        self._factories: dict[str, Sequence[TensorHandleFactory]] = {}
        self.release = weakref.finalize(self, _release, self._instances)
        self.preferred = [backend for id in self._choices if (backend := self.find(id))]
        if not self.preferred:
            present = [id for id in available() if device is None or id in device]
            problem = (
                f"None of the preferred backends {listed(self.requested)} are supported. "
                f"Current platform provides {listed(present)}"
            )
            raise OptimizationError(problem, [f"ERROR: {problem}"])
        for id in self._choices:  # an absent id is skipped in silence, but this one is surely a slip
            for meant in _BUILT_IN:
                if id != meant and id.strip().lower() == meant.lower() and not self.find(id):
                    warnings.warn(f"there is no backend {id!r}; did you mean {meant!r}?", stacklevel=1)

    def __getitem__(self, id: str | None) -> Backend:
        if id is None or (backend := self.find(id)) is None:
            raise UnknownNameError(f"there is no backend {id} here; there are {available()}")
        return backend

    def find(self, id: str) -> Backend | None:
        """The backend of this id, preferred or not, if it can run here."""
        if id not in self._instances:
            self._instances[id] = self._start(id) if self._device is None or id in self._device else None
        return self._instances[id]

    def in_use(self) -> list[Backend]:
        """The preferred backends, then those that hints and last resorts have brought in."""
        return [backend for backend in self._instances.values() if backend]

    def factories(self, id: str | None) -> Sequence[TensorHandleFactory]:
        backend = self[id]
        if backend.id not in self._factories:
            self._factories[backend.id] = list(backend.handle_factories())
        return self._factories[backend.id]

    def _start(self, id: str) -> Backend | None:
        choice = self._choices.get(id, id)
        found = _usable(choice) if isinstance(choice, str) else choice if choice.is_available() else None
        if found is None:
            return None
        own = self._own_options.get(id, {})
        for name in own.keys() - found.option_defaults.keys():
            raise UnknownNameError(f"{id} has no option {name!r}; it has {list(found.option_defaults)}")
        if not isinstance(found, Backend):
            backend = found(replace(self.options, own={**found.option_defaults, **own}))
        elif own:
            raise InvalidArgumentError(f"{id} is an instance with its options set; give its class instead")
        else:
            backend = found
        backend.acquire()
        return backend


def _release(instances: dict[str, Backend | None]) -> None:
    for backend in reversed(instances.values()):
        if backend:
            backend.release()
