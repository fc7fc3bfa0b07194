"""A compiled model, and `compile`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Unpack

import numpy as np
from numpy import ndarray

from armjit.backends.interface import Placement, PlanMissed, Workload
from armjit.backends.registry import BackendChoice
from armjit.display import Displayed
from armjit.errors import DataTypeError, InvalidArgumentError, LayerValidationError
from armjit.optimizer.options import DEFAULT_BACKENDS, Keywords, Options, check_count, check_options
from armjit.runtime.compiler import Compiler
from armjit.runtime.conditions import Request
from armjit.runtime.feedback import Feedback
from armjit.runtime.plan import Plan, Run, is_plain
from armjit.runtime.selection import PlanSelector, shortcut
from armjit.runtime.signature import as_input, check_output, check_output_shape
from armjit.runtime.state import State
from armjit.sources import ModelSource, Source
from armjit.system.locks import LateModule
from armjit.tensors import Array

if TYPE_CHECKING:
    from armjit import graph
    from armjit.graph import Layer, Network, Tensor, storage
    from armjit.optimizer import optimize
    from armjit.optimizer.optimize import OptimizedNetwork
    from armjit.runtime import probe, profile, size_classes
    from armjit.runtime.profile import Profile
else:  # a model that starts from the cache needs none of these
    graph, storage = LateModule("armjit.graph"), LateModule("armjit.graph.storage")
    optimize = LateModule("armjit.optimizer.optimize")
    probe, profile = LateModule("armjit.runtime.probe"), LateModule("armjit.runtime.profile")
    size_classes = LateModule("armjit.runtime.size_classes")

Shortcut: TypeAlias = tuple[Sequence[tuple[Any, Any, Any]], Run]
"""The key, shape and type of each input in the last call, and what runs such inputs.

The shapes are None if that checks them itself.
"""

_NO_SHORTCUT: Shortcut = ([(None, (-1,), None)], list)
"""No array has this shape. The dtype alone would not do, since NumPy takes None for float64."""


class Model(Displayed):
    """What `armjit.compile` gives. Call it with arrays, or `run` it with a dict. Threads may share it."""

    def __init__(self, origin: "Source | Network", options: Options) -> None:
        compiler = Compiler(origin, options)
        self._signature = signature = compiler.signature
        self.inputs, self.outputs = tuple(signature.inputs), tuple(signature.outputs)
        self._loaded: tuple[Compiler, PlanSelector] | None
        self._loaded = compiler, PlanSelector(signature.shape_inputs, compiler.plan, compiler.backends)
        self._state = State(signature.variables)
        self._shortcut = _NO_SHORTCUT
        self._output_names = [port.name for port in self.outputs]
        self._aliases = signature.aliases_of(self.outputs, "output")
        self._probe: probe.Probe | None = None
        self._debug_callback: Callable[[Layer, int, Array], object] | None = None
        if request := compiler.first_request():
            try:
                self._selector.select(request)
            except LayerValidationError:
                if signature.is_static:  # else a file's stand-in for an open extent is what does not fit
                    raise

    def __repr__(self) -> str:
        return f"<Model from {list(self.inputs)} to {list(self.outputs)}>"

    # Some models run in a few microseconds, so these two spell out the case of inputs like the last.

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output for these inputs, or a tuple if there are several."""
        if named:
            raise DataTypeError(
                f"a model is called with arrays in order; give {list(named)} to model.run in a dict"
            )
        expected, run = self._shortcut
        if len(inputs) != len(expected):
            run = self._run_in_order
        else:
            i = 0
            for _, shape, dtype in expected:
                x = inputs[i]
                i += 1  # noqa: SIM113 - enumerate and zip cost as much as the checks
                if not (
                    type(x) is ndarray
                    and (x.shape == shape or shape is None)
                    and x.dtype == dtype
                    and (flags := x.flags).c_contiguous
                    and flags.aligned
                ):
                    run = self._run_in_order
                    break
        try:
            results = run(inputs)
        except PlanMissed:
            results = None
        if results is None:
            results = self._run_in_order(inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """The outputs by name, in the file's order. Those in `outputs` are written into the given arrays."""
        expected, run = self._shortcut
        arrays = []
        if outputs is None and type(inputs) is dict and len(inputs) == len(expected):
            for key, shape, dtype in expected:
                x = inputs.get(key)
                if not (
                    type(x) is ndarray
                    and (x.shape == shape or shape is None)
                    and x.dtype == dtype
                    and (flags := x.flags).c_contiguous
                    and flags.aligned
                ):
                    break
                arrays.append(x)
        try:
            results = run(arrays) if arrays and len(arrays) == len(expected) else None
        except PlanMissed:
            results = None
        if results is None:
            keys = self._signature.input_keys(inputs)
            results = self._run_checked(keys, [inputs[key] for key in keys], outputs)
        names = self._output_names
        named = {names[0]: results[0]} if len(names) == 1 else dict(zip(names, results, strict=False))
        if self._aliases:
            named = _AliasedResults(named)
            named.aliases = self._aliases
        return named

    def reset(self) -> None:
        """Put a stateful model's variables back to their start."""
        self._state.reset()

    @property
    def placement(self) -> list[Placement]:
        """Each computing layer of the latest plan, or those expected while shapes are unknown."""
        plan = self._selector.latest
        return plan.placement if plan else list(self._signature.placement)

    @property
    def network(self) -> "Network":
        """A copy of the network as it was read or built."""
        return self._compiler.network.copy()

    @property
    def optimized(self) -> "OptimizedNetwork":
        """The network as the latest plan has it. It is derived anew on each use."""
        return self._compiler.optimized(self._selector.latest_request)

    @property
    def workloads(self) -> list[Workload]:
        """Those of the latest plan, in order. CpuAcc's have `kernels` and `blocks` to look at."""
        plan = self._selector.latest
        return [task.workload for task in plan.wiring.tasks] if plan else []

    @property
    def threads(self) -> int:
        """The most threads that one run uses."""
        return self._compiler.backends.options.threads

    @property
    def arena_bytes(self) -> int:
        """The working memory that the latest plan takes for each concurrent caller."""
        plan = self._selector.latest
        return plan.arena_bytes if plan else 0

    def profile(self, inputs: Mapping[str, Any], runs: int = 20) -> "Profile":
        """Each kernel's time and work for these inputs. The state stays as it is."""
        arrays, runs = self._arrays(inputs), check_count("runs", runs, 1_000_000)
        self._shortcut, options = _NO_SHORTCUT, self._compiler.backends.options
        state = self._state.snapshot()
        return self._selector.attempt(
            arrays, lambda plan, _: profile.measure(plan, [*arrays, *state], runs, options)
        )

    def intermediates(
        self, inputs: Mapping[str, Any], names: Iterable[str] | None = None
    ) -> dict[str, Array]:
        """The tensors of these names in the file, by default all that are computed, for these inputs.

        They come from a second plan, so the model's own results and state are as they would have been.
        """
        tensors = probe.find_tensors(self._compiler.network, names)
        return dict(zip(tensors, self._look_at(list(tensors.values()), self._arrays(inputs)), strict=True))

    def set_debug_callback(self, callback: "Callable[[Layer, int, Array], object] | None") -> None:
        """Have each run call `callback(layer, output_index, array)` for every layer, until None is set."""
        if callback is not None and not callable(callback):
            raise DataTypeError(f"a debug callback is a function or None, not {callback!r}")
        self._debug_callback, self._shortcut = callback, _NO_SHORTCUT

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network as an .armjit file, which `armjit.compile` opens on any machine."""
        self._compiler.network.save(path)

    def close(self) -> None:
        """Free the plans and the backends' contexts now, not when the model is collected."""
        loaded, self._loaded, self._shortcut, self._probe = self._loaded, None, _NO_SHORTCUT, None
        if loaded:
            loaded[0].backends.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its network and options, and compiles for the CPU where it lands."""
        operators: dict[str, Any] = {}
        data = storage.dumps(self._compiler.network, operators)
        return _unpickle, (data, self._compiler.options._replace(operators=operators)._asdict())

    @property
    def _compiler(self) -> Compiler:
        return self._require_open()[0]

    @property
    def _selector(self) -> PlanSelector:
        return self._require_open()[1]

    def _require_open(self) -> tuple[Compiler, PlanSelector]:
        if (loaded := self._loaded) is None:
            raise InvalidArgumentError("the model is closed; compile it again")
        return loaded

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Array]:
        return list(map(as_input, [inputs[key] for key in self._signature.input_keys(inputs)], self.inputs))

    def _run_in_order(self, values: Sequence[Any]) -> list[Array]:
        if any(isinstance(value, Mapping) for value in values):
            raise DataTypeError("a model is called with arrays; pass a dict to model.run")
        if len(values) != len(self.inputs):
            raise DataTypeError(f"the model takes the input(s) {list(self.inputs)}, but got {len(values)}")
        return self._run_checked([port.name for port in self.inputs], values, None)

    def _run_checked(
        self, keys: Sequence[str], values: Sequence[Any], outputs: Mapping[str, Array] | None
    ) -> list[Array]:
        selector, arrays = self._selector, list(map(as_input, values, self._signature.inputs))
        if self._debug_callback:
            self._debug(arrays, self._debug_callback)
        self._shortcut = _NO_SHORTCUT  # it may be for another plan, which is no longer the latest
        if outputs is not None:
            return selector.attempt(arrays, lambda plan, _: self._run_into(plan, arrays, outputs))

        def run_and_remember(plan: Plan, request: Request) -> list[Array]:
            run = self._with_state(shortcut(plan, request))
            if self._state.values and not request.values and (run_into := plan.lone_run_into):
                run = partial(self._state.advance_into, run_into, [None] * len(self._output_names))
            results = run(arrays)
            if not (request.cautious or self._debug_callback):
                shapes = [None if plan.checks_shapes else x.shape for x in arrays]
                self._shortcut = list(zip(keys, shapes, [x.dtype for x in arrays], strict=True)), run
            return results

        return selector.attempt(arrays, run_and_remember)

    def _with_state(self, run: Run) -> Run:
        return partial(self._state.advance, run) if self._state.values else run

    def _run_into(self, plan: Plan, inputs: Sequence[Array], outputs: Mapping[str, Array]) -> list[Array]:
        keys = self._signature.keys_for(self.outputs, outputs, "output")
        ports = self._signature.outputs
        buffers = [check_output(outputs[keys[p.name]], p) if p.name in keys else None for p in ports]
        in_use = [*inputs, *(buffer for buffer in buffers if buffer is not None)]

        def is_exportable(buffer: Array) -> bool:
            alone = sum(np.may_share_memory(buffer, other) for other in in_use) == 1
            return alone and type(buffer) is ndarray and buffer.dtype.isnative and is_plain(buffer)

        offered = [b if b is not None and is_exportable(b) else None for b in buffers]
        run = partial(plan.run, buffers=offered) if self._compiler.options.export_memory else plan.run
        results = self._with_state(run)(inputs)
        for i, (port, buffer) in enumerate(zip(ports, buffers, strict=True)):
            if buffer is not None and buffer is not results[i]:
                check_output_shape(buffer, port.info.with_shape(results[i].shape), port.name)
                buffer[...] = results[i]
                results[i] = buffer
        return results

    def _look_at(self, tensors: "Sequence[Tensor]", inputs: Sequence[Array]) -> list[Array]:
        known = self._probe
        if known is None or known.tensors != tensors:
            known = self._probe = probe.Probe(self._compiler, tensors)
        return known.run([*inputs, *self._state.snapshot()])

    def _debug(self, inputs: Sequence[Array], callback: "Callable[[Layer, int, Array], object]") -> None:
        tensors = [t for layer in self._compiler.network.layers for t in layer.outputs if t.value is None]
        for tensor, array in zip(tensors, self._look_at(tensors, inputs), strict=True):
            callback(tensor.producer, tensor.producer.outputs.index(tensor), array)


class _ModelWithFeedback(Model):
    """A model with the option `state`. Its runs take turns."""

    def __init__(self, origin: "Source | Network", options: Options) -> None:
        super().__init__(origin, options)
        self._feedback = Feedback(self._signature, options.state)
        self.inputs, self.outputs = self._feedback.inputs, self._feedback.outputs

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """It takes all inputs, or all but the state."""
        ports = self.inputs if len(inputs) == len(self.inputs) else self._feedback.others
        if named or len(inputs) != len(ports) or any(isinstance(x, Mapping) for x in inputs):
            raise DataTypeError(
                f"the model is called with arrays for {list(ports)}; pass a dict to model.run"
            )
        results = tuple(self.run({port.name: x for port, x in zip(ports, inputs, strict=True)}).values())
        return results[0] if len(results) == 1 else results

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array] | None = None) -> dict[str, Array]:
        with self._feedback.lock:
            arrays = self._completed(inputs)
            try:
                results = super().run(arrays, outputs)
            except LayerValidationError as error:
                raise self._feedback.with_advice(error, arrays) from None
            self._feedback.keep(results)
        return results

    def reset(self) -> None:
        with self._feedback.lock:
            super().reset()
            self._feedback.kept = {}

    def close(self) -> None:
        super().close()
        self._feedback.kept = {}

    def _completed(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        keys = self._signature.keys_for(self.inputs, inputs, "input")
        return self._feedback.complete(
            {x.name: as_input(inputs[keys[x.name]], x) for x in self.inputs if x.name in keys}
        )

    def _arrays(self, inputs: Mapping[str, Any]) -> list[Array]:
        """Copies, for the runs that must leave the state as it is."""
        with self._feedback.lock:
            arrays = self._completed(inputs)
            return [arrays[port.name].copy() for port in self._signature.inputs]


def _new_model(origin: "Source | Network", options: Options) -> Model:
    return (_ModelWithFeedback if options.state else Model)(origin, options)


class _AliasedResults(dict[str, Array]):
    """Results that can also be indexed by the names in a signature."""

    __slots__ = ("aliases",)
    aliases: dict[str, str]

    def __missing__(self, alias: str) -> Array:
        return self[self.aliases[alias]]


def compile(
    source: "ModelSource | Source | Network | OptimizedNetwork",
    backends: Sequence[BackendChoice] = DEFAULT_BACKENDS,
    threads: int | None = None,
    **options: Unpack[Keywords],
) -> Model:
    """Compile a .tflite, .onnx or .armjit model (a path, bytes or hf://owner/repository/file) or a Network.

    Each layer runs on the first of `backends` that accepts it. `threads` is by default what the affinity
    mask and the cgroup's quota allow. An OptimizedNetwork brings its own backends and options.
    """
    if isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Source):
        chosen = check_options(backends, threads, options)
        return _new_model(source if isinstance(source, Source) else Source(source), chosen)

    if isinstance(source, optimize.OptimizedNetwork):
        if backends is not DEFAULT_BACKENDS or options:
            raise InvalidArgumentError("an optimized network has its backends and options; give only threads")
        threads = check_options(backends, threads, {}).threads
        optimize.require_unedited(source)
        return _new_model(optimize.checked_copy(source.original), source.options._replace(threads=threads))
    chosen = check_options(backends, threads, options)
    return _new_model(
        optimize.checked_copy(source) if isinstance(source, graph.Network) else Source(source), chosen
    )


def plan_ahead(model: Model, example: Mapping[str, Any] | None) -> int:
    """Make the plans for all likely sizes, which the cache then holds, and tell their number."""
    model._compiler.keeps_network = True
    arrays = None if example is None else model._arrays(example)
    return len(size_classes.plan_ahead(model._selector, model._signature.inputs, arrays))


def source_of(model: Model) -> Source | None:
    """The file that the model was compiled from, which may no longer be where it was."""
    return model._compiler.source


def _unpickle(data: bytes, options: dict[str, Any]) -> Model:
    return _new_model(Source(data), Options(**options))
