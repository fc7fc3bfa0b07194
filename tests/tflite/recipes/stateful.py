"""Recurrent cells, variables and control flow."""

import numpy as np

from tests.tflite.recipes.drawing import between, data, flip, parameter, pick, recipe, values
from tests.tflite.writer import ABSENT, RELU, RELU6, RELU_N1_TO_1, TANH, Graph, options

DEPTH, CELLS = 5, 8


def state(g, batch, width, dtype=np.float32, quantization=None):
    return g.tensor([batch, width], dtype, quantization, isVariable=True)


def sequence(rng, batch, time_major):
    steps = pick(rng, 3, 3, 1, 2, 0)
    return [steps, batch, DEPTH] if time_major else [batch, steps, DEPTH]


def cell_activation(rng, *others):
    return pick(rng, TANH, TANH, RELU6, RELU, RELU_N1_TO_1, *others)


def weights(g, rng, dims, kind="float", dtype=np.int8):
    if kind == "float":
        return g.constant(values(rng, dims) / 2)
    return g.constant(values(rng, dims, dtype), (rng.uniform(0.4, 0.8) / np.iinfo(dtype).max, 0))


def lstm_weights(g, rng, kind, features):
    """The 17 inputs from the weights to the projection's bias, and the width of the output."""
    # LiteRT's integer peepholes are right only if the output is as wide as the cell.
    width = 4 if "projection" in features and not (kind == "integer" and "peephole" in features) else CELLS

    def gates(make, count=4):
        return [ABSENT if gate == 0 and "cifg" in features else make() for gate in range(count)]

    def bias(size):
        return g.constant(
            rng.integers(-2000, 2000, size, np.int32) if kind == "integer" else values(rng, size)
        )

    inputs = gates(lambda: weights(g, rng, [CELLS, DEPTH], kind))
    inputs += gates(lambda: weights(g, rng, [CELLS, width], kind))
    narrow = np.int16 if kind == "integer" else np.int8
    inputs += gates(lambda: weights(g, rng, [CELLS], kind, narrow) if "peephole" in features else ABSENT, 3)
    inputs += gates(lambda: bias(CELLS))
    inputs += (
        [weights(g, rng, [width, CELLS], kind), bias(width)] if "projection" in features else [ABSENT] * 2
    )
    return inputs, width


def lstm_features(rng, *more):
    return {feature for feature in ("cifg", "peephole", "projection", *more) if flip(rng)}


@recipe("float", "hybrid", "integer")
def lstm_step(g, rng, kind):
    return lstm(g, rng, kind, "LSTM")


@recipe("float", "hybrid", "integer")
def lstm(g, rng, kind, name="UNIDIRECTIONAL_SEQUENCE_LSTM"):
    batch = between(rng, 1, 3)
    features, integer, time_major = lstm_features(rng, "norm"), kind == "integer", flip(rng)
    x = data(
        g,
        rng,
        [batch, DEPTH] if name == "LSTM" else sequence(rng, batch, time_major),
        np.int8 if integer else np.float32,
    )
    inputs, width = lstm_weights(g, rng, kind, features)
    scale, fields = (1 / 100, between(rng, -5, 5)), {}
    if integer:
        inputs += [state(g, batch, width, np.int8, scale), state(g, batch, CELLS, np.int16, (2.0**-11, 0))]
        # Without a projection, the hidden state is the output.
        hidden = g.tensor([0], np.int8, (1 / 128, 0) if "projection" in features else scale)
        fields["intermediates"] = [*(g.tensor([0], np.int16, (2.0**-12, 0)) for _ in range(4)), hidden]
    else:
        inputs += [state(g, batch, width), state(g, batch, CELLS)]
    for gate in range(4):
        present = "norm" in features and (gate or "cifg" not in features)
        inputs.append(weights(g, rng, [CELLS], kind if integer else "float", np.int16) if present else ABSENT)

    activation = cell_activation(rng) if kind == "float" else TANH
    settings = {"fusedActivationFunction": activation, "cellClip": pick(rng, 0.0, 0.8)}
    settings["projClip"] = 0.0 if integer else pick(rng, 0.0, 0.5)
    settings["asymmetricQuantizeInputs"] = kind == "hybrid" and flip(rng)
    if name == "LSTM":
        table = options("LSTM", **settings)
    else:
        table = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **settings)
    # One step of rounding comes back through the state.
    g.model.steps, g.model.error = 3, 1e-4
    y = g.tensor((), np.int8, scale) if integer else g.tensor()
    return g.output(g.operator(name, [x, *inputs], y, table, **fields))


@recipe("float", "uint8")
def basic_lstm(g, rng, kind):
    batch = between(rng, 1, 3)
    dtypes = (np.float32,) * 2 if kind == "float" else (np.uint8, np.int16)
    unit, cell, sums, small = [None] * 4
    if kind == "uint8":
        unit, cell, sums, small = (1 / 128, 128), (2.0**-11, 0), (2.0**-12, 0), (1 / 256, 120)
    matrix = g.constant(values(rng, [4 * CELLS, DEPTH + CELLS], dtypes[0]), small)
    bias = g.constant(
        values(rng, 4 * CELLS) if kind == "float" else 999 * values(rng, 4 * CELLS, np.int32),
        small and (2.0**-15, 0),
    )
    x, h, c = (
        g.fed(values(rng, [batch, DEPTH], dtypes[0]), unit),
        state(g, batch, CELLS, dtypes[0], unit),
        state(g, batch, CELLS, dtypes[1], cell),
    )
    outputs = [g.like(h), g.like(c), g.like(x), g.tensor((), dtypes[1], sums)]
    table = options("LSTM", kernelType=1, fusedActivationFunction=TANH)
    return g.output(g.operator("LSTM", [x, h, matrix, bias, c], outputs, table)[0])


@recipe("float", "hybrid")
def bidirectional_lstm(g, rng, kind):
    batch = between(rng, 1, 3)
    features, time_major = lstm_features(rng), flip(rng)
    merge = time_major and flip(rng)  # merged and batch-major, LiteRT looks for the state in the wrong place
    (forward, width), (reverse, _) = (lstm_weights(g, rng, kind, features) for _ in range(2))
    states = [state(g, batch, size) for size in (width, CELLS) * 2]
    inputs = [data(g, rng, sequence(rng, batch, time_major)), *forward, *reverse, *states, *[ABSENT] * 9]
    table = options(
        "BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=merge, timeMajor=time_major
    )
    table.asymmetricQuantizeInputs = flip(rng)
    outputs = [g.tensor() for _ in range(2 - merge)]
    return g.output(*g.operator("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, table))


@recipe("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
def rnn(g, rng, name):
    batch, kind = between(rng, 1, 3), pick(rng, "float", "hybrid")

    def cell():
        return [
            *(weights(g, rng, dims, kind) for dims in ([CELLS, DEPTH], [CELLS, CELLS])),
            weights(g, rng, [CELLS]),
            state(g, batch, CELLS),
        ]

    time_major, settings = flip(rng), {"fusedActivationFunction": cell_activation(rng, 0)}
    # A state that reaches both -1 and 1 is a tie for an asymmetric grid, which LiteRT decides the other way.
    has_ties = settings["fusedActivationFunction"] == RELU_N1_TO_1
    settings["asymmetricQuantizeInputs"] = flip(rng) and not has_ties
    # With quantized weights, LiteRT's time-major bidirectional cell is far from its float one.
    time_major = time_major and not (kind == "hybrid" and name.startswith("BI"))
    inputs = [data(g, rng, [batch, DEPTH] if name == "RNN" else sequence(rng, batch, time_major)), *cell()]
    if name == "RNN":
        return g.output(g.operator(name, inputs, table=options("RNN", **settings)))
    if name.startswith("UNI"):
        return g.output(
            g.operator(name, inputs, table=options("SequenceRNN", timeMajor=time_major, **settings))
        )
    table = options("BidirectionalSequenceRNN", timeMajor=time_major, **settings)
    table.mergeOutputs = flip(rng)
    outputs = [g.tensor() for _ in range(2 - table.mergeOutputs)]
    return g.output(*g.operator(name, [*inputs, *cell(), *[ABSENT] * 3], outputs, table))


@recipe("float", "hybrid", "integer")
def svdf(g, rng, kind):
    batch = between(rng, 1, 3)
    rank, memory, integer = between(rng, 1, 2), between(rng, 1, 4), kind == "integer"
    filters = 3 * rank
    inputs = [data(g, rng, [batch, DEPTH], np.int8 if integer else np.float32)]
    inputs += [
        weights(g, rng, [filters, DEPTH], kind),
        weights(g, rng, [filters, memory], kind, np.int16 if integer else np.int8),
    ]
    if integer:
        g[inputs[2]].quantization.scale = [2.0**-8]
        g.model.record.buffers[g[inputs[2]].buffer].data = (
            values(rng, filters * memory, np.int8).astype(np.int16).view(np.uint8)
        )
        inputs += [
            np.array([9000, -70000, 0], np.int32),
            state(g, batch, filters * memory, np.int16, (2.0**-11, 0)),
        ]
    else:
        inputs += [values(rng, 3), state(g, batch, filters * memory)]
    table = options("SVDF", rank=rank, fusedActivationFunction=RELU if integer else cell_activation(rng, 0))
    table.asymmetricQuantizeInputs = kind == "hybrid" and flip(rng)
    return g.output(g.operator("SVDF", inputs, table=table))


def handle(g, name="total"):
    return g.operator("VAR_HANDLE", [], g.tensor((), "RESOURCE"), options("VarHandle", sharedName=name))


def initialize(g, value):
    setup = Graph(g.model)
    setup.operator("ASSIGN_VARIABLE", [handle(setup), value], [])
    g.operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=setup.index))


def accumulate(g, resource, x):
    total = g.operator("ADD", [g.operator("READ_VARIABLE", [resource], g.like(x)), x], table=options("Add"))
    g.operator("ASSIGN_VARIABLE", [resource, total], [])
    return total


@recipe()
def resource_variable(g, rng):
    initialize(g, values(rng, 3))
    x, resource = data(g, rng, [3]), handle(g)
    return g.output(accumulate(g, resource, x), accumulate(g, resource, x))


@recipe("plain", "stateful")
def branches(g, rng, kind):
    then, other = Graph(g.model), Graph(g.model)
    for branch, name in ((then, "MUL"), (other, "SUB")):
        y = branch.operator(name, [branch.input([3]), branch.input([3])], table=options(name.title()))
        branch.output(accumulate(branch, handle(branch), y) if kind == "stateful" and branch is then else y)
    if kind == "stateful":
        initialize(g, values(rng, 3))
    table = options("If", thenSubgraphIndex=then.index, elseSubgraphIndex=other.index)
    return g.output(
        g.operator("IF", [data(g, rng, [1], bool), data(g, rng, [3]), values(rng, 3)], g.tensor([3]), table)
    )


@recipe("plain", "growing", "stateful")
def loop(g, rng, kind):
    test, body = Graph(g.model), Graph(g.model)
    ends = [[part.input((), np.int32), part.input([3]), part.input([3])] for part in (test, body)]
    test.output(test.operator("LESS", [ends[0][0], np.int32(between(rng, 0, 4))], test.tensor((), bool)))
    turn, x, factor = ends[1]
    if kind == "growing":
        y = body.operator("CONCATENATION", [x, factor], table=options("Concatenation"))
    else:
        y = body.operator("MUL", [x, factor], table=options("Mul"))
    if kind == "stateful":
        initialize(g, values(rng, 3))
        y = accumulate(body, handle(body), y)
    body.output(body.operator("ADD", [turn, np.int32(1)], table=options("Add")), y, factor)
    table = options("While", condSubgraphIndex=test.index, bodySubgraphIndex=body.index)
    outputs = [g.tensor((), np.int32), g.tensor([3]), g.tensor([3])]
    start = data(g, rng, [pick(rng, 3, 0, 1) if kind == "growing" else 3])
    inputs = [parameter(g, rng, pick(rng, 0, 0, 9)), start, values(rng, 3)]
    return g.output(*g.operator("WHILE", inputs, outputs, table)[: pick(rng, 2, 3)])


@recipe()
def composite(g, rng):
    inner = Graph(g.model)
    inner.output(inner.operator("TANH", [inner.input([3])]))
    table = options(
        "StableHLOComposite", name="odml.squash", decompositionSubgraphIndex=inner.index, version=1
    )
    table.compositeAttributes = [0, 0, 0, 1]
    return g.output(g.operator("STABLEHLO_COMPOSITE", [data(g, rng, [3])], table=table))
