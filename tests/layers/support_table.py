"""Writes the tables of docs/layers.md by asking the backends: `python -m tests.layers.support_table`."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from armjit import ArmjitError, DataType, Network, TensorInfo
from armjit.backends.cpu_acc import CpuAcc
from armjit.backends.cpu_ref import CpuRef
from armjit.extents.scope import Scope
from armjit.graph.builders import builder_methods
from armjit.graph.tracing.inputs import trace_network
from armjit.layers import activation, arithmetic, reduction, slicing
from armjit.layers.boundary import Sink, Source
from armjit.layers.parameters import field_types

PAGE = Path(__file__).resolve().parents[2] / "docs" / "layers.md"
START = "<!-- The rest is written by `python -m tests.layers.support_table`. -->\n"
COLUMNS = (
    "Float32",
    "Float16",
    "QAsymmS8",
    "QAsymmU8",
    "QSymmS16",
    "Signed32",
    "Signed64",
    "Boolean",
    "Unsigned8",
    "Float64",
)

# A letter for each input, where they are not all of the column's type (x): integers, floats, Booleans,
# weights, a bias (sums), and constant codes and reals.
OPERANDS = {
    **dict.fromkeys(("Gather", "GatherNd", "GatherElements", "ConcatPacked"), "xi"),
    **dict.fromkeys(("ScatterNd", "ScatterElements"), "xix"),
    **dict.fromkeys(("Convolution2d", "Convolution3d", "DepthwiseConvolution2d"), "xw"),
    **dict.fromkeys(("TransposeConvolution2d", "FullyConnected"), "xw"),
    **dict.fromkeys(("Lstm", "QLstm", "QuantizedLstm", "UnidirectionalSequenceLstm", "HybridLstm"), "xxxwws"),
    "BlockFullyConnected": "xcrr",
    "If": "bx",
    "NonMaxSuppression": "xxiff",
    "OneHot": "ixx",
    "RoiAlign": "xxi",
    "Select": "bxx",
    "StandIn": "x",
    "Switch": "xb",
    "UpdateCache": "xxi",
}
# A backend gets these in the form that tracing gives them, which needs shapes.
TRACED = {
    "If": [(), (2,)],
    "NonMaxSuppression": [(1, 2, 4), (1, 1, 2), (), (), ()],
    "NonZero": [(2,)],
    "While": [(2,)],
}
PARAMETERS = {
    "DetectionPostProcess": {"max_detections": 1, "num_classes": 1},
    "Normalization": {"size": 3},
    "Resample": {"size": (2,)},
    "Resize": {"size": (2, 2)},
}
VARIANTS = {
    "Activation": ("function", activation.ACTIVATIONS),
    "Comparison": ("function", arithmetic.COMPARISONS),
    "ElementwiseBinary": ("function", arithmetic.BINARY),
    "ElementwiseUnary": ("function", activation.UNARY),
    "LogicalBinary": ("function", arithmetic.LOGICAL),
    "Normalization": ("size", (3, 2)),
    "Pad": ("mode", slicing.PAD_MODES),
    "Pooling2d": ("function", ("Max", "Average", "L2")),
    "Pooling3d": ("function", ("Max", "Average", "L2")),
    "Reduce": ("function", reduction.REDUCTIONS),
    "Resize": ("method", ("NearestNeighbor", "Bilinear")),
}


def _nested(data_type, result):
    network = Network()
    x = network.input("x", None, data_type)
    network.output(network.constant(False) if result == "condition" else x, "y")
    return network


def _operations(kind, data_type):
    given = {name: _nested(data_type, name) for name, hint in field_types(kind).items() if hint is Network}
    usual = kind(**given, **PARAMETERS.get(kind.type, {"carried": 1} if kind.type == "While" else {}))
    name, values = VARIANTS.get(kind.type, (None, ()))
    return [dataclasses.replace(usual, **{name: value}) for value in values] or [usual]


def _example(operation, data_type):
    """A network and its one layer, or None if it is invalid. Without shapes, types and parameters decide."""
    network, quantized = Network(), data_type.is_quantized
    types = {"x": data_type, "i": DataType.Signed32, "f": DataType.Float32, "b": DataType.Boolean}
    types |= {"w": DataType.QSymmS8 if quantized else data_type, "s": types["i"] if quantized else data_type}
    inputs = []
    for letter in OPERANDS.get(operation.type, "x" * operation.arity[0]):
        if letter == "w":
            ones = np.ones((1,) * len(getattr(operation, "layout", "NC")))
            inputs.append(network.constant(ones, data_type=types["w"]))
        elif letter in "cr":
            constant = np.ones((1, 1, 8), np.uint8) if letter == "c" else np.ones((1, 1), np.float32)
            inputs.append(network.constant(constant))
        else:
            inputs.append(network.input(f"x{len(inputs)}", None, types[letter]))
    result = TensorInfo(None, "QAsymmS8" if operation.type == "Quantize" else data_type)
    declared = [(result.data_type, result.quantization)] if operation.type == "Quantize" or not inputs else []
    try:
        return network, network.add_layer(operation, inputs, declared)
    except ArmjitError:
        return None


def _takes(backend, network, layer):
    if not (backend.takes_extents and layer.type in TRACED):
        return backend.refusal(layer) is None
    network.output(layer.outputs[0], "y")
    shapes = {f"x{i}": shape for i, shape in enumerate(TRACED[layer.type])}
    traced = trace_network(network, Scope(), shapes, {}, optimistic=True)
    return all(backend.refusal(part) is None for part in traced.layers)


def _cell(kind, data_type, backends):
    examples = list(
        filter(None, (_example(operation, data_type) for operation in _operations(kind, data_type)))
    )
    accelerated, plain = ([_takes(backend, *example) for example in examples] for backend in backends)
    if any(accelerated):
        return "Acc" if all(accelerated) else "part"
    return "Ref" if any(plain) else "none" if examples else ""


def _signature(method, kind):
    least, most = kind.arity
    inputs = f"{least}" if least == most else f"{least}+" if most > 99 else f"{least}-{most}"
    parameters = (
        f"{name}={getattr(kind, name)!r}" if hasattr(kind, name) else name for name in field_types(kind)
    )
    return f"`{method}`", inputs, ", ".join(f"`{text}`" for text in parameters).replace("'", '"')


def _table(heading, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def layer_kinds():
    """armjit's own types that compute, by their methods."""
    own = {m: k for m, k in builder_methods().items() if re.match(r"armjit\.(layers|graph)\.", k.__module__)}
    return {method: kind for method, kind in sorted(own.items()) if not issubclass(kind, Source | Sink)}


def support():
    backends = CpuAcc(), CpuRef()
    return [
        [k.type, *(_cell(k, DataType[name], backends) for name in COLUMNS)] for k in layer_kinds().values()
    ]


def page():
    methods = [(kind.type, *_signature(method, kind)) for method, kind in layer_kinds().items()]
    return (
        f"{PAGE.read_text().partition(START)[0]}{START}\n{_table(('Type', *COLUMNS), support())}\n"
        "## Methods and parameters\n\n"
        "`help(network.softmax)` describes a type, with the order of its inputs.\n\n"
        f"{_table(('Type', 'Method', 'Inputs', 'Parameters'), methods)}"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
