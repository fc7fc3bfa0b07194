"""LSTMs, plain recurrent cells and SVDF. Their state lies in variable tensors among their inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armjit.errors import UnsupportedError
from armjit.graph import Tensor
from armjit.layers.activation import Activation
from armjit.layers.arithmetic import Comparison, Select
from armjit.layers.contraction import FullyConnected
from armjit.layers.convolution import Convolution2d
from armjit.layers.dynamic_range import HybridLstm, HybridRnnSequence, RoundToBytes
from armjit.layers.lstm import Lstm, QuantizedLstm, UnidirectionalSequenceLstm, stack_gates
from armjit.layers.recurrent import RnnSequence
from armjit.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from armjit.layers.slicing import Concat, ReverseV2, Slice
from armjit.readers.tflite.node import ACTIVATIONS, Node, Operand, converts, require
from armjit.readers.tflite.operators.dynamic_range import built_in_scheme, is_hybrid
from armjit.readers.tflite.operators.weighted import weights_for_floats
from armjit.readers.tflite.tensors import tensor_info
from armjit.tensors import Quantization

_CELL_ACTIVATIONS = {
    "NONE": "None",
    "RELU": "ReLu",
    "RELU6": "BoundedReLu",
    "RELU_N1_TO_1": "ReLuN1To1",
    "TANH": "TanH",
}


def _weights(node: Node, position: int) -> Tensor:
    weights = node.weights(position)
    return weights if node[0].info.quantization else weights_for_floats(node, weights)


def _real(node: Node, position: int) -> Tensor:
    weights = _weights(node, position)
    return node.dequantized(weights) if weights.info.quantization else weights


def _stacked(node: Node, gates: Sequence[Tensor]) -> Tensor:
    shapes = {(gate.shape, gate.info.dtype) for gate in gates}
    require(len(shapes) == 1 and gates[0].shape != (), "its gates differ in shape or type")
    values = [gate.value for gate in gates if gate.value is not None]
    if len(values) == len(gates):
        return node.network.constant(*stack_gates(values, [gate.info.quantization for gate in gates]))
    if gates[0].info.quantization:
        raise UnsupportedError("quantized weights that are not constant")
    return node.add(Concat(), *gates)


def _store(node: Node, position: int, value: Tensor) -> None:
    require(node.declared(position).is_variable, f"input {position} must be a variable tensor")
    stored = node.add(Reshape(), value, target=node.shape_of(node[position]))
    node.scope.state.current[node.scope.handle(node.index(position))] = stored


def _lstm(node: Node, operation: Lstm, x: Tensor, first: int, state: int, norms: int | None) -> Tensor:
    """`first`, `state` and `norms` are where this direction's weights, states and norm weights start."""
    cifg, integer = not node.has(first), x.info.quantization
    gates = range(cifg, 4)
    weights, recurrent = (_stacked(node, [_weights(node, first + at + g) for g in gates]) for at in (0, 4))
    biases = [node[first + 11 + gate] for gate in gates]
    is_single_step = False
    if is_hybrid(x, weights):
        is_single_step = operation.time_axis is None
        operation = HybridLstm(time_major=not operation.time_axis, scheme=built_in_scheme(node))
        x = node.add(ExpandDims(), x) if is_single_step else x

    optional = {}
    for position, gate in enumerate(("input", "forget", "output"), first + 8):
        if node.has(position):
            optional[f"{gate}_peephole"] = node[position] if integer else _real(node, position)
    if node.has(first + 15):
        optional["projection"] = _weights(node, first + 15)
        if node.has(first + 16):
            optional["projection_bias"] = node[first + 16]
        if integer:
            operation = _with_hidden_quantization(node, operation)
    if norms is not None and node.has(norms + 1):
        optional["norm_weights"] = _stacked(node, [_real(node, norms + gate) for gate in gates])
        if integer:
            biases = [_norm_shift(node, first + 11 + gate, norms + gate) for gate in gates]

    operation = replace(
        operation,
        given=tuple(optional),
        activation=node.choice("FusedActivationFunction", "ActivationFunctionType", _CELL_ACTIVATIONS),
        cifg=cifg,
        cell_clip=node.option("CellClip"),
        projection_clip=node.option("ProjClip"),
    )
    if integer and (operation.activation != "TanH" or len(node.record.intermediates) > 5):
        raise UnsupportedError("integer gates of 8 bits, or another activation than TANH")
    # Some files store the states flat.
    widths = node.dims(first + 5, rank=2)[::-1]
    states = [node.add(Reshape((-1, width)), node[state + i]) for i, width in enumerate(widths)]
    inputs = [x, *states, weights, recurrent, _stacked(node, biases), *optional.values()]
    output, *states = node.add_layer(operation, inputs)
    for position, value in enumerate(states, state):
        _store(node, position, value)
    return states[0] if is_single_step else output


def _with_hidden_quantization(node: Node, operation: Lstm) -> Lstm:
    require(len(node.record.intermediates) >= 5, "it lacks the intermediate tensor with its hidden scale")
    hidden = tensor_info(node.scope.subgraph.tensors[node.record.intermediates[4]]).quantization
    if hidden is None:
        raise UnsupportedError("a hidden state that is not quantized")
    return replace(operation, hidden_scale=hidden.scale, hidden_zero_point=hidden.zero_point)


def _norm_shift(node: Node, bias: int, weights: int) -> Tensor:
    """An integer bias after a normalization counts in 1/1024 of its weights' scale."""
    scale = (node[weights].info.quantization or Quantization(1.0)).scale
    return node.network.constant((node.value(bias) * (scale / 1024)).astype(np.float32))


def _basic_lstm(node: Node) -> list[Tensor]:
    """The early form: one matrix for the data and the state. Its gates are input, cell, forget, output."""
    x, h, weights, bias, c = (node[position] for position in range(5))
    if node.choice("FusedActivationFunction", "ActivationFunctionType", _CELL_ACTIVATIONS) != "TanH":
        raise UnsupportedError("KernelType = BASIC, and another activation than TANH")
    rows, columns = node.dims(2, rank=2)
    require(rows % 4 == 0 and bias.shape == (rows,), f"{weights.info} and {bias.info} do not hold four gates")
    order = np.arange(rows).reshape(4, rows // 4)[[0, 2, 1, 3]].ravel()
    halves = np.hsplit(node.value(2)[order], [columns - rows // 4])
    constants = [node.network.constant(half, weights.info.quantization) for half in halves]
    operation = QuantizedLstm() if x.info.quantization else Lstm()
    _, *states = node.add_layer(operation, [x, h, c, *constants, node.network.constant(node.value(3)[order])])
    for position, state in zip((1, 4), states, strict=True):
        if node.declared(position).is_variable:
            _store(node, position, state)
    # Two more outputs are the kernel's scratch space.
    joined = node.add(Concat(1), x, h)
    return [*states, joined, node.add(FullyConnected(True), joined, weights, bias, like=node.result(3))]


@converts("LSTM")
def lstm(node: Node) -> Tensor | list[Tensor]:
    if node.option("KernelType"):
        return _basic_lstm(node)
    operation = Lstm() if node.rank(0) == 2 else UnidirectionalSequenceLstm(time_major=True)
    return _lstm(node, operation, node[0], first=1, state=18, norms=20)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(node: Node) -> Tensor:
    if node.option("DiagonalRecurrentTensors"):
        raise UnsupportedError("DiagonalRecurrentTensors = True")
    operation = UnidirectionalSequenceLstm(time_major=bool(node.option("TimeMajor")))
    return _lstm(node, operation, node[0], first=1, state=18, norms=20)


def _both_ways(node: Node, forward: Tensor, reverse: Tensor, auxiliary: int) -> list[Tensor]:
    if node.has(auxiliary) and all(node.dims(auxiliary)):
        raise UnsupportedError("an auxiliary input")
    outputs = [forward, _reversed(node, reverse)]
    return [node.add(Concat(2), *outputs)] if node.option("MergeOutputs") else outputs


def _reversed(node: Node, x: Tensor) -> Tensor:
    return node.add(ReverseV2((0 if node.option("TimeMajor") else 1,)), x)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(node: Node) -> list[Tensor]:
    operation = UnidirectionalSequenceLstm(time_major=bool(node.option("TimeMajor")))
    forward = _lstm(node, operation, node[0], first=1, state=35, norms=None)
    reverse = _lstm(node, operation, _reversed(node, node[0]), first=18, state=37, norms=None)
    return _both_ways(node, forward, reverse, auxiliary=39)


def _rnn(node: Node, x: Tensor, first: int, time_major: bool) -> Tensor:
    """Its inputs from `first` on are the weights, the recurrent weights, the bias and the state."""
    function = node.choice("FusedActivationFunction", "ActivationFunctionType", ACTIVATIONS)
    function = function or Activation("Linear")
    bias = node.value(first + 2).ravel()
    weights = [_weights(node, position) for position in (first, first + 1)]
    operation = RnnSequence()
    if is_hybrid(x, weights[0]):
        operation = HybridRnnSequence(scheme=built_in_scheme(node))
    else:
        weights = [_real(node, position) for position in (first, first + 1)]
    inputs: list[Operand] = [*weights, np.pad(bias, (0, len(bias))), node[first + 3]]
    swap = Transpose((0, 1, 2) if time_major else (1, 0, 2))
    operation = replace(
        operation, given=("bias", "initial_h"), activations=((function.function, function.a, function.b),)
    )
    sequence, raised = node.add(swap, x), [node.add(ExpandDims(), t) for t in inputs]
    outputs, state = node.add_layer(operation, [sequence, *raised])
    if not (sequence.shape and sequence.shape[0]):  # without steps, the layer would clear the state
        has_steps = node.add(Comparison("Greater"), node.extent_of(sequence, 0), 0)
        state = node.add(Select(), has_steps, state, raised[-1])
    _store(node, first + 3, state)
    return node.add(swap, node.add(Squeeze((1,)), outputs))


@converts("RNN")
def rnn(node: Node) -> Tensor:
    return node.add(Squeeze((0,)), _rnn(node, node.add(ExpandDims(), node[0]), 1, time_major=True))


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(node: Node) -> Tensor:
    return _rnn(node, node[0], 1, node.option("TimeMajor"))


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(node: Node) -> list[Tensor]:
    forward = _rnn(node, node[0], 1, node.option("TimeMajor"))
    reverse = _rnn(node, _reversed(node, node[0]), 5, node.option("TimeMajor"))
    return _both_ways(node, forward, reverse, auxiliary=9)


@converts("SVDF")
def svdf(node: Node) -> Tensor:
    """Each filter remembers its last few responses and weighs them over time. `Rank` filters make a unit."""
    (filters, memory), rank, state = node.dims(2, rank=2), node.option("Rank"), node[4]
    require(rank > 0 and filters % rank == 0, f"{filters} filters do not form units of rank {rank}")
    x, features = node[0], _weights(node, 1)
    x = node.add(RoundToBytes(-1, built_in_scheme(node)), x) if is_hybrid(x, features) else x
    response = node.add(FullyConnected(transpose_weights=True), x, features, like=state.info)
    older = node.add(Slice((0, 0, 1), (-1, -1, -1)), node.add(Reshape((-1, filters, memory)), state))
    history = node.add(Concat(2), older, node.add(ExpandDims((2,)), response))
    _store(node, 4, history)

    # A grouped convolution of one pixel gives each unit the sum over its own filters' memories.
    units, depth = filters // rank, rank * memory
    weights = node.add(Reshape((units, 1, 1, depth)), _weights(node, 2))
    pixel = node.add(Reshape((-1, 1, 1, units * depth)), history)
    bias = [node[3]] if node.has(3) else []
    sums = node.add(Convolution2d(groups=units), pixel, weights, *bias, like=node.result())
    output = node.add(Reshape((-1, units)), sums)
    if state.info.quantization:
        node.option("FusedActivationFunction")  # LiteRT's integer kernel wants RELU here, and applies none
        return output
    return node.activated(output)
