"""The nodes and edges of a network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from armjit.errors import ArmjitError, LayerValidationError, LimitError
from armjit.extents import is_symbolic
from armjit.layers.activation import Activation
from armjit.layers.operation import Infos, Operation, require
from armjit.layers.runtime_parameters import RuntimeParameters
from armjit.tensors import Array, Shape, TensorInfo, check_size

# What a parameter of the wrong type or length raises inside a shape rule.
_BAD_PARAMETERS = (TypeError, ValueError, IndexError, OverflowError, AttributeError)


@dataclass(eq=False, slots=True, repr=False)
class Tensor:
    """An output of a layer. `consumers` lists a layer once for each of its inputs that this feeds."""

    info: TensorInfo
    name: str
    producer: "Layer"
    value: Array | None = None
    """A constant's values, read-only. Copies of a network share the array."""
    consumers: list["Layer"] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.info}>"

    @property
    def shape(self) -> Shape:
        return self.info.shape


@dataclass(eq=False, slots=True, repr=False)
class Layer:
    """An operation with its tensors. Change its connections only through its network."""

    operation: Operation
    name: str
    guid: int
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    hint: str | None = None
    """The backend to try first."""
    backend: str | None = None
    initial: Array | None = None
    """What a Variable starts as."""
    activation: Activation | None = None
    """Fused into this layer: it maps the one output to a tensor of the same info."""
    kernel_group: int | None = None
    """Layers with the same number share a kernel. It is the GUID of the last one, whose result is stored."""
    in_place: int | None = None
    """The input whose memory the output may take over."""
    sub_tensors: bool = False
    """Whether a Concat's inputs, or a Splitter's outputs, may be views of the whole."""

    def __repr__(self) -> str:
        return f"<{self}>"

    def __str__(self) -> str:
        return f"{self.type} layer {self.name!r}" if self.name else f"{self.type} layer #{self.guid}"

    @property
    def type(self) -> str:
        operation = self.operation
        return operation.operation.type if isinstance(operation, RuntimeParameters) else operation.type

    @property
    def symbolic_fields(self) -> list[str]:
        """The names of the parameters that differ from call to call."""
        operation = self.operation
        return [name for name in operation.symbolic_parameters if is_symbolic(getattr(operation, name))]

    def blame(self, error: Exception) -> ArmjitError:
        """`error` with this layer's name in front."""
        if isinstance(error, ArmjitError):
            return type(error)(f"{self}: {error}")
        return LayerValidationError(f"{self}: its parameters do not fit, in {self.operation} ({error})")

    def infer(self, inputs: Infos, outputs: Infos, operation: Operation | None = None) -> list[TensorInfo]:
        """`outputs` with the shapes that follow from `inputs`, once every check has passed."""
        operation = operation or self.operation
        try:
            operation.check(inputs, outputs)
            if self.activation:
                require(len(outputs) == 1, "an activation can only be fused into a layer with one output")
                self.activation.check(outputs, outputs)
            shapes = operation.infer_shapes(inputs, outputs)
            shapes += [None] * (len(outputs) - len(shapes))
            return [check_size(info.with_shape(shape)) for info, shape in zip(outputs, shapes, strict=False)]
        except (ArmjitError, *_BAD_PARAMETERS) as error:
            raise self.blame(error) from error

    def compute(self, arrays: Sequence[Array]) -> list[Array]:
        """The reference's results for these inputs. They may be views of the inputs."""
        operation = self.operation
        inputs, outputs = [t.info for t in self.inputs], [t.info for t in self.outputs]
        if isinstance(operation, RuntimeParameters):
            count = len(arrays) - len(operation.fields)
            operation, arrays, inputs = self.bound(arrays[count:]), arrays[:count], inputs[:count]
        shapes = [array.shape for array in arrays]
        if operation is not self.operation or shapes != [info.shape for info in inputs]:
            inputs = [info.with_shape(shape) for info, shape in zip(inputs, shapes, strict=True)]
            outputs = self.infer(inputs, outputs, operation)
        try:
            with np.errstate(all="ignore"):
                results = operation.compute(arrays, inputs, outputs)
                results = self.activation.compute(results, outputs, outputs) if self.activation else results
        except ArmjitError as error:
            raise self.blame(error) from error
        except MemoryError as error:
            raise self.blame(LimitError(f"there is not enough memory for it ({error})")) from None
        for result, info in zip(results, outputs, strict=True):
            self.require_shape(result.shape, info.shape)
        return results

    def bound(self, values: Sequence[Array]) -> Operation:
        """The operation, given the values of its run-time parameters."""
        try:
            return (
                self.operation.bound(values)
                if isinstance(self.operation, RuntimeParameters)
                else self.operation
            )
        except ArmjitError as error:
            raise self.blame(error) from error

    def unbound(self) -> "Layer":
        """The layer without its run-time parameters, and so with its operation's defaults in their place."""
        if not isinstance(wrapper := self.operation, RuntimeParameters):
            return self
        return replace(self, operation=wrapper.operation, inputs=self.inputs[: -len(wrapper.fields)])

    def require_shape(self, found: Shape, declared: Shape) -> None:
        if found != declared and not compatible(found, declared):
            raise LayerValidationError(f"{self} gives shape {found}, not the declared {declared}")


def compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b, strict=True))
