"""The order in which the passes run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from armjit.errors import OptimizationError
from armjit.graph import Layer, Tensor
from armjit.layers.boundary import Source
from armjit.layers.operation import Operation
from armjit.optimizer.passes import annotations, precision
from armjit.optimizer.passes.driver import Replacement, Rewrite, RewriteFunction
from armjit.optimizer.passes.edit import Edit
from armjit.optimizer.passes.manager import PassManager
from armjit.optimizer.passes.rewrites import (
    attention,
    constants,
    functions,
    groups,
    images,
    movement,
    norms,
    projections,
    quantized,
    redundancy,
    scatters,
    weights,
    windows,
)

_TIDYING = [
    redundancy.remove_identity_conversions,
    redundancy.remove_identity_movement,
    redundancy.remove_identity_arithmetic,
    redundancy.merge_reinterprets,
    redundancy.squash_permutes,
    redundancy.squash_transposes,
    redundancy.squash_reshapes,
    redundancy.merge_equal_layers,
    constants.bind_parameters,
    constants.fold_shape,
    constants.fold_constants,
    constants.fold_permute,
    constants.narrow_constants,
    constants.widen_constants,
    precision.cancel_widening,
]
_QUANTIZING = [
    quantized.sink_dequantize,
    quantized.gather_first,
    quantized.sink_reinterpret,
    quantized.cancel_dequantize,
    quantized.fold_contraction,
    quantized.fold_layer,
    quantized.hoist_quantize,
]
_SIMPLIFYING = [
    constants.fold_dequantize,
    *movement.REORDERINGS,
    movement.merge_reshapes,
    movement.activate_before_reshape,
    movement.broadcast_implicitly,
    scatters.scatter_as_concat,
    functions.bound,
    functions.simplify_power,
    functions.recognize_gelu,
    functions.recognize_hard_swish,
    norms.recognize_norm,
    norms.recognize_keras_norm,
    norms.fold_scale_and_shift,
    attention.recognize_attention,
    attention.share_heads,
    projections.recognize_rotation,
    weights.as_fully_connected,
    weights.fold_arithmetic,
    *weights.BATCH_NORMS,
    windows.fold_pad_into_convolution,
    windows.fold_pad_into_depthwise,
    windows.fold_pad_into_pooling,
    windows.dilate,
]


def default_passes(
    disabled: Iterable[str] = (),
    float16: bool = False,
    synthetic_uint8: bool = False,
    users: Sequence[RewriteFunction] = (),
) -> PassManager:
    """Every pass but those named in `disabled`. The two that change a network's types run on request."""
    manager = PassManager()
    manager.append(redundancy.remove_dead_layers)
    # Users' rewrites see the network as it was read, and again as ours leave it.
    added = _as_rewrites(users)
    manager.append(added)
    # A contraction keeps a float result only once no Quantize can claim it, and quantized weights are
    # widened only once no contraction can.
    manager.append([*_TIDYING, *_QUANTIZING])
    manager.append(quantized.contract_as_integers)
    manager.append([*_TIDYING, *_SIMPLIFYING, *added])
    # These would come between a convolution and what folds into its weights.
    manager.append([images.split_off_uniform, images.convolve_before_resize, images.normalize_groups])
    manager.append(projections.join_projections)
    manager.append(precision.synthesize_uint8, synthetic_uint8)
    manager.append(precision.reduce_to_float16, float16)
    manager.append(_TIDYING, float16)
    manager.append(groups.split_groups)

    manager.append([precision.cancel_narrowing, constants.convert_constants])
    for each in annotations.ANNOTATING:
        manager.append(each)
    manager.disable(disabled)
    return manager


def _as_rewrites(functions: Sequence[RewriteFunction]) -> list[Rewrite]:
    """Each is named after its function. Where names repeat, as those of lambdas do, they get numbers."""
    rewrites, counts = [], Counter[str]()
    for function in functions:
        name = getattr(function, "__name__", repr(function))
        counts[name] += 1
        name += f" {counts[name]}" * (counts[name] > 1)
        rewrites.append(
            function
            if isinstance(function, Rewrite)
            else Rewrite(name, (Operation,), _checked(function, name))
        )
    return rewrites


def _checked(function: RewriteFunction, name: str) -> RewriteFunction:
    """It sees only layers that compute, and cannot damage the network by what it returns."""

    def rewrite(edit: Edit, layer: Layer, operation: Operation) -> Replacement:
        results: Any = None if isinstance(operation, Source) else function(edit, layer, operation)
        tensors = results if isinstance(results, list | tuple) else [results]
        if results is None:
            return None
        if len(tensors) != len(layer.outputs) or not all(isinstance(tensor, Tensor) for tensor in tensors):
            problem = (
                f"gave {results!r}; return None, or a tensor for each of its {len(layer.outputs)} output(s)"
            )
        elif not edit.can_stand_in(tensors):
            problem = (
                "gave a tensor that is computed from that layer, or is another network's; use its inputs"
            )
        else:
            return tensors
        raise OptimizationError(f"the rewrite {name}, at the {layer}, {problem}")

    rewrite.__module__ = "user"
    return rewrite
