"""Draws a static graph, opens the extents that it does not insist on, and draws calls for it."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from armjit.errors import ArmjitError
from armjit.graph import Network
from armjit.graph.evaluate import evaluate_all
from armjit.graph.specialize import specialize
from armjit.tensors import DataType
from armjit.testing import Case
from armjit.testing.recipes import RECIPES
from armjit.testing.sketch import LARGEST_TENSOR, Sketch, UnfitError, kind_of
from properties.varying.arithmetic import add_selection, add_shape_arithmetic

EXTENTS = (
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    9,
    11,
    12,
    13,
    15,
    16,
    17,
    23,
    24,
    25,
    31,
    32,
    33,
    47,
    49,
    63,
    64,
    65,
    129,
    257,
)
"""Below, at and above each vector width and tile."""
_DATA_TYPES = (*["Float32"] * 6, *["QAsymmS8"] * 3, "QAsymmU8", "QAsymmU8", "QSymmS16", "Signed32", "Boolean")


@dataclass
class VaryingCase:
    example: Case
    groups: list[list[tuple[int, int]]]
    """The open axes, as (input, axis). Those of a group mostly have to be equally long."""

    @property
    def network(self) -> Network:
        return self.with_extents(self.shapes([None] * len(self.groups)))

    def shapes(self, extents):
        shapes = [list(x.shape) for x in self.example.inputs]
        for group, extent in zip(self.groups, extents, strict=True):
            for number, axis in group:
                shapes[number][axis] = extent
        return shapes

    def with_extents(self, shapes):
        return specialize(
            self.example.network, dict(zip(self.example.feeds, map(tuple, shapes), strict=True))
        )

    def static(self, shapes):
        """The network for these shapes, or None if it cannot take them."""
        try:
            return self.with_extents(shapes)
        except ArmjitError:
            return None

    def inputs(self, shapes, seed=0):
        values = np.random.default_rng(seed)
        return [_like(x, shape, values) for x, shape in zip(self.example.inputs, shapes, strict=True)]

    def takes(self, shapes):
        """Where extents come from the data, only a run can tell."""
        static = self.static(shapes)
        if static and not all(t.info.is_static for layer in static.layers for t in layer.outputs):
            try:
                evaluate_all(static, self.inputs(shapes))
            except ArmjitError:
                return False
        return static is not None

    def calls(self, seed, count):
        """Inputs, each with their static network. At most a quarter have shapes that it cannot take."""
        generator, found, refused = random.Random(seed), [], 0
        usual = [self.example.inputs[number].shape[axis] for (number, axis), *_ in self.groups]
        for _ in range(20 * count):
            shapes = self.shapes([generator.choice([n, *generator.sample(EXTENTS, 4)]) for n in usual])
            if generator.random() < 0.15:  # it is broadcast, or a mistake
                number, axis = generator.choice(generator.choice(self.groups))
                shapes[number][axis] = generator.choice([1, 1, 2])
            static = self.static(shapes)
            inner = [t.shape or () for layer in (static.layers if static else ()) for t in layer.outputs]
            if max(math.prod(n or 8 for n in shape) for shape in (*shapes, *inner)) > LARGEST_TENSOR:
                continue
            refused += static is None
            if static or refused <= count // 4:
                found.append((self.inputs(shapes, generator.getrandbits(32)), static))
            if len(found) == count:
                break
        return found


def _like(example, shape, values):
    """With the example's elements, which suit the layers that read them."""
    if example.shape == tuple(shape):
        return example
    return values.choice(example.ravel(), shape) if example.size else np.ones(shape, example.dtype)


class _Sketch(Sketch):
    def operand(self, shape, data_type, besides=None):
        """A constant of several axes would fix their extents."""
        tensor = super().operand(shape, data_type, besides)
        if tensor.value is not None and sum(n > 1 for n in shape) > 1 and not self.one_in(8):
            return self.input(tensor.info, tensor.value.copy())
        return tensor


def _add_layer(sketch, x, from_data):
    """The new layer's first output, or None if the choices led nowhere."""
    before, kind = len(sketch.network), kind_of(x.info.data_type)
    fitting = [
        r for r in RECIPES.values() if kind in r.kinds and x.info.rank in r.ranks for _ in range(r.weight)
    ]
    build = add_shape_arithmetic if sketch.one_in(4) or not fitting else sketch.pick(*fitting).build
    if from_data and (len(sketch.network) == 1 or sketch.one_in(8)):
        build = add_selection
    try:
        return build(sketch, x).outputs[0]
    except (UnfitError, ArmjitError):
        for added in reversed(sketch.network.layers[before:]):
            sketch.network.remove(added)
        return None


def _static_case(choose, most_layers, from_data):
    sketch = _Sketch(choose)
    sketch.special = False
    shape = sketch.shape(sketch.pick(1, 2, 3, 3, 4, 4, 4, 4, 4, 5))
    tensors = [sketch.input(sketch.info(shape, DataType[sketch.pick(*_DATA_TYPES)]))]
    for _ in range(sketch.between(1, most_layers)):
        y = _add_layer(sketch, sketch.pick(*tensors) if sketch.one_in(4) else tensors[-1], from_data)
        tensors += [y] if y else []
    network = sketch.network
    for x in [x for x in tensors[1:] if all(layer.type == "Shape" for layer in x.consumers)]:
        for tensor in x.producer.outputs:
            network.output(tensor, f"y{len(network.output_layers)}")
    return Case(network, [sketch.values[layer.outputs[0]] for layer in network.input_layers])


def _open_groups(case, generator):
    """Single axes that may change, and else sets of equally long ones that may change together."""

    def may_change(group, extent):
        trial = VaryingCase(case, [group])
        return any(trial.takes(trial.shapes([n])) for n in (extent + 2, 2 * extent + 4, 2 * extent) if n > 1)

    groups, alike = [], defaultdict(list)
    for number, x in enumerate(case.inputs):
        for axis, extent in enumerate(x.shape):
            if may_change([(number, axis)], extent):
                groups.append([(number, axis)])
            else:
                alike[extent, axis - x.ndim].append((number, axis))
    groups += [group for (extent, _), group in alike.items() if len(group) > 1 and may_change(group, extent)]
    return [group for group in groups if generator.random() < 0.8]


def varying_case(seed, from_data=False, most_layers=7):
    """With `from_data`, some extents are known only in the middle of a run."""
    generator = random.Random(seed)
    while True:
        case = _static_case(generator.randrange, most_layers, from_data)
        if case.network.output_layers and (groups := _open_groups(case, generator)):
            return VaryingCase(case, groups)
