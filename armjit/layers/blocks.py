"""Layers that trade blocks of one axis for blocks of another."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from armjit.layers.operation import Infos, Movement, axis_of, per_tensor, requantize, require, require_choice
from armjit.layers.slicing import Pad
from armjit.layers.window import join_layout, split_layout
from armjit.tensors import Array, Dims, Shape, inverse

_LAYOUTS = ("NHWC", "NCHW")


class Shuffle(NamedTuple):
    """Reshape to `split`, transpose by `order`, reshape to `result`."""

    split: Dims
    order: Dims
    result: Dims

    def apply(self, x: Array) -> Array:
        return x.reshape(self.split).transpose(self.order).reshape(self.result)

    def undone(self, source: Dims) -> "Shuffle":
        """The shuffle that gives back a tensor of shape `source`."""
        return Shuffle(tuple(self.split[axis] for axis in self.order), inverse(self.order), source)


class Shuffling(Movement, abstract=True):
    def shuffle(self, shape: Dims) -> Shuffle:
        raise NotImplementedError

    def shape(self, *inputs: Dims) -> Shape:
        return self.shuffle(inputs[0]).result

    def outline(self, *inputs: Shape) -> Shape:
        return None if inputs[0] is None else (None,) * len(inputs[0])

    def evaluate(self, *inputs: Array) -> Array:
        return self.shuffle(inputs[0].shape).apply(inputs[0])


class ChannelShuffle(Shuffling):
    """Deals out `groups` runs of `axis`: the first of each run, then the second of each, and so on."""

    groups: int = 1
    axis: int = -1

    def outline(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return None if axis == self.axis % len(inputs[0]) else axis

    def shuffle(self, shape: Dims) -> Shuffle:
        axis = axis_of(self.axis, len(shape))
        fits = self.groups > 0 and shape[axis] % self.groups == 0
        require(fits, f"an extent of {shape[axis]} does not form {self.groups} groups")
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        return Shuffle((outer, self.groups, shape[axis] // self.groups, inner), (0, 2, 1, 3), shape)


class SpaceToDepth(Shuffling):
    """Each square of `block` by `block` pixels becomes one pixel.

    Its channels go by row, column, then old channel (`mode` DCR), or by old channel first (CRD).
    """

    block: int = 1
    mode: str = "DCR"
    layout: str = "NHWC"

    def check(self, inputs: Infos, outputs: Infos) -> None:
        require_choice("mode", self.mode, ("DCR", "CRD"))
        require_choice("layout", self.layout, _LAYOUTS)
        require(self.block > 0, f"block is {self.block}, not 1 or more")
        super().check(inputs, outputs)

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return 0 if axis == 0 else None

    def shuffle(self, shape: Dims) -> Shuffle:
        batch, (height, width), channels = split_layout(shape, self.layout)
        b = self.block
        require(height % b == width % b == 0, f"{height} by {width} pixels do not form blocks of {b}")
        extents = {"N": batch, "H": height // b, "y": b, "W": width // b, "x": b, "C": channels}
        old = self.layout.replace("H", "Hy").replace("W", "Wx")
        new = self.layout.replace("C", "yxC" if self.mode == "DCR" else "Cyx")
        result = join_layout(batch, (height // b, width // b), channels * b * b, self.layout)
        return Shuffle(tuple(extents[letter] for letter in old), tuple(map(old.index, new)), result)


class DepthToSpace(SpaceToDepth):
    """Undoes the SpaceToDepth that has the same parameters."""

    def shuffle(self, shape: Dims) -> Shuffle:
        batch, (height, width), channels = split_layout(shape, self.layout)
        b = self.block
        require(channels % (b * b) == 0, f"{channels} channels do not form blocks of {b} by {b}")
        result = join_layout(batch, (height * b, width * b), channels // (b * b), self.layout)
        return super().shuffle(result).undone(result)


class Batching(Shuffling, abstract=True):
    """`block` has an entry for each spatial axis. They follow the batch, or in NCHW the channels."""

    spatial_axes: ClassVar[int] = 2
    block: tuple[int, ...] = (1, 1)

    @property
    def first_axis(self) -> int:
        raise NotImplementedError

    @property
    def border(self) -> Pad:
        """The padding before the shuffle, or the cropping after it."""
        raise NotImplementedError

    def check_blocks(self, layout: str, pairs: Sequence[tuple[int, int]] | None) -> None:
        require_choice("layout", layout, _LAYOUTS)
        fits = 0 < len(self.block) <= 3 and min(self.block) > 0
        require(fits, f"block must be 1 to 3 positive integers, not {self.block}")
        fits = pairs is None or (len(pairs) == len(self.block) and min(map(min, pairs)) >= 0)
        require(fits, f"it takes {len(self.block)} pairs (before, after), none negative, not {pairs}")

    def spatial(self, rank: int | None = None) -> tuple[int, ...]:
        end = self.first_axis + len(self.block)
        require(rank is None or end <= rank, f"blocks {self.block} do not fit a tensor of rank {rank}")
        return tuple(range(self.first_axis, end))

    def follow(self, axis: int, *inputs: Dims) -> int | None:
        return None if axis in (0, *self.spatial()) else axis

    def to_batch(self, shape: Dims) -> Shuffle:
        axes = self.spatial(len(shape))
        lead, sizes, rest = shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]
        fits = all(n % b == 0 for n, b in zip(sizes, self.block, strict=True))
        require(fits, f"extents {sizes}, with their padding, do not form blocks of {self.block}")
        counts = [n // b for n, b in zip(sizes, self.block, strict=True)]
        # Axes that stay together are merged, so that three spatial axes still fit the largest rank.
        split = (math.prod(lead), *(n for pair in zip(counts, self.block, strict=True) for n in pair))
        order = (*range(2, len(split), 2), 0, *range(1, len(split), 2), len(split))
        result = (lead[0] * math.prod(self.block), *lead[1:], *counts, *rest)
        return Shuffle((*split, math.prod(rest)), order, result)


class SpaceToBatchNd(Batching):
    """Pads with zeros, then makes a batch entry of each position within a block."""

    padding: tuple[tuple[int, int], ...] | None = None
    layout: str = "NHWC"

    @property
    def first_axis(self) -> int:
        return self.layout.index("H")

    @property
    def border(self) -> Pad:
        return Pad(self.padding or ((0, 0),) * len(self.block), axes=self.spatial())

    def check(self, inputs: Infos, outputs: Infos) -> None:
        self.check_blocks(self.layout, self.padding)
        super().check(inputs, outputs)

    def shuffle(self, shape: Dims) -> Shuffle:
        return self.to_batch(shape)

    def shape(self, *inputs: Dims) -> Shape:
        self.spatial(len(inputs[0]))
        return self.shuffle(self.border.padded(inputs[0])).result

    def evaluate(self, *inputs: Array) -> Array:
        return super().evaluate(self.border.evaluate(*inputs))

    def compute(self, arrays: Sequence[Array], inputs: Infos, outputs: Infos) -> list[Array]:
        if not per_tensor(*inputs, *outputs):
            return super().compute(arrays, inputs, outputs)
        (padded,) = self.border.compute(arrays, inputs, inputs)  # with the zero point
        return [requantize(super().evaluate(padded), inputs[0], outputs[0])]


class BatchToSpaceNd(Batching):
    """Undoes a SpaceToBatchNd: `crops` takes off what that one pads."""

    crops: tuple[tuple[int, int], ...] | None = None
    layout: str = "NHWC"

    @property
    def first_axis(self) -> int:
        return self.layout.index("H")

    @property
    def border(self) -> Pad:
        return Pad(tuple((-a, -b) for a, b in self.crops or ((0, 0),) * len(self.block)), axes=self.spatial())

    def check(self, inputs: Infos, outputs: Infos) -> None:
        self.check_blocks(self.layout, self.crops)
        super().check(inputs, outputs)

    def shuffle(self, shape: Dims) -> Shuffle:
        factors, area = dict(zip(self.spatial(len(shape)), self.block, strict=True)), math.prod(self.block)
        require(shape[0] % area == 0, f"a batch of {shape[0]} does not form blocks of {self.block}")
        result = (shape[0] // area, *(shape[axis] * factors.get(axis, 1) for axis in range(1, len(shape))))
        return self.to_batch(result).undone(result)

    def shape(self, *inputs: Dims) -> Shape:
        return self.border.padded(self.shuffle(inputs[0]).result)

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(self.border.evaluate(super().evaluate(*inputs)))
