"""A network with its inputs: what the strategies draw, and what a failure is reported as."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from armjit.graph import Layer, Network, Tensor
from armjit.graph.evaluate import evaluate_all
from armjit.layers.boundary import Sink, Source
from armjit.tensors import Array, Quantization

_LONGEST_LITERAL = 64
"""A script spells out arrays up to this size, and encodes larger ones."""


@dataclass(frozen=True, repr=False)
class Case:
    """A static network without state, and an array for each of its inputs, in their order."""

    network: Network
    inputs: list[Array]

    def __repr__(self) -> str:
        return "\n".join(["Case:", *(f"  {_summary(layer)}" for layer in self.layers)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis and IPython would list the fields instead."""
        printer.text(repr(self))

    @property
    def layers(self) -> list[Layer]:
        """Those that compute."""
        return [layer for layer in self.network.layers if not isinstance(layer.operation, Source | Sink)]

    @property
    def feeds(self) -> dict[str, Array]:
        """The inputs by name, as `Model.run` takes them."""
        return {layer.name: x for layer, x in zip(self.network.input_layers, self.inputs, strict=True)}

    def only(self, layers: Iterable[Layer]) -> "Case":
        """The case of just these layers. What the others computed for them becomes an input."""
        kept, values = set(layers), evaluate_all(self.network, self.inputs)
        network = Network()
        inputs: list[Array] = []
        twins: dict[Tensor, Tensor] = {}
        for layer in filter(kept.__contains__, self.layers):
            for tensor in layer.inputs:
                if tensor not in twins and tensor.value is not None:
                    twins[tensor] = network.adopt(tensor.producer, (), keep_guid=False).outputs[0]
                elif tensor not in twins:
                    twins[tensor] = network.input(f"x{len(inputs)}", tensor.info)
                    inputs.append(np.array(values[tensor], order="C"))
            twin = network.adopt(layer, [twins[tensor] for tensor in layer.inputs], keep_guid=False)
            twins.update(zip(layer.outputs, twin.outputs, strict=True))
        for tensor, copy in twins.items():
            if tensor.producer in kept and not kept.issuperset(tensor.consumers):
                network.output(copy, f"y{len(network.output_layers)}")
        return Case(network, inputs)

    def reduced(self, fails: Callable[["Case"], object]) -> "Case":
        """A part of this case for which `fails` is true, and from which no single layer can be taken."""
        case, index = self, 0
        while index < len(layers := case.layers) and len(layers) > 1:
            smaller = case.only(layers[:index] + layers[index + 1 :])
            case, index = (smaller, 0) if fails(smaller) else (case, index + 1)
        return case

    def script(self, ending: str = "") -> str:
        """Python source that builds this case as `case`, and goes on with `ending`."""
        names: dict[Tensor, str] = {}
        arrays = {f"input_{i}": array for i, array in enumerate(self.inputs)}
        body = []
        for layer in self.network.layers:
            for tensor in layer.outputs:
                names[tensor] = f"t{len(names)}"
                if tensor.value is not None:
                    arrays[f"{names[tensor]}_value"] = tensor.value
            body += _statements(layer, names)
        operations = [op for layer in self.layers for op in (layer.operation, layer.activation) if op]
        lines = [
            "from base64 import b85decode",
            "from math import inf, nan",
            "import numpy as np",
            "from armjit import DataType, Network, Quantization",
            "from armjit.testing import Case",
            *sorted({f"from {type(op).__module__} import {op.type}" for op in operations}),
            "\n\ndef build():",
            *(f"    {line}" for line in ["network = Network()", *body, "return network\n\n"]),
            *(f"{name} = {_array_source(array)}" for name, array in arrays.items()),
            f"case = Case(build(), [{', '.join(list(arrays)[: len(self.inputs)])}])",
            ending,
        ]
        return "\n".join(lines)


def _summary(layer: Layer) -> str:
    def listed(tensors: list[Tensor]) -> str:
        return ", ".join(f"{t.name if t.value is None else 'constant'} {t.info}" for t in tensors)

    fused = f" + {layer.activation}" if layer.activation else ""
    return f"{listed(layer.outputs)} = {layer.operation}{fused} of {listed(layer.inputs)}"


def _statements(layer: Layer, names: dict[Tensor, str]) -> list[str]:
    inputs, outputs = (", ".join(names[t] for t in tensors) for tensors in (layer.inputs, layer.outputs))
    types = [f"DataType.{tensor.info.data_type}" for tensor in layer.outputs]
    quantizations = [_quantization_source(tensor.info.quantization) for tensor in layer.outputs]
    if layer.type == "Output":
        return [f"network.output({inputs}, {layer.name!r})"]
    if layer.type == "Input":
        shape = layer.outputs[0].shape
        return [f"{outputs} = network.input({layer.name!r}, {shape}, {types[0]}, {quantizations[0]})"]
    if layer.type == "Constant":
        return [f"{outputs} = network.constant({outputs}_value, {quantizations[0]}, data_type={types[0]})"]
    elements = ", ".join(f"({t}, {q})" for t, q in zip(types, quantizations, strict=True))
    return [
        f"layer = network.add_layer({layer.operation}, [{inputs}], [{elements}], {layer.name!r})",
        *([f"layer.activation = {layer.activation}"] if layer.activation else []),
        *([f"layer.hint = {layer.hint!r}"] if layer.hint else []),
        f"[{outputs}] = layer.outputs",
    ]


def _quantization_source(quantization: Quantization | None) -> str:
    if quantization is None or quantization.axis is not None:
        return repr(quantization)
    return f"Quantization({quantization.scale}, {quantization.zero_point})"


def _array_source(array: Array) -> str:
    dtype = "DataType.BFloat16.dtype" if array.dtype.name == "bfloat16" else repr(array.dtype.name)
    if array.size <= _LONGEST_LITERAL:
        return f"np.array({array.ravel().tolist()}, {dtype}).reshape({array.shape})"
    text = base64.b85encode(array.tobytes()).decode()
    return f"np.frombuffer(b85decode({text!r}), {dtype}).reshape({array.shape}).copy()"
