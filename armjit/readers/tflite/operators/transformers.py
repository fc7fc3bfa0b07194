"""The `odml` operators of language models: custom operators, and composites that are known by name."""

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.attention import Attention, UpdateCache
from armjit.layers.gathering import Gather, ScatterNd
from armjit.layers.normalization import LayerNormalization
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from armjit.readers.tflite.custom_options import custom_options, option_names
from armjit.readers.tflite.node import Node, converts, require
from armjit.readers.tflite.state import Handle
from armjit.tensors import DataType, TensorInfo

_SWAP_TOKENS_AND_HEADS = Transpose((0, 2, 1, 3))
_DEFAULT_CACHE_ROWS = 2048


def _attention(node: Node, encoded: bytes) -> Tensor:
    """On [batch, tokens, heads, features], with a mask that is added to the scores."""
    options = custom_options(encoded, scale=0.0, logit_cap=0.0)
    given = ("bias",) if node.has(3) else ()
    scale = options["scale"] if options["scale"] > 0 else None
    operands = [node.add(_SWAP_TOKENS_AND_HEADS, node[i]) for i in range(3)] + [node[3] for _ in given]
    return node.add(
        _SWAP_TOKENS_AND_HEADS, node.add(Attention(given, scale, soft_cap=options["logit_cap"]), *operands)
    )


def _is_plain_attention(node: Node, names: set[str]) -> bool:
    """Without a mask, the definition may be causal. Some writers put the heads before the tokens."""
    shapes = [node.dims(i) for i in range(len(node.record.inputs))]
    if len(shapes) != 4 or any(len(shape) != 4 for shape in shapes) or not names <= {"scale", "logit_cap"}:
        return False
    (batch, count, heads, features), keys, values, mask = shapes
    fits = keys == values and (keys[0], keys[3]) == (batch, features) and keys[2] > 0 and heads % keys[2] == 0
    covers = mask[3] == keys[1] and all(
        n in (1, m) for n, m in zip(mask, (batch, heads, count), strict=False)
    )
    # These extents would fit either order of the axes.
    return fits and covers and keys[1] != keys[2]


def known_composite(node: Node, name: str, encoded: bytes) -> Tensor | None:
    """The result, if a layer does what the name stands for. Any other form has its own definition."""
    if name not in ("odml.scaled_dot_product_attention", "odml.rms_norm") or len(node.record.outputs) != 1:
        return None
    if any(
        info.data_type is not DataType.Float32 for info in (node.result(), *(x.info for x in node.inputs()))
    ):
        return None
    if (names := option_names(encoded)) is None:
        return None
    if name == "odml.scaled_dot_product_attention":
        return _attention(node, encoded) if _is_plain_attention(node, names) else None
    if len(node.record.inputs) == 2 and names == {"epsilon"} and node.dims(1) == node.dims(0)[-1:] != ():
        epsilon = custom_options(encoded, epsilon=float)["epsilon"]
        return node.add(LayerNormalization(-1, epsilon, centred=False), node[0], node[1])
    return None


@converts("custom operator 'odml.scaled_dot_product_attention'")
def attention(node: Node) -> Tensor:
    return _attention(node, node.record.custom_options)


@converts("custom operator 'odml.update_kv_cache'")
def update_cache(node: Node) -> list[Tensor]:
    """Each layer's keys and values are variables. The new rows follow one another from the first position."""
    options = custom_options(node.record.custom_options, kv_cache_max=0, layer_index=0)
    start, caches, state = node.add(Gather(), node.integers(0), np.array(0)), [], node.scope.state
    for position, kind in ((1, "keys"), (2, "values")):
        batch, _, *sides = node.dims(position, 4)
        shape = (batch, max(options["kv_cache_max"], 0) or _DEFAULT_CACHE_ROWS, *sides)
        handle = Handle(f"{kind} of layer {max(options['layer_index'], 0)}", "odml")
        cache = state.read(handle, TensorInfo(shape))
        caches.append(node.add(UpdateCache(1), cache, node[position], start))
        state.current[handle] = caches[-1]
    return caches


@converts("custom operator 'odml.update_external_kv_cache'")
def update_external_cache(node: Node) -> list[Tensor]:
    """Each row has its own position. From where the positions fall, the rows are padding."""
    if not node[2].info.is_static:
        raise UnsupportedError("an unknown number of positions")
    (count,), positions = node.dims(2, 1), node.integers(2)
    require(
        count > 0 and node.dims(3, 4)[:2] == (1, count), "it takes one sequence, with a position for each row"
    )
    rows = np.arange(count, dtype=np.int32)
    falls = node.add(
        Comparison("Less"), node.add(Gather(), positions, np.minimum(rows + 1, count - 1)), positions
    )
    last = node.add(Reduce(function="Min"), node.add(Select(), falls, rows, rows[-1:]))
    # The padding writes the last real row once more.
    taken = node.binary("Minimum", rows, last)
    places = node.add(Reshape((-1, 1)), node.add(Gather(), positions, taken))
    caches = []
    for cache, new in ((node[0], node[3]), (node[1], node[4])):
        updates = node.add(Gather(), node.add(Squeeze((0,)), new), taken)
        updated = node.add(ScatterNd("Update"), node.add(Squeeze((0,)), cache), places, updates)
        caches.append(node.add(ExpandDims((0,)), updated))
    return caches
