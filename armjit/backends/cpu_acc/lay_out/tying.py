"""Tied weights: a language model's table of embeddings is often also the matrix of its last product.

The product needs them packed. The look-up reads few of them, so it takes them from there too.
"""

import numpy as np

from armjit.backends.cpu_acc.configure.packing import pack
from armjit.backends.cpu_acc.configure.tiles import choose_tile
from armjit.backends.cpu_acc.ir.terms import Term
from armjit.backends.cpu_acc.ir.views import View
from armjit.backends.cpu_acc.lay_out import products
from armjit.backends.cpu_acc.lay_out.builder import Builder
from armjit.backends.cpu_acc.staging import F32
from armjit.graph import Layer, Tensor
from armjit.layers.contraction import FullyConnected
from armjit.tensors import DataType

_LEAST_ELEMENTS = 1 << 18
"""A smaller table is not worth the slower look-up."""


def _multiplies_by(layer: Layer, table: Tensor) -> bool:
    operation = layer.operation
    if (
        type(operation) is not FullyConnected
        or (matrix := layer.inputs[1].value) is None
        or table.value is None
    ):
        return False
    if (
        layer.inputs[0].info.data_type is not DataType.Float32
        or matrix.dtype != np.float32
        or not layer.outputs[0].info.size
    ):
        return False
    ours, theirs = (
        table.value.view(np.uint32),
        (matrix if operation.transpose_weights else matrix.T).view(np.uint32),
    )
    return ours.shape == theirs.shape and all(
        np.array_equal(ours[rows], theirs[rows]) for rows in (slice(1), ...)
    )


def packed_table(builder: Builder, table: Tensor) -> Term | None:
    """Its values on batch, outer, panel, row of the panel and column, if some product has them packed."""
    if (
        table.value is None
        or table.value.size < _LEAST_ELEMENTS
        or table.info.data_type is not DataType.Float32
    ):
        return None
    if (layer := next((x for x in builder.layers if _multiplies_by(x, table)), None)) is None:
        return None
    weights, dot, one_row = products.constant_matrix(builder, layer)
    if dot.data is not F32:  # the product has rounded them
        return None
    width = choose_tile(builder.isa, dot, 1 if one_row else None, len(table.value))[1] * builder.isa.lanes
    panels = View.of_constant(pack(weights, dot, width, 1, 0).panels)
    rows = panels.indexed((None, *[slice(None)] * 4, 0)).transposed((0, 1, 2, 4, 3))
    return Term("load", dot.weights, payload=rows).to(F32)
