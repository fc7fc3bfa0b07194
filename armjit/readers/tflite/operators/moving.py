"""Operators that reshape, cut, join and pad."""

import numpy as np

from armjit.graph import Tensor
from armjit.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from armjit.layers.operation import to_real
from armjit.layers.repeating import Stack, Tile
from armjit.layers.reshaping import BroadcastTo, ExpandDims, Rank, Reshape, Squeeze, Transpose
from armjit.layers.slicing import Concat, Pad, ReverseV2, Splitter
from armjit.readers.tflite.node import Node, converts, require


@converts("RESHAPE")
def reshape(node: Node) -> Tensor:
    """The shape is the second input if that is a vector, and else an option, where [0] means a scalar."""
    target = node.option("NewShape") or ()
    if node.has(1) and (node.rank(1) == 1 or (node[1].shape is None and not target)):
        return node.add(Reshape(), node[0], target=node.integers(1))
    return node.add(Reshape(() if target == (0,) else target), node[0])


@converts("SQUEEZE")
def squeeze(node: Node) -> Tensor:
    return node.add(Squeeze(node.option("SqueezeDims") or None), node[0])


@converts("EXPAND_DIMS")
def expand_dims(node: Node) -> Tensor:
    return node.add(ExpandDims(), node[0], axes=node.integers(1, (1,)))


@converts("TRANSPOSE")
def transpose(node: Node) -> Tensor:
    axes = node.integers(1)
    from_the_front = node.binary("Add", axes, node.shape_of(axes, axes.info.dtype))
    return node.add(Transpose(), node[0], axes=node.where_negative(axes, from_the_front))


@converts("SHAPE")
def shape(node: Node) -> Tensor:
    require(node.result().dtype.kind == "i", f"a shape is made of integers, not {node.result().data_type}")
    return node.shape_of(node[0], node.result().dtype)


@converts("RANK")
def rank(node: Node) -> Tensor:
    return node.add(Rank(), node[0])


@converts("BROADCAST_TO")
def broadcast_to(node: Node) -> Tensor:
    return node.add(BroadcastTo(), node[0], target=node.integers(1))


@converts("BROADCAST_ARGS")
def broadcast_args(node: Node) -> Tensor:
    both = node.add(BroadcastTo(), np.array(False), target=node.integers(0))
    return node.shape_of(node.add(BroadcastTo(), both, target=node.integers(1)), node[0].info.dtype)


@converts("TILE")
def tile(node: Node) -> Tensor:
    return node.add(Tile(), node[0], multiples=node.integers(1))


@converts("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def space_and_depth(node: Node) -> Tensor:
    kind = SpaceToDepth if node.record.name == "SPACE_TO_DEPTH" else DepthToSpace
    return node.add(kind(node.option("BlockSize")), node[0])


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node) -> Tensor:
    return node.add(SpaceToBatchNd(), node[0], block=node.integers(1), padding=node.integers(2, (-1, 2)))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node) -> Tensor:
    return node.add(BatchToSpaceNd(), node[0], block=node.integers(1), crops=node.integers(2, (-1, 2)))


@converts("FILL")
def fill(node: Node) -> Tensor:
    return node.add(BroadcastTo(), node.add(Reshape(()), node[1]), target=node.integers(0))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> Tensor:
    return node.add(BroadcastTo(), np.zeros((), node[0].info.dtype), target=node.shape_of(node[0]))


@converts("CONCATENATION")
def concatenation(node: Node) -> Tensor:
    """Only uint8 parts are rescaled. Scalars make a vector."""
    parts = node.inputs()
    if node.result().dtype != np.uint8:
        parts = [node.unscaled(position) for position in range(len(parts))]
    return node.finish((Stack if node[0].shape == () else Concat)(node.option("Axis")), *parts)


@converts("PACK")
def pack(node: Node) -> Tensor:
    axis, count = node.option("Axis"), node.option("ValuesCount")
    require(count == len(node.record.inputs), f"it has {len(node.record.inputs)} inputs, not {count}")
    return node.finish(Stack(axis), *node.inputs())


def _parts(node: Node, key: str) -> int:
    count = len(node.record.outputs)
    require(node.option(key) == count, f"it has {count} outputs, not {node.option(key)}")
    return count


@converts("UNPACK")
def unpack(node: Node) -> list[Tensor]:
    axis = node.option("Axis")
    parts = node.add_layer(Splitter(_parts(node, "Num"), axis), [node[0]])
    return [node.add(Squeeze((axis,)), part) for part in parts]


@converts("SPLIT")
def split(node: Node) -> list[Tensor]:
    return node.add_layer(Splitter(_parts(node, "NumSplits")), [node[1]], late={"axis": node.integers(0, ())})


@converts("SPLIT_V")
def split_v(node: Node) -> list[Tensor]:
    late = {"sizes": node.integers(1), "axis": node.integers(2, ())}
    return node.add_layer(Splitter(_parts(node, "NumSplits")), [node[0]], late=late)


@converts("REVERSE_V2")
def reverse(node: Node) -> Tensor:
    return node.add(ReverseV2(), node[0], axes=node.integers(1))


def _padding(node: Node) -> Tensor:
    pairs = node.integers(1, (-1, 2))
    require(pairs.value is None or (pairs.value >= 0).all(), "its padding is negative")
    return pairs


@converts("PAD", "PADV2")
def pad(node: Node) -> Tensor:
    if not node.has(2):
        return node.add(Pad(), node.unscaled(0), padding=_padding(node))
    require(node[2].info.dtype == node[0].info.dtype, f"it cannot pad {node[0].info} with {node[2].info}")
    value = node[2].value
    if value is None:
        filler = node.add(Reshape(()), node.plain(node[2]))
        return node.add(Pad(), node.plain(node[0]), padding=_padding(node), value=filler)
    require(value.size == 1, f"it pads with one value, not {node[2].info}")
    return node.add(
        Pad(value=to_real(value, node[0].info).ravel()[0].item()), node[0], padding=_padding(node)
    )


@converts("MIRROR_PAD")
def mirror_pad(node: Node) -> Tensor:
    mode = node.choice("Mode", "MirrorPadMode", {"REFLECT": "Reflect", "SYMMETRIC": "Symmetric"})
    return node.add(Pad(mode=mode), node[0], padding=_padding(node))
