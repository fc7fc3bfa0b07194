"""A subgraph on the layers' references."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armjit.backends.layered import SequentialWorkload, Values
from armjit.graph import Layer
from armjit.system.locks import uninterrupted
from armjit.tensors import Array


class ReferenceWorkload(SequentialWorkload):
    def apply(self, layer: Layer, values: Values) -> None:
        results = layer.compute([values[tensor] for tensor in layer.inputs])
        values.update(zip(layer.outputs, map(np.asarray, results), strict=True))

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        results = self.evaluate(inputs, {})
        if outputs is None:
            return [np.array(result, order="C") for result in results]  # a reference may give views
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        return list(outputs)

    def save(self) -> tuple[Any, list[Array]] | None:
        with uninterrupted():
            from armjit.graph.storage import dumps

        operators: dict[str, Any] = {}
        data = dumps(self.subgraph, operators)
        return None if operators else (None, [np.frombuffer(data, np.uint8)])
