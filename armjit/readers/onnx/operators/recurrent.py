"""RNN, GRU and LSTM. The layers take ONNX's tensors as they are."""

from typing import Any, Literal

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.recurrent import GruSequence, LstmSequence, RnnSequence
from armjit.layers.reshaping import Transpose
from armjit.readers.onnx.lowering import MICROSOFT, Flag, Floats, Strings, lowers
from armjit.readers.onnx.operators.quantized import Scaling
from armjit.readers.onnx.scope import Node

Direction = Literal["forward", "reverse", "bidirectional"]

# Each gate function's layer, and ONNX Runtime's defaults of the alpha and the beta that it takes.
_GATES: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("ReLu", ()),
    "tanh": ("TanH", ()),
    "sigmoid": ("Sigmoid", ()),
    "softplus": ("SoftReLu", ()),
    "leakyrelu": ("LeakyReLu", (0.01,)),
    "elu": ("Elu", (1.0,)),
    "affine": ("Linear", (0.0, 0.0)),
    "scaledtanh": ("TanH", (0.0, 0.0)),
    "hardsigmoid": ("HardSigmoid", (0.2, 0.5)),
}


def _gate_functions(names: Strings, alphas: Floats, betas: Floats) -> tuple[Any, ...]:
    """The coefficients are handed out in order, to the functions that take one."""
    supplies, functions = (iter(alphas), iter(betas)), []
    for name in names:
        if name.lower() not in _GATES:
            raise UnsupportedError(f"the activation {name}")
        function, defaults = _GATES[name.lower()]
        coefficients = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        functions.append((function, *coefficients, None, None)[:3])
    return tuple(functions)


@lowers("RNN", "GRU", "LSTM")
def recurrent(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    clip: float = 0.0,
    activations: Strings = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    input_forget: Flag = 0,
    linear_before_reset: Flag = 0,
) -> list[Tensor]:
    if r.shape and len({hidden_size, r.shape[-1]} - {None}) > 1:
        raise ModelFormatError(f"hidden_size {hidden_size} does not fit recurrent weights {r.info}")

    def swapped(tensor: Tensor) -> Tensor:
        """Between layout 1, which has the batch first, and the layer's."""
        return node.layer(Transpose((1, 0, 2)), tensor) if layout else tensor

    optional = {
        "bias": bias,
        "lengths": lengths,
        "initial_h": initial_h and swapped(initial_h),
        "initial_c": initial_c and swapped(initial_c),
        "peepholes": peepholes,
    }
    given = {name: tensor for name, tensor in optional.items() if tensor is not None}
    if node.operator == "RNN" and direction != "bidirectional":
        activations = activations[:1]  # the schema's default has two, whatever the direction
    parameters: dict[str, Any] = {
        "given": tuple(given),
        "direction": direction.title(),
        "activations": _gate_functions(activations, activation_alpha, activation_beta),
        "clip": clip,
    }
    if node.operator == "RNN":
        operation = RnnSequence(**parameters)
    elif node.operator == "GRU":
        operation = GruSequence(**parameters, linear_before_reset=bool(linear_before_reset))
    else:
        operation = LstmSequence(**parameters, input_forget=bool(input_forget))
    y, *states = node.layers(operation, swapped(x), w, r, *given.values())
    y = node.expect_rank(y, 4)
    y = node.layer(Transpose((2, 0, 1, 3)), y) if layout else y
    return [y, *(swapped(node.expect_rank(state, 3)) for state in states)]


@lowers("DynamicQuantizeLSTM", domains=[MICROSOFT])
def dynamic_quantize_lstm(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    clip: float = 0.0,
    input_forget: Flag = 0,
) -> list[Tensor]:
    """The weights are dequantized, and the states stay in float32 where ONNX Runtime would round them."""

    def real(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (node.reshape(part, 0, -1, 1, zero_keeps=True) for part in (scale, zero))
        scaling = Scaling(scale, zero)
        return scaling.dequantize(node, node.layer(Transpose((0, 2, 1)), weights))

    inputs = (
        x,
        real(w, w_scale, w_zero),
        real(r, r_scale, r_zero),
        bias,
        lengths,
        initial_h,
        initial_c,
        peepholes,
    )
    return recurrent(
        node, *inputs, direction=direction, hidden_size=hidden_size, clip=clip, input_forget=input_forget
    )
