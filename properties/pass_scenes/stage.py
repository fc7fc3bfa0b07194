"""What a scene builds its network on, and how it says what must become of that."""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from armjit.backends.interface import Backend
from armjit.graph import Network
from armjit.tensors import DataType, Quantization

FLOATS = (DataType.Float32, DataType.Float32, DataType.Float16, DataType.Float64)
BYTES = (DataType.QAsymmS8, DataType.QAsymmU8)
QUANTIZED = (*BYTES, DataType.QSymmS16)
REALS = (*FLOATS, *QUANTIZED)
NUMBERS = (*REALS, DataType.Signed32)


class Scene(NamedTuple):
    name: str
    """The pass."""
    build: Callable
    """It takes a Stage and returns the outputs. The pass must rewrite the layer that gives the first."""
    exact: bool
    """Whether floats keep their bits too."""
    ignores: set[str] | None
    """Parameters of the rewritten layers that never vary. None if the pass treats all layers alike."""

    def __str__(self):
        return f"{self.name}-{self.build.__name__}"


SCENES = []


def scene(*passes, exact=True, ignores=""):
    def register(build):
        ignored = None if ignores is None else frozenset(ignores.split())
        SCENES.extend(Scene(name, build, exact, ignored) for name in passes)
        return build

    return register


class Willing(Backend):
    """It takes every mark, but neither groups nor Winograd."""

    id = "Willing"
    supports_sub_tensors = True

    def refusal(self, layer):
        return "it has groups" if getattr(layer.operation, "groups", 1) > 1 else None

    def fuses(self, layer):
        return True

    def runs_in_place(self, layer):
        return True

    def runs_method(self, layer):
        return layer.operation.method != "Winograd"


class Plain(Backend):
    """It runs every layer, and takes no mark."""

    id = "Plain"

    def refusal(self, layer):
        return None


class Stage:
    """A network under construction, with its dice and an array for each input.

    A scene first runs with every precondition met. It then runs again with the same seed for each near
    miss that it offered, which is then the only thing that stands in the way of the pass.
    """

    def __init__(self, name, seed, miss=None):
        self.name, self.seed, self.miss = name, seed, miss
        self.dice, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.net, self.inputs, self.offered = Network(), [], {}
        self.backends = [Willing(), Plain()]
        self.root = None
        """The layer that the pass must rewrite, if that is not the one which gives the first output."""
        self.needs_shapes = False
        """Whether the pass may wait until the inputs' first extents are known."""
        self.knows_it_is_empty = False
        """Whether the pass must know that an input is empty: it takes an unknown extent to be 1 or more."""
        self.bypassed = set()
        """Tensors whose other readers do not stop the pass, because it repeats no work of theirs."""
        self.watchable = False
        """Whether the pass goes ahead when a tensor that it would fuse away is an output."""
        self.single_error = 2e-6
        """What a pass that rounds may change in float32 results, as a share of the largest."""
        self.left, self.checks = None, []

    def __str__(self):
        return f"seed {self.seed}" + (f", where {self.miss[0]} ({self.miss[1]})" if self.miss else "")

    def misses(self, what, way=0, share=1.0):
        """Whether this is a run in which `what` is the case, so that the pass must leave the layer.

        `share` is how many runs it gets, beside other near misses.
        """
        self.offered[what, way] = share
        return self.miss == (what, way)

    def unless(self, what, usual, *misses):
        """`usual`, but for some runs with each of the `misses`."""
        chosen = [value for way, value in enumerate(misses) if self.misses(what, way)]
        return chosen[0] if chosen else usual

    def only(self, what, usual, choices, *also):
        """`usual`, but for a few runs with each other choice that is not `also` right for the pass."""
        others = [each for each in choices if each != usual and each not in also]
        chosen = [each for each in others if self.misses(what, each, share=0.4)]
        return chosen[0] if chosen else usual

    def leaves(self, *types):
        """The types of all the computing layers that there are once the pass has fired."""
        self.left = sorted(types)

    def expect(self, check):
        """`check(layer)` holds for the layer that gives the first output once the pass has fired."""
        self.checks.append(check)

    def bypass(self, tensor):
        self.bypassed.add(tensor)
        return tensor

    def pick(self, *choices):
        return self.dice.choice(choices)

    def flip(self):
        return self.pick(False, True)

    def between(self, low, high):
        return self.dice.randint(low, high)

    def shuffled(self, items):
        return self.dice.sample(list(items), len(items))

    def shape(self, rank=None):
        """Extents that all differ, so that no axis can pass for another."""
        return tuple(self.dice.sample(range(2, 7), self.between(1, 4) if rank is None else rank))

    def axis(self, axis, rank):
        """`axis`, counted from either end."""
        return axis % rank - self.pick(0, rank)

    def quantization(self, data_type, shape=None, axis=None, size=1.0):
        """One that covers about `size` times -6 to 6, with a scale for each index of `axis` if given."""
        count, bounds = 1 if axis is None else shape[axis], np.iinfo(data_type.dtype)
        scales = self.numbers.uniform(6, 20, count) * size / 2 ** min(bounds.bits, 16)
        zeros = self.numbers.integers(-20, 21, count) + (bounds.min + bounds.max + 1) // 2
        return Quantization(scales, zeros, axis)

    def values(self, shape, data_type, size=1.0):
        if data_type.is_float:
            return np.asarray(self.numbers.normal(0, size, shape), data_type.dtype)
        bounds = np.iinfo(data_type.dtype)
        low, high = (bounds.min, bounds.max) if bounds.bits <= 16 else (max(bounds.min, -3000), 3000)
        return np.asarray(self.numbers.integers(low, high, shape, endpoint=True), data_type.dtype)

    def given(self, array, data_type=None, quantization=None):
        """An input that gets these values."""
        self.inputs.append(array)
        return self.net.input(f"x{len(self.inputs)}", array.shape, data_type or array.dtype, quantization)

    def input(self, shape, data_type=DataType.Float32, axis=None, size=1.0):
        quantization = self.quantization(data_type, shape, axis, size) if data_type.is_quantized else None
        return self.given(self.values(shape, data_type, size), data_type, quantization)

    def input_like(self, x, shape=None):
        info = x.info
        values = self.values(info.shape if shape is None else shape, info.data_type)
        return self.given(values, info.data_type, info.quantization)

    def wild_input(self, shape, data_type):
        """An input with NaN and infinities among its values, if it is of floats."""
        x = self.input(shape, data_type)
        if data_type.is_float and (values := self.inputs[-1]).size > 3:
            values.flat[self.dice.sample(range(values.size), 3)] = np.nan, np.inf, -np.inf
        return x

    def constant(self, shape, data_type=DataType.Float32, axis=None, size=1.0):
        quantization = self.quantization(data_type, shape, axis, size) if data_type.is_quantized else None
        return self.net.constant(self.values(shape, data_type, size), quantization)

    def number(self, value, beside, shape=None):
        """A constant of the kind of `beside` that is `value` throughout. By default it has one element."""
        info = beside.info
        real = np.full((1,) * self.between(0, info.rank) if shape is None else shape, value)
        if not info.quantization:
            return self.net.constant(real.astype(info.dtype))
        # A scale of its own keeps the value exact.
        return self.net.constant(np.sign(real).astype(np.int8) - 3, Quantization(abs(value) or 1, -3))

    def rescaled(self, x, when=True):
        """Keywords for a layer whose output differs from a quantized `x` in scale, zero point or type."""
        info, old = x.info, x.info.quantization
        if not old or not when:
            return {}
        scale, zero = old.scales[0], old.zero_points[0]
        data_type, quantization = self.pick(
            (info.data_type, Quantization(scale * self.dice.uniform(1.2, 1.9), zero)),
            (info.data_type, Quantization(scale, zero + self.between(3, 9))),
            (DataType.QAsymmS8 if info.dtype == np.uint8 else DataType.QAsymmU8, Quantization(scale, 100)),
        )
        return {"data_type": data_type, "quantization": quantization}

    def unless_rescaled(self, what, x):
        """Keywords for a layer that must keep the quantization of `x`."""
        return self.rescaled(x, x.info.quantization and self.misses(what))

    def unless_per_axis(self, what, data_type, axis=0):
        """The quantization axis of a tensor that must have none."""
        return self.unless(what, None, axis) if data_type.is_quantized else None

    def scales(self, data_type, shape=None, axis=None):
        """Keywords for a layer whose output has a quantization of its own, if its type takes one."""
        if not data_type.is_quantized:
            return {}
        return {"data_type": data_type, "quantization": self.quantization(data_type, shape, axis)}

    def binary(self, function, a, b, **keywords):
        """The operands of a commutative function come in either order."""
        if function in ("Add", "Mul", "Maximum", "Minimum", "SqDiff") and self.flip():
            a, b = b, a
        return self.net.elementwise_binary(a, b, function, **keywords)
