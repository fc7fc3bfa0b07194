"""The fused operators that ONNX Runtime's optimizers write in the domain com.microsoft, taken apart."""

from functools import partial
from typing import Literal

import numpy as np

from armjit.graph import Tensor
from armjit.layers.contraction import BatchMatMul
from armjit.layers.gathering import Gather
from armjit.layers.normalization import LayerNormalization
from armjit.layers.reduction import Reduce
from armjit.layers.reshaping import Transpose
from armjit.readers.onnx.lowering import MICROSOFT, Flag, Floats, lowerings, lowers
from armjit.readers.onnx.operators.normalization import normalize_rows
from armjit.readers.onnx.operators.products import gemm, multiply, scaled
from armjit.readers.onnx.operators.windows import AutoPad, Window, convolve
from armjit.readers.onnx.scope import Node
from armjit.tensors import Dims

fused = partial(lowers, domains=[MICROSOFT])
ConvActivation = Literal["", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip"]
GemmActivation = Literal[
    ConvActivation,
    "Elu",
    "Celu",
    "Selu",
    "Softplus",
    "Softsign",
    "ThresholdedRelu",
    "ScaledTanh",
    "ParametricSoftplus",
]
_PLAIN = {
    "Relu": "ReLu",
    "Sigmoid": "Sigmoid",
    "Tanh": "TanH",
    "Softplus": "SoftReLu",
    "HardSwish": "HardSwish",
}
_WITH_COEFFICIENTS = {
    "LeakyRelu": "LeakyReLu",
    "HardSigmoid": "HardSigmoid",
    "Elu": "Elu",
    "ScaledTanh": "TanH",
}


def _activate(node: Node, x: Tensor, function: str, a: float | None = None, b: float | None = None) -> Tensor:
    """`a` and `b` are the function's first and second coefficient."""
    if function in _PLAIN:
        return node.activation(_PLAIN[function], x)
    if function in _WITH_COEFFICIENTS:
        return node.activation(_WITH_COEFFICIENTS[function], x, a, b)
    if function == "Clip":
        return node.activation("BoundedReLu", x, b, a)
    if function == "ParametricSoftplus":
        return node.activation("Linear", node.activation("SoftReLu", node.activation("Linear", x, b)), a)
    if not function:
        return x
    lowering = lowerings()["", function]
    given = {name: n for name, n in (("alpha", a), ("gamma", b)) if n is not None and name in lowering.kinds}
    y: Tensor = lowering.function(node, x, **given)
    return y


def _plus(node: Node, x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else node.add(x, term)


@fused("FusedConv")
def conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: ConvActivation = "",
    activation_params: Floats = (),
    group: int = 1,
    kernel_shape: Dims = (),
    strides: Dims = (),
    dilations: Dims = (),
    pads: Dims = (),
    auto_pad: AutoPad = "NOTSET",
) -> Tensor:
    y = convolve(node, Window(kernel_shape, strides, dilations, pads, auto_pad), group, x, weights, bias)
    return _activate(node, _plus(node, y, residual), activation, *activation_params)


@fused("FusedGemm")
def activated_gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    activation: GemmActivation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = gemm(node, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activate(
        node, y, activation, activation_alpha, activation_gamma if activation == "Selu" else activation_beta
    )


@fused("FusedMatMul")
def mat_mul(
    node: Node,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Tensor:
    def batch_first(x: Tensor) -> Tensor:
        last = node.known_rank(x) - 1
        return node.layer(Transpose((*range(1, last), 0, last)), x)

    a, b = batch_first(a) if transBatchA else a, batch_first(b) if transBatchB else b
    swaps = bool(transA) and a.info.rank != 1, bool(transB) and b.info.rank != 1
    return scaled(node, node.layer(BatchMatMul(*swaps), a, b) if any(swaps) else multiply(node, a, b), alpha)


@fused("BiasGelu", "FastGelu")
def biased_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return node.activation("GeluTanh" if node.operator == "FastGelu" else "Gelu", _plus(node, x, bias))


@fused("QuickGelu")
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return node.mul(x, node.activation("Sigmoid", x if alpha == 1 else node.mul(x, alpha)))


@fused("SkipLayerNormalization")
def skip_layer_normalization(
    node: Node,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor | None]:
    total = node.add(_plus(node, x, bias), skip)
    y, *statistics = normalize_rows(node, LayerNormalization(-1, epsilon), total, gamma, beta)
    return [y, *statistics, total] if statistics else [y, None, None, total]


@fused("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = node.add(_plus(node, x, bias), skip)
    return [node.layer(LayerNormalization(-1, epsilon, centred=False), total, gamma), None, None, total]


@fused("EmbedLayerNormalization")
def embed_layer_normalization(
    node: Node,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Flag = 1,
) -> list[Tensor]:
    position_ids = position_ids or node.range(node.extent(ids, 1))
    total = node.add(node.layer(Gather(), words, ids), node.layer(Gather(), positions, position_ids))
    if segments is not None and segment_ids is not None:
        total = node.add(total, node.layer(Gather(), segments, segment_ids))
    if mask is None:
        lengths = node.broadcast(node.constant(0, np.int32), node.shape(ids, 0, 1))
    else:
        lengths = node.layer(Reduce((1,)), node.cast(node.compare("Equal", mask, 1), np.int32))
    return [node.layer(LayerNormalization(-1, epsilon), total, gamma, beta), lengths, total]
