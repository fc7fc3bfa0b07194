"""RNN, GRU and LSTM. The layers take ONNX's tensors as they are."""

from typing import Any, Literal

from armjit.errors import ModelFormatError, UnsupportedError
from armjit.graph import Tensor
from armjit.layers.dynamic_range import DynamicQuantizeLstm
from armjit.layers.recurrent import GruSequence, LstmSequence, RnnSequence
from armjit.layers.reshaping import Transpose
from armjit.layers.slicing import Concat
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
        kind = LstmSequence if node.operator == "LSTM" else DynamicQuantizeLstm
        operation = kind(**parameters, input_forget=bool(input_forget))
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
    """Each direction becomes a layer, since its weights have scales of their own."""
    sides: tuple[Direction, ...] = ("forward", "reverse") if direction == "bidirectional" else (direction,)
    for tensor in (w, r, bias, initial_h, initial_c, peepholes):
        if tensor and tensor.shape and tensor.shape[0] not in (None, len(sides)):
            raise ModelFormatError(f"{tensor.info} does not fit {len(sides)} direction(s)")

    def one_way(side: int) -> list[Tensor]:
        def own(tensor: Tensor) -> Tensor:
            return node.slice(tensor, 0, side, side + 1) if len(sides) > 1 else tensor

        def matrix(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
            scaling = Scaling(node.reshape(own(scale), -1), node.reshape(own(zero), -1), axis=1)
            rows = node.rearrange(Transpose((0, 2, 1)), own(weights))
            return scaling.typed(node, rows) or scaling.dequantize(node, rows)

        matrices = matrix(w, w_scale, w_zero), matrix(r, r_scale, r_zero)
        biases, h, c, peeps = (tensor and own(tensor) for tensor in (bias, initial_h, initial_c, peepholes))
        inputs = x, *matrices, biases, lengths, h, c, peeps
        return recurrent(
            node,
            *inputs,
            direction=sides[side],
            hidden_size=hidden_size,
            clip=clip,
            input_forget=input_forget,
        )

    if len(sides) == 1:
        return one_way(0)
    return [
        node.layer(Concat(axis), *pair) for axis, *pair in zip((1, 0, 0), one_way(0), one_way(1), strict=True)
    ]
