"""Layers that hold networks. A nested network sees only its inputs, so readers pass on what it captures."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from armjit.errors import LimitError
from armjit.graph.evaluate import evaluate
from armjit.graph.layer import compatible
from armjit.graph.network import Network
from armjit.layers.operation import MANY, Element, Infos, Operation, require
from armjit.layers.parameters import parameters
from armjit.layers.special import truth
from armjit.system.limits import limits
from armjit.tensors import Array, Dims, Shape, TensorInfo, check_size

Runner = Callable[[Network, Sequence[Array]], list[Array]]


def _results(network: Network) -> list[TensorInfo]:
    return [layer.inputs[0].info for layer in network.output_layers]


def _require_types(what: str, found: Infos, expected: Infos) -> None:
    types = [[info.dtype.name for info in infos] for infos in (found, expected)]
    require(types[0] == types[1], f"{what} are {types[0]}, but should be {types[1]}")


def _require_inputs(what: str, network: Network, expected: Infos) -> None:
    require(isinstance(network, Network) and not network.variables, f"{what} must be a Network without state")
    _require_types(f"{what}'s inputs", [layer.outputs[0].info for layer in network.input_layers], expected)


class Control(Operation, abstract=True, eq=False):
    """Its shapes depend on the data."""

    arity = (1, MANY)

    @cached_property
    def depth(self) -> int:
        """How many networks deep it goes."""
        networks = [value for value in parameters(self).values() if isinstance(value, Network)]
        inner = [layer.operation for network in networks for layer in network.layers]
        return 1 + max((operation.depth for operation in inner if isinstance(operation, Control)), default=0)

    def check(self, inputs: Infos, outputs: Infos) -> None:
        if self.depth > limits.nesting:
            raise LimitError(f"its networks nest over {limits.nesting} deep; raise armjit.limits.nesting")

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        return []

    def run(self, arrays: Sequence[Array], runner: Runner) -> list[Array]:
        """The results, with `runner` to run the nested networks."""
        raise NotImplementedError

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        return self.run(arrays, evaluate)


class If(Control, eq=False):
    """Inputs: a condition, then the inputs of both branches."""

    then_branch: Network
    else_branch: Network

    def elements(self, inputs: Infos) -> list[Element]:
        return [(info.data_type, info.quantization) for info in _results(self.then_branch)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        for branch in (self.then_branch, self.else_branch):
            _require_inputs("a branch", branch, inputs[1:])
            _require_types("a branch's outputs", _results(branch), outputs)

    def branch(self, condition: Array) -> Network:
        return self.then_branch if truth(condition) else self.else_branch

    def run(self, arrays: Sequence[Array], runner: Runner) -> list[Array]:
        return runner(self.branch(arrays[0]), arrays[1:])


class While(Control, eq=False):
    """Runs `body` on the inputs for as long as `condition` gives true for them.

    The body's first `carried` outputs replace the first inputs, and the other inputs stay. Its further
    outputs are stacked over the turns, but the last `joined` are concatenated along their first axis. The
    layer gives the carried values, then those further ones, which have `empty_shapes` after no turn.
    """

    condition: Network
    body: Network
    carried: int
    joined: int = 0
    empty_shapes: tuple[tuple[int, ...], ...] | None = None

    def elements(self, inputs: Infos) -> list[Element]:
        return [(info.data_type, info.quantization) for info in _results(self.body)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        _require_inputs("the condition", self.condition, inputs)
        _require_inputs("the body", self.body, inputs)
        require(len(self.condition.output_layers) == 1, "the condition must have one output")
        require(0 <= self.carried <= len(inputs), f"it cannot carry {self.carried} of {len(inputs)} inputs")
        _require_types("the carried values", _results(self.body)[: self.carried], inputs[: self.carried])
        _require_types("the body's outputs", _results(self.body), outputs)
        further, shapes = len(outputs) - self.carried, self.empty_shapes
        require(0 <= self.joined <= further, f"it cannot join {self.joined} of {further} further outputs")
        empty = shapes is None or (len(shapes) == further and all(min(s, default=1) == 0 for s in shapes))
        require(empty, f"{shapes} are not {further} shapes without elements")

    def run(self, arrays: Sequence[Array], runner: Runner) -> list[Array]:
        state = list(arrays)
        infos = _results(self.body)[self.carried :]
        stacked, turns = len(infos) - self.joined, 0
        collected: list[list[Array]] = [[] for _ in infos]
        rows = [0] * len(infos)
        while truth(runner(self.condition, state)[0]):
            if turns >= limits.loop_turns:
                raise LimitError(f"it has not ended after {turns:,} turns; raise armjit.limits.loop_turns")
            results, turns = runner(self.body, state), turns + 1
            state[: self.carried] = results[: self.carried]
            for i, (parts, result) in enumerate(zip(collected, results[self.carried :], strict=True)):
                parts.append(part := result[None] if i < stacked else result)
                require(part.ndim, "a joined output needs an axis")
                require(part.shape[1:] == parts[0].shape[1:], "a stacked output changes shape between turns")
                rows[i] += len(part)
                check_size(TensorInfo((rows[i], *part.shape[1:]), part.dtype))
        if turns:
            return state[: self.carried] + [np.concatenate(parts) for parts in collected]
        pairs = zip(self.shapes_without_turns(), infos, strict=True)
        return state[: self.carried] + [np.empty(shape, info.dtype) for shape, info in pairs]

    def shapes_without_turns(self) -> Sequence[Dims]:
        """Those of the further outputs, if the body never runs."""
        infos = _results(self.body)[self.carried :]
        stacked = len(infos) - self.joined
        known = [[n or 0 for n in info.shape or ()][i >= stacked :] for i, info in enumerate(infos)]
        return self.empty_shapes or [(0, *extents) for extents in known]


class PreCompiled(Control, eq=False):
    """A network that a backend has taken over as one layer. Its reference runs that network."""

    network: Network

    def elements(self, inputs: Infos) -> list[Element]:
        return [(info.data_type, info.quantization) for info in _results(self.network)]

    def check(self, inputs: Infos, outputs: Infos) -> None:
        super().check(inputs, outputs)
        _require_inputs("the network", self.network, inputs)
        _require_types("the network's outputs", _results(self.network), outputs)

    def shapes(self, *inputs: Dims) -> Sequence[Shape]:
        for shape, layer in zip(inputs, self.network.input_layers, strict=True):
            require(compatible(shape, layer.outputs[0].shape), f"its network's {layer} cannot take {shape}")
        return [info.shape for info in _results(self.network)]

    def run(self, arrays: Sequence[Array], runner: Runner) -> list[Array]:
        return runner(self.network, arrays)
