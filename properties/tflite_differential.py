"""Holds both backends against LiteRT on random .tflite models of one operator."""

import re
import warnings

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import armjit
from armjit.compat import litert
from armjit.errors import FallbackWarning
from armjit.testing.checking import same_bits
from tests.isolation import campaign_parser, run_campaign
from tests.tflite.litert_process import RefusalError, interpreter_runs, litert_runs
from tests.tflite.oracle import TURNS, assert_same_runs
from tests.tflite.recipes import RECIPES
from tests.tflite.recipes.drawing import flip, pick
from tests.tflite.writer import new_graph

AGREED, REFUSED, LISTED = "agreed", "LiteRT refused", "armjit refused, as the manual says"
LISTED_REFUSALS = (
    "both AlignCorners and HalfPixelCenters",
    "FULLY_CONNECTED with FusedActivationFunction = SIGN_BIT",
)


def _as_written(graph, rng):
    pass


def _with_constants(graph, rng):
    """Some inputs become constants, which the reader and the optimizer take other paths for."""
    for index in [index for index in graph.record.inputs if flip(rng)]:
        array, buffers = graph.model.feed.pop(graph[index].name), graph.model.record.buffers
        buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        graph[index].buffer = len(buffers) - 1
        graph.record.inputs.remove(index)


def _with_open_extents(graph, rng):
    """As a converter writes unknown extents: -1 in the signature, and 1 in the shape."""
    ends = [graph[index] for index in (*graph.record.inputs, *graph.record.outputs)]
    if any(tensor.quantization and len(tensor.quantization.scale) > 1 for tensor in ends):
        return  # an axis with a scale for each index is fixed
    for tensor in ends[: len(graph.record.inputs)]:
        tensor.shapeSignature = [-1 if flip(rng) else n for n in tensor.shape]
        tensor.shape = [1 if n == -1 else n for n in tensor.shapeSignature]


def _to_be_resized(graph, rng):
    """The file says that the extents are fixed, and the caller resizes them all the same."""
    _with_open_extents(graph, rng)
    for index in graph.record.inputs:
        graph[index].shapeSignature = None
    graph.model.needs_resizing = True


def draw_model(name, rng):
    graph = new_graph()
    RECIPES[name](graph, rng)
    if graph.model.kernels not in ("AUTO", "GENAI"):  # these take only what is static
        pick(rng, _as_written, _as_written, _with_constants, _with_open_extents, _to_be_resized)(graph, rng)
    return graph.model


def _our_runs(model, data, feeds, backend):
    if model.needs_resizing:
        return interpreter_runs(litert, data, feeds, "BUILTIN_REF" if backend == "CpuRef" else "AUTO")
    compiled = armjit.compile(data, list(dict.fromkeys([backend, "CpuRef"])), threads=1, cache=False)
    return [compiled.run(feed) for feed in feeds]


def verdict(model, backends=("CpuRef", "CpuAcc")):
    """AGREED, REFUSED or LISTED; a fault raises. Between the backends, integers must have the same bits."""
    data, feeds = model.bytes(), [model.feed] * TURNS
    try:
        wanted = litert_runs(data, feeds, model.kernels)
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            found = [_our_runs(model, data, feeds, backend) for backend in backends]
    except RefusalError:
        return REFUSED
    except armjit.ArmjitError as error:
        if any(refusal in str(error) for refusal in LISTED_REFUSALS):
            return LISTED
        raise
    for runs in found:
        assert_same_runs(model, runs, wanted)
    integers = [[y for y in runs[-1].values() if y.dtype.kind in "iub"] for runs in found]
    assert all(map(same_bits, integers[0], integers[-1])), "the backends differ"
    return AGREED


def _trial(seed, recipes):
    names = [name for name in RECIPES if re.search(recipes, name)]
    name = names[seed % len(names)]
    return name, draw_model(name, np.random.default_rng(seed))


def attempt(seed, recipes):
    """A fault is named by its recipe and its message without the numbers, so its repeats count as one."""
    name, model = _trial(seed, recipes)
    try:
        return verdict(model)
    except Exception as error:
        message = re.sub(r"[(\[].*[)\]]|-?\d[\d.e+-]*", "_", str(error).strip().partition("\n")[0])
        return f"{name}: {type(error).__name__}: {message}"


if __name__ == "__main__":
    parser = campaign_parser(__doc__, cases=15_000)
    parser.add_argument("--recipes", default="", help="a regular expression for their names")
    options = parser.parse_args()

    def evidence(seed):
        return "tflite", _trial(seed, options.recipes)[1].bytes()

    run_campaign(__spec__.name, [AGREED, REFUSED, LISTED], evidence, **vars(options))
