"""Whether results agree with the reference's: to the bit, or for floats within a bound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armjit.errors import InvalidArgumentError
from armjit.graph import Layer, Network
from armjit.tensors import Array
from armjit.testing.bounds import Estimate, estimate_layer, estimate_network


@dataclass(frozen=True)
class Difference:
    """The first output that is wrong."""

    output: str
    problem: str

    def __str__(self) -> str:
        return f"output {self.output!r} {self.problem}"


def compare_layer(
    layer: Layer,
    inputs: Sequence[Array],
    results: Sequence[Array],
    winograd: bool = True,
    bfloat16: bool = False,
) -> Difference | None:
    """None if `results` are right for `layer`. `inputs` has an array for each input, constants included.

    Without `winograd`, a 3 by 3 convolution is held to the direct method's tighter bound. With `bfloat16`,
    products get the looser bound of that option.
    """
    _require_one_each(inputs, len(layer.inputs))
    given = [Estimate.given(np.asarray(x), t.info) for x, t in zip(inputs, layer.inputs, strict=True)]
    return _first(
        [tensor.name for tensor in layer.outputs], estimate_layer(layer, given, winograd, bfloat16), results
    )


def compare_network(
    network: Network,
    inputs: Sequence[Array],
    results: Sequence[Array],
    winograd: bool = True,
    bfloat16: bool = False,
) -> Difference | None:
    """None if `results` are right for the network's outputs.

    The float bound grows from layer to layer. Judge a deep float network with `compare_layer` instead.
    """
    _require_one_each(inputs, len(network.input_layers))
    names = [layer.name for layer in network.output_layers]
    return _first(names, estimate_network(network, inputs, winograd, bfloat16), results)


def _require_one_each(inputs: Sequence[Array], count: int) -> None:
    if len(inputs) != count:
        raise InvalidArgumentError(f"expected an array for each of {count} inputs, not {len(inputs)} arrays")


def _first(
    names: Sequence[str], estimates: Sequence[Estimate], results: Sequence[Array]
) -> Difference | None:
    if len(results) != len(names):
        return Difference(", ".join(names), f"came as {len(results)} arrays, not {len(names)}")
    for name, estimate, result in zip(names, estimates, results, strict=True):
        if problem := _problem(estimate, np.asarray(result)):
            return Difference(name, problem)
    return None


def _problem(estimate: Estimate, result: Array) -> str | None:
    expected = estimate.value
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return f"is {result.dtype}{list(result.shape)}, not {expected.dtype}{list(expected.shape)}"
    with np.errstate(all="ignore"):
        wrong = estimate.distance(result) > estimate.error * (1 + 1e-6)
    if not wrong.any():
        return None
    places = np.argwhere(wrong)
    first = tuple(places[0].tolist())
    region = ", ".join(f"{low}:{high + 1}" for low, high in zip(places.min(0), places.max(0), strict=True))
    allowed = f" to within {estimate.error[first]:.2g}" if estimate.error[first] else ""
    return (
        f"is wrong in {len(places)} of {wrong.size} elements, all in [{region}]; "
        f"at {list(first)} it is {result[first]!s}, and should be {expected[first]!s}{allowed}"
    )
