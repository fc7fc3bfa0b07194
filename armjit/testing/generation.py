"""Random cases from a source of choices, which is Hypothesis or a seed."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from armjit.errors import InvalidArgumentError, LayerValidationError, UnknownNameError
from armjit.graph import Layer, Tensor
from armjit.tensors import DataType
from armjit.testing.case import Case
from armjit.testing.recipes import RECIPES
from armjit.testing.recipes.elementwise import any_activation
from armjit.testing.sketch import Chooser, Sketch, UnfitError, kind_of

if TYPE_CHECKING:
    from armjit.backends.interface import Backend

LAYER_TYPES = tuple(RECIPES)
"""The layer types that can be drawn."""

_USUAL_TYPES = (
    *["Float32"] * 6,
    *["QAsymmS8"] * 4,
    *["QAsymmU8"] * 3,
    *["Float16", "QSymmS16"] * 2,
    *["Signed32", "Signed64", "Signed8", "Unsigned8", "Boolean"],
)
_USUAL_RANKS = (1, 0, 2, 2, 3, 3, 4, 4, 4, 4, 5)
_ATTEMPTS = 6

Names = str | Iterable[str] | None
DataTypes = DataType | str | Iterable[DataType | str] | None


class Menu:
    """What may be drawn. Data types are those of the first input: conversions lead to others."""

    def __init__(self, layer_types: Names, data_types: DataTypes, backend: "Backend | None") -> None:
        self.layer_types = _chosen(layer_types, LAYER_TYPES, LAYER_TYPES)
        self.data_types = [DataType[name] for name in _chosen(data_types, _USUAL_TYPES, DataType.__members__)]
        self.backend = backend
        self.starts = [name for name in self.layer_types if self._data_types_for(name)]
        if not self.starts:
            raise InvalidArgumentError(f"none of {self.layer_types} takes any of these data types")

    def _data_types_for(self, layer_type: str) -> list[DataType]:
        return [data_type for data_type in self.data_types if kind_of(data_type) in RECIPES[layer_type].kinds]

    def layer_case(self, choose: Chooser) -> Case | None:
        """One layer, or None if the choices led nowhere."""
        sketch = Sketch(choose)
        return _finished(sketch) if self._start(sketch, sketch.pick(*self.starts)) else None

    def graph_case(self, choose: Chooser, most_layers: int) -> Case | None:
        """Layers that mostly follow each other, and at times branch off an earlier tensor."""
        sketch = Sketch(choose)
        if not self._start(sketch, sketch.pick(*_weighted(self.starts))):
            return None
        for _ in range(sketch.between(min(1, most_layers - 1), most_layers - 1)):
            for _ in range(_ATTEMPTS):
                tensors = sketch.flowing()
                x = sketch.pick(*tensors) if sketch.one_in(4) else tensors[0]
                fitting = [name for name in self.layer_types if _takes(name, x)]
                if fitting and self._add(sketch, sketch.pick(*_weighted(fitting)), x, _is_telling):
                    break
        return _finished(sketch, extra_outputs=True)

    def first_case(self, seed: int, most_layers: int, attempts: int) -> Case | None:
        """The first case that the choices from `seed` lead to."""
        choose = random.Random(seed).randrange
        for _ in range(attempts):
            if case := self.graph_case(choose, most_layers) if most_layers > 1 else self.layer_case(choose):
                return case
        return None

    def _start(self, sketch: Sketch, layer_type: str) -> bool:
        for _ in range(_ATTEMPTS):
            data_type = sketch.pick(*self._data_types_for(layer_type))
            rank = sketch.pick(*(rank for rank in _USUAL_RANKS if rank in RECIPES[layer_type].ranks))
            info = sketch.info(sketch.shape(rank), data_type)
            if info.quantization and rank and sketch.one_in(16):
                info = sketch.per_axis(info, sketch.axis(rank))
            x = sketch.input(info)
            if self._add(sketch, layer_type, x, lambda sketch, layer: True):
                return True
            sketch.network.remove(x.producer)
        return False

    def _add(
        self, sketch: Sketch, layer_type: str, x: Tensor, wanted: Callable[[Sketch, Layer], bool]
    ) -> bool:
        """Try one layer. If it is invalid, refused or not wanted, the network stays as it was."""
        before = len(sketch.network)
        try:
            layer = RECIPES[layer_type].build(sketch, x)
            if self._is_supported(sketch, layer) and wanted(sketch, layer):
                return True
        except (UnfitError, LayerValidationError):
            pass
        for added in reversed(sketch.network.layers[before:]):
            sketch.network.remove(added)
        return False

    def _is_supported(self, sketch: Sketch, layer: Layer) -> bool:
        """It also fuses an activation into some of the layers where the backend offers to."""
        if self.backend is None:
            return True
        if self.backend.refusal(layer) is not None:
            return False
        if len(layer.outputs) == 1 and kind_of(layer.outputs[0].info.data_type) in "fq" and sketch.one_in(4):
            layer.activation = any_activation(sketch)
            if not self.backend.fuses(layer) or self.backend.refusal(layer) is not None:
                layer.activation = None
            sketch.compute(layer)
        return True


def random_case(
    seed: int,
    layer_types: Names = None,
    data_types: DataTypes = None,
    backend: "Backend | None" = None,
    most_layers: int = 8,
) -> Case:
    """The case for `seed`, without Hypothesis. The other arguments are those of `strategies.graph_cases`."""
    case = Menu(layer_types, data_types, backend).first_case(seed, most_layers, attempts=200)
    if case is None:
        raise InvalidArgumentError("no layer of these types could be drawn: each was invalid or refused")
    return case


def _chosen(given: DataTypes, default: Sequence[str], known: Iterable[str]) -> list[str]:
    if given is None:
        return list(default)
    names = [str(name) for name in ([given] if isinstance(given, str | DataType) else given)]
    if unknown := set(names).difference(known):
        raise UnknownNameError(f"cannot draw {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    return names


def _weighted(layer_types: Sequence[str]) -> list[str]:
    return [name for name in layer_types for _ in range(RECIPES[name].weight)] or list(layer_types)


def _takes(layer_type: str, x: Tensor) -> bool:
    recipe = RECIPES[layer_type]
    return kind_of(x.info.data_type) in recipe.kinds and x.info.rank in recipe.ranks


def _is_telling(sketch: Sketch, layer: Layer) -> bool:
    """Whether a fault further up could still show in the result: it is not all NaN, or all one value."""
    real = sketch.real(layer.outputs[0])
    return real.size < 4 or bool(np.isfinite(real).mean() > 0.7 and (real != real.flat[0]).any())


def _finished(sketch: Sketch, extra_outputs: bool = False) -> Case:
    """Every result that nothing reads is an output. With `extra_outputs`, so are a few others."""
    network = sketch.network
    for tensor in reversed(sketch.flowing()):
        if tensor.producer.inputs and (not tensor.consumers or (extra_outputs and sketch.one_in(8))):
            network.output(tensor, f"y{len(network.output_layers)}")
    return Case(network, [sketch.values[layer.outputs[0]] for layer in network.input_layers])
