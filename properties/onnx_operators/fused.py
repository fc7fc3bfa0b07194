"""Recipes for the fused normalizations of transformers."""

import numpy as np

from properties.onnx_operators.drawing import MICROSOFT, recipe
from properties.onnx_operators.sums import epsilon


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_normalization(d):
    x = d.data(2, 3)
    skip = d.values(d.pick(x.shape, x.shape[-2:], (1, *x.shape[-2:])), x.dtype)
    gamma, beta, bias = d.values([3, x.shape[-1]], x.dtype)
    terms = [d.maybe(bias)] if "Simplified" in d.operator else [d.maybe(beta), d.maybe(bias)]
    d.node(x, skip, gamma, *terms, epsilon=epsilon(d), outputs=d.pick(1, ["y0", '""', '""', "y3"]))


@recipe("EmbedLayerNormalization", MICROSOFT)
def embedding(d):
    shape, width, segmented = [d.extent(), d.between(1, 5)], d.pick(4, 3, 17), d.one_in(2)
    ids, segment_ids, mask = (d.integers(shape, 0, high, np.int32) for high in (6, 1, 1))
    words, positions, segments = (d.values([rows, width]) for rows in (7, 5, 2))
    position_ids = d.maybe(d.integers([d.pick(shape[0], 1), shape[1]], 0, 4, np.int32))
    tables = ids, segment_ids if segmented else None, words, positions, segments if segmented else None
    d.node(
        *tables,
        *d.values([2, width]),
        d.maybe(mask),
        position_ids,
        epsilon=epsilon(d),
        outputs=d.between(2, 3),
    )
