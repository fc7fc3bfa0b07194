"""What a caller can choose in `compile` and `optimize`."""

import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from armjit.backends.interface import BackendOptions
from armjit.backends.registry import BackendChoice, BackendSet, id_of
from armjit.errors import DataTypeError, InvalidArgumentError
from armjit.operators.definitions import Operator, check_operators
from armjit.system.cpus import usable_cpus

DEFAULT_BACKENDS = ("CpuAcc", "CpuRef")
MAX_THREADS = 1024
SMALL_ELEMENTS = 64
"""The size up to which the values of an input can select a plan."""


class Keywords(TypedDict, total=False):
    """The keyword arguments of `compile` and `optimize`. docs/runtime.md describes them."""

    instruction_set: str | None
    winograd: bool
    float16: bool
    bfloat16: bool
    synthetic_uint8: bool
    disabled_passes: Iterable[str]
    passes: Iterable[Callable[..., Any]]
    backend_options: Mapping[str, Mapping[str, Any]]
    snapshots: bool
    import_memory: bool
    export_memory: bool
    device: Iterable[str] | None
    checking: bool
    cache: bool
    state: Mapping[str, str]
    operators: Mapping[str, Operator]


class Options(NamedTuple):
    """The choices as the caller made them. None is settled by the machine where the model lands."""

    backends: tuple[BackendChoice, ...] = DEFAULT_BACKENDS
    threads: int | None = None
    instruction_set: str | None = None
    winograd: bool = True
    float16: bool = False
    synthetic_uint8: bool = False
    disabled_passes: tuple[str, ...] = ()
    snapshots: bool = False
    import_memory: bool = True
    export_memory: bool = True
    device: tuple[str, ...] | None = None
    checking: bool = False
    cache: bool = True
    passes: tuple[Callable[..., Any], ...] = ()
    backend_options: Mapping[str, Mapping[str, Any]] = {}
    state: Mapping[str, str] = {}
    bfloat16: bool = False
    operators: Mapping[str, Operator] = {}

    def start_backends(self) -> BackendSet:
        threads = self.threads or usable_cpus()
        options = BackendOptions(
            threads, self.instruction_set, self.winograd, self.checking, bfloat16=self.bfloat16
        )
        return BackendSet(self.backends, options, self.device, self.backend_options)


def check_options(backends: Sequence[BackendChoice], threads: int | None, keywords: Keywords) -> Options:
    chosen: dict[str, Any] = dict(keywords)
    for name, value in chosen.items():
        if name not in Keywords.__annotations__:
            known = ", ".join(field for field in Options._fields if field != name)  # optimize has no threads
            raise DataTypeError(f"there is no option {name!r}; there are {known}")
        default = Options._field_defaults[name]
        if isinstance(default, bool):
            if not isinstance(value, bool):
                raise DataTypeError(f"{name} is True or False, not {value!r}")
        elif name == "instruction_set":
            if not isinstance(value, str | None):
                raise DataTypeError(f"instruction_set is a name such as 'avx2', or None, not {value!r}")
        elif name == "passes":
            chosen[name] = tuple(map(_checked_rewrite, _listed(value)))
        elif name == "operators":
            chosen[name] = check_operators(value)
        elif name == "state":
            if not isinstance(value, Mapping) or not all(
                isinstance(x, str) for x in (*value, *value.values())
            ):
                raise DataTypeError(
                    f"state is like {{'an input': 'the output that feeds it'}}, not {value!r}"
                )
            chosen[name] = dict(value)
        elif name == "backend_options":
            if not isinstance(value, Mapping) or not all(isinstance(own, Mapping) for own in value.values()):
                raise DataTypeError(
                    f"backend_options is like {{'MyBackend': {{'option': 1}}}}, not {value!r}"
                )
            chosen[name] = {id: dict(own) for id, own in value.items()}
        elif value is not default:
            chosen[name] = _listed(value)
            if not all(isinstance(item, str) for item in chosen[name]):
                raise DataTypeError(f"{name} is a list of names, not {value!r}")
    backends = _listed(backends)
    if not [id_of(choice) for choice in backends]:
        raise InvalidArgumentError(f"the list of backends is empty; the default is {list(DEFAULT_BACKENDS)}")
    return Options(
        backends, None if threads is None else check_count("threads", threads, MAX_THREADS), **chosen
    )


def _checked_rewrite(function: Any) -> Any:
    try:
        inspect.signature(function).bind("edit", "layer", "operation")
    except (TypeError, ValueError):
        raise DataTypeError(f"a pass is a function of (edit, layer, operation), not {function!r}") from None
    return function


def check_count(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise DataTypeError(f"{name} is a whole number, not {value!r}")
    if not 1 <= int(value) <= most:
        raise InvalidArgumentError(f"{name} lies between 1 and {most:,}, not at {value}")
    return int(value)


def _listed(value: Any) -> tuple[Any, ...]:
    """One item stands for a list of one."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def measure_of(name: str) -> str:
    """The name of the input or output that says how much of a state's buffer is filled."""
    return f"{name} (filled)"
