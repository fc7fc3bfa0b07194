"""`armjit.quantize`: a float network in 8 or 4 bits, after training. docs/quantizing.md is its manual."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral

from armjit.errors import DataTypeError, InvalidArgumentError, UnknownNameError, UnsupportedError
from armjit.graph import Layer, Network
from armjit.optimizer.passes import default_passes
from armjit.quantizing.activations import quantize_activations
from armjit.quantizing.calibration import RANGES
from armjit.quantizing.samples import Sample, as_network, checked_samples
from armjit.quantizing.weights import is_lookup, is_weighted, quantize_table, quantize_weights_alone
from armjit.sources import ModelSource

__all__ = ["quantize"]

_LEFT_TO_COMPILE = ("groups", "images", "JoinProjections")
"""These passes split and join the layers that `keep` names."""


def quantize(
    source: ModelSource | Network,
    samples: Iterable[Sample] | None = None,
    *,
    weights: int | None = None,
    ranges: str = "least-error",
    bias_correction: bool = True,
    keep: Iterable[str] = (),
    int8_io: bool = False,
) -> Network:
    """A new network whose convolutions and fully connected layers multiply in int8.

    `samples` are dicts of typical inputs, from which the tensors' `ranges` are chosen: "least-error" or
    "min-max". In their place, `weights=8` or `weights=4` makes only the weights small. `keep` has names or
    types of layers that stay float. With `int8_io`, float inputs and outputs become int8 too.
    """
    _check_choices(samples is not None, weights, ranges, int8_io)
    for name, value in (("bias_correction", bias_correction), ("int8_io", int8_io)):
        if not isinstance(value, bool):
            raise DataTypeError(f"{name} is True or False, not {value!r}")
    checked = None if samples is None else checked_samples(samples)
    original = as_network(source)
    network = original.copy()
    _rewrite(network)
    if not any(is_weighted(layer) or is_lookup(layer) for layer in network.layers):
        raise UnsupportedError(
            "there is nothing to quantize: outside its branches and loops, the model has no float32 "
            "convolution, fully connected layer or table with constant weights"
        )
    kept = _kept_layers(network, original, keep)
    tables = [layer for layer in network.layers if is_lookup(layer) and layer not in kept]
    weighted = [layer for layer in network.layers if is_weighted(layer) and layer not in kept]
    if checked:
        quantize_activations(network, weighted, kept, checked, ranges, bias_correction, int8_io)
    else:
        quantize_weights_alone(network, weighted, int(weights or 8))
    for layer in tables:
        quantize_table(network, layer)
    _rewrite(network)
    return network


def _check_choices(has_samples: bool, weights: int | None, ranges: str, int8_io: bool) -> None:
    if not (weights is None or (isinstance(weights, Integral) and weights in (4, 8))):
        raise InvalidArgumentError(f"weights have 8 or 4 bits, not {weights!r}")
    if ranges not in RANGES:
        raise InvalidArgumentError(f"ranges is one of {list(RANGES)}, not {ranges!r}")
    if has_samples == (weights is not None):
        raise InvalidArgumentError(
            "give either samples, to compute in int8, or weights of 8 or 4 bits, to make only those small"
        )
    if int8_io and not has_samples:
        raise InvalidArgumentError("int8 inputs and outputs need samples, which give their ranges")


def _rewrite(network: Network) -> None:
    """At first this folds batch normalizations, and at last the Quantize and Dequantize layers."""
    default_passes(_LEFT_TO_COMPILE).run("ir", network)
    network.disabled_passes = None


def _kept_layers(network: Network, original: Network, keep: Iterable[str]) -> set[Layer]:
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    known = {name for layer in (*original.layers, *network.layers) for name in _names_of(layer)}
    kept = set()
    for name in names:
        if not isinstance(name, str):
            raise DataTypeError(f"keep is a list of layers' names or types, not {keep!r}")
        if name not in known:
            nearest = get_close_matches(name, known, cutoff=0)
            raise UnknownNameError(f"the model has no layer {name!r} to keep; the nearest are {nearest}")
        # Folding changes a layer's type, or joins names as in "conv+bn".
        same = {x.name for x in original.layers if name in _names_of(x) and x.name} | {name}
        kept |= {x for x in network.layers if same & {*_names_of(x), *x.name.split("+")}}
    return kept


def _names_of(layer: Layer) -> set[str]:
    return {layer.name, layer.type, *(x.name for x in layer.outputs)} - {""} if layer.inputs else set()
