"""A small backend that is right, and variants of it that each have one bug."""

import dataclasses

import numpy as np

from armjit.backends.interface import Backend, Workload
from armjit.layers.boundary import Sink, Source


class Stepwise(Workload):
    def __init__(self, network, compute):
        self.network, self.compute = network, compute

    def run(self, inputs, outputs=None):
        values = {layer.outputs[0]: x for layer, x in zip(self.network.input_layers, inputs, strict=True)}
        for layer in self.network.layers:
            if not isinstance(layer.operation, Source | Sink):
                arrays = [values.get(tensor, tensor.value) for tensor in layer.inputs]
                values.update(zip(layer.outputs, self.compute(layer, arrays), strict=True))
        results = [np.array(values[layer.inputs[0]]) for layer in self.network.output_layers]
        for output, result in zip(outputs or (), results, strict=False):
            output[...] = result
        return outputs or results


class Sound(Backend):
    id = "Planted"
    types = ("Activation", "Addition", "FullyConnected", "Pooling2d", "Quantize")

    def refusal(self, layer):
        return None if layer.type in self.types else "it is not implemented"

    def create_workload(self, subgraph):
        assert not any(self.refusal(layer) for layer in subgraph.layers if layer.inputs and layer.outputs)
        return Stepwise(subgraph, self.compute)

    def compute(self, layer, arrays):
        return layer.compute(arrays)


class DropsTheTail(Sound):
    """Leaves out the terms after the last whole vector of 8."""

    def compute(self, layer, arrays):
        if layer.type == "FullyConnected" and arrays[0].dtype == np.float32 and arrays[0].shape[-1] > 8:
            x = arrays[0].copy()
            x[..., x.shape[-1] // 8 * 8 :] = 0
            arrays = [x, *arrays[1:]]
        return layer.compute(arrays)


class RoundsTiesUp(Sound):
    def compute(self, layer, arrays):
        if layer.type == "Quantize" and arrays[0].dtype == np.float32:
            with np.errstate(all="ignore"):
                info = layer.outputs[0].info
                steps = arrays[0] / info.quantization.broadcast(arrays[0].ndim)[0]
                return [info.quantization.store(np.floor(steps.astype(np.float64) + 0.5), info.dtype)]
        return layer.compute(arrays)


class AveragesThePadding(Sound):
    def compute(self, layer, arrays):
        if layer.type == "Pooling2d":
            layer = dataclasses.replace(
                layer, operation=dataclasses.replace(layer.operation, count_padding=True)
            )
        return layer.compute(arrays)


class ClobbersAnInput(Sound):
    """Works in place on another layer's result, though a later layer may still need it."""

    def compute(self, layer, arrays):
        results = layer.compute(arrays)
        if layer.type == "Activation" and layer.inputs[0].producer.inputs and arrays[0].flags.writeable:
            arrays[0][...] = results[0]
        return results


class KeepsItsFirstShape(Sound):
    """Claims to serve all shapes, but makes its scratch memory only once."""

    symbolic_shapes = True

    def create_workload(self, subgraph):
        scratch = {}

        def compute(layer, arrays):
            (result,) = layer.compute(arrays)
            kept = scratch.setdefault(layer, np.empty_like(result))
            kept[...] = result
            return [kept]

        return Stepwise(subgraph, compute)


class GoesStale(Sound):
    """A workload of one layer repeats its second result for ever."""

    def create_workload(self, subgraph):
        history = []

        def compute(layer, arrays):
            history.append(layer.compute(arrays))
            return history[min(len(history), 2) - 1] if len(subgraph) == 3 else history[-1]

        return Stepwise(subgraph, compute)


class KeepsItsFirstWidth(Sound):
    """Claims to serve all shapes, but only the first axis may change."""

    symbolic_shapes = True

    def create_workload(self, subgraph):
        widths = {}

        def compute(layer, arrays):
            x, *others = arrays
            return layer.compute([x.reshape(x.shape[:1] + widths.setdefault(layer, x.shape[1:])), *others])

        return Stepwise(subgraph, compute)


class KeepsItsOperands(Sound):
    """Takes each operand after the first for a constant, though it may be an input or a state."""

    types = ("Addition", "RnnSequence")

    def create_workload(self, subgraph):
        kept = {}

        def compute(layer, arrays):
            return layer.compute([arrays[0], *kept.setdefault(layer, [x.copy() for x in arrays[1:]])])

        return Stepwise(subgraph, compute)


class PacksByName(Sound):
    """Shares weights between a model's workloads by the layer's name, which two branches may both have."""

    def acquire(self):
        self.packed = {}

    def compute(self, layer, arrays):
        if layer.type == "FullyConnected" and layer.inputs[1].value is not None:
            key = layer.name, layer.inputs[1].info
            arrays = [arrays[0], self.packed.setdefault(key, arrays[1]), *arrays[2:]]
        return layer.compute(arrays)


class RepeatsARecurrentLayer(Sound):
    types = (*Sound.types, "RnnSequence")

    def create_workload(self, subgraph):
        first = {}

        def compute(layer, arrays):
            results = layer.compute(arrays)
            return first.setdefault(layer, results) if layer.type == "RnnSequence" else results

        return Stepwise(subgraph, compute)
