"""How far one network's tensors are from another's on the same samples."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from armjit.errors import InvalidArgumentError
from armjit.graph import Layer, Network, Tensor
from armjit.layers.contraction import Contraction
from armjit.layers.conversion import Dequantize, Quantize
from armjit.layers.low_bit import BlockFullyConnected
from armjit.layers.operation import to_real
from armjit.quantizing.samples import Sample, blaming
from armjit.runtime.model import Model, compile
from armjit.runtime.probe import find_tensors
from armjit.tensors import Array

TOP = 5


class TensorError(NamedTuple):
    name: str
    layer: str
    """The layer of the second network that has done most of the work since the tensors before."""
    type: str
    snr: float
    """The first network's power over that of the difference, in decibels."""
    added: float
    """The difference's share of the power, less the largest such share among the tensors before."""
    is_output: bool


class Agreement(NamedTuple):
    """The shares of an output's rows whose best class is also the second's best, or among its best five."""

    name: str
    rows: int
    top1: float
    top5: float


def measure(
    a: Network, b: Network, samples: Iterable[tuple[int, Sample]]
) -> tuple[int, list[TensorError], list[Agreement]]:
    """The number of samples, each shared tensor in the order of `b`, and each output of scores."""
    outputs = {x.name for x in a.output_layers} & {x.name for x in b.output_layers}
    firsts, seconds = find_tensors(a, None), find_tensors(b, None)
    names = [x for x in seconds if x in firsts and (x in outputs or _is_real(firsts[x], seconds[x]))]
    if not names:
        ends = [[layer.name for layer in network.output_layers] for network in (a, b)]
        raise InvalidArgumentError(
            f"the models share no tensor's name; their outputs are {ends[0]} and {ends[1]}"
        )
    powers, count = {name: np.zeros(2) for name in names}, 0
    ranks: dict[str, list[int]] = defaultdict(list)
    with compile(a) as first, compile(b) as second:
        for number, sample in samples:
            with blaming(f"sample {number}, in the first model"):
                wanted = _tensors_of(first, _converted(sample, a, b), names, bool(a.variables))
            with blaming(f"sample {number}, in the second model"):
                found = _tensors_of(second, _converted(sample, b, a), names, bool(b.variables))
            count += 1
            for name in list(powers):
                want, got = to_real(wanted[name], firsts[name].info), to_real(found[name], seconds[name].info)
                if want.shape == got.shape:
                    powers[name] += _powers(want, got)
                    if name in outputs and _is_real(firsts[name]) and _holds_scores(want):
                        ranks[name] += _ranks(want, got)
                elif name in outputs:
                    raise InvalidArgumentError(f"the output {name!r} has shapes {want.shape} and {got.shape}")
                else:  # the same name for something else
                    del powers[name]
    shares = {name: _noise_share(*pair) for name, pair in powers.items()}
    agreements = [
        Agreement(name, len(each), float(np.mean(np.less(each, 1))), float(np.mean(np.less(each, TOP))))
        for name, each in ranks.items()
    ]
    return count, _attributed(b, seconds, shares, outputs), agreements


def _is_real(*tensors: Tensor) -> bool:
    return all(x.info.data_type.is_float or x.info.quantization for x in tensors)


def _converted(sample: Sample, network: Network, other: Network) -> Sample:
    """Real numbers, or the stored ones that the other network takes, as this one takes them."""
    mine, theirs = ({x.name: x.outputs[0].info for x in each.input_layers} for each in (network, other))
    converted = dict(sample)
    for key, value in sample.items():
        info, peer = mine.get(network.aliases.get(key, key)), theirs.get(other.aliases.get(key, key))
        if info is None or not isinstance(value, np.ndarray):
            continue
        if peer and peer.quantization and value.dtype == peer.dtype != info.dtype:
            value = converted[key] = peer.quantization.dequantize(value)
        if info.quantization and value.dtype.kind == "f":
            converted[key] = info.quantization.quantize(value, info.dtype)
    return converted


def _tensors_of(model: Model, sample: Sample, names: list[str], has_state: bool) -> dict[str, Array]:
    tensors = model.intermediates(sample, names)
    if has_state:
        model.run(sample)
    return tensors


def _powers(want: Array, got: Array) -> tuple[float, float]:
    """Of the signal and of the noise. An infinity or NaN that both have, as in a mask, counts for neither."""
    want, got = (x.astype(np.result_type(x, np.float64)) for x in (want, got))
    with np.errstate(all="ignore"):
        noise = got - want
    if not np.isfinite(noise).all():
        same = (want == got) | (np.isnan(want) & np.isnan(got))
        noise = np.where(same, 0, np.where(np.isfinite(noise), noise, np.inf))
        want = np.where(np.isfinite(want), want, 0)
    return float(np.vdot(want, want).real), float(np.vdot(noise, noise).real)


def _noise_share(signal: float, noise: float) -> float:
    return float(noise / signal) if signal else math.inf if noise else 0.0


def _holds_scores(x: Array) -> bool:
    """Whether it is [batch, classes], but for axes of one element."""
    return x.size > 0 and sum(n > 1 for n in x.shape[1:]) == 1


def _ranks(want: Array, got: Array) -> list[int]:
    """For each row, the place in `got` of the class that is best in `want`."""
    want, got = want.reshape(len(want), -1), got.reshape(len(got), -1)
    order = np.argsort(-got, 1, kind="stable")
    return list((order == want.argmax(1, keepdims=True)).argmax(1))


def _attributed(
    network: Network, tensors: dict[str, Tensor], shares: dict[str, float], outputs: set[str]
) -> list[TensorError]:
    names: dict[Tensor, list[str]] = defaultdict(list)
    for name in shares:
        names[tensors[name]].append(name)
    rows: list[TensorError] = []
    inherited: dict[Tensor, float] = {}
    authors: dict[Tensor, Layer] = {}  # for tensors that are not compared: the layer to name for them
    for layer in network.layers:
        before = max((inherited[x] for x in layer.inputs), default=0.0)
        earlier = [authors[x] for x in layer.inputs if x in authors]
        multiplying = [
            x for x in (layer, *earlier) if isinstance(x.operation, Contraction | BlockFullyConnected)
        ]
        converts = isinstance(layer.operation, Quantize | Dequantize)
        author = [*multiplying, *earlier[:converts], layer][0]
        for tensor in layer.outputs:
            inherited[tensor] = before
            if tensor not in names and layer.inputs:
                authors[tensor] = author
            own = names.get(tensor, [])
            for name in [x for x in own if x in outputs] or own:
                share = inherited[tensor] = shares[name]
                snr = -10 * math.log10(share) if share else math.inf
                added = share - before if share > before else 0.0
                rows.append(TensorError(name, author.name, author.type, snr, added, name in outputs))
    return rows
