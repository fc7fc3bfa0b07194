"""Operators that select, place and count by index."""

from armjit.graph import Tensor
from armjit.layers.gathering import Gather, GatherNd
from armjit.readers.tflite.node import Node, converts


@converts("GATHER")
def gather(node: Node) -> Tensor:
    shared = node.option("BatchDims")
    operation = Gather(node.option("Axis"), shared + node.rank(1) if shared < 0 else shared)
    return node.add(operation, node[0], node.plain(node[1]))


@converts("GATHER_ND")
def gather_nd(node: Node) -> Tensor:
    return node.add(GatherNd(), node[0], node.plain(node[1]))
