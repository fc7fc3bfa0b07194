"""Backends and kinds of memory for tests. They compute by the layers' references."""

from collections import Counter
from contextlib import nullcontext

import numpy as np

import armjit
from armjit.backends import Backend, Capability, HostMemory, MemorySource, TensorHandleFactory
from armjit.backends.layered import LayerWorkload

NOTHING = MemorySource(0)


class Boxed:
    def __init__(self, array, owner):
        self.array, self.owner = array, owner


class BoxMemory(TensorHandleFactory):
    """Its handles are no arrays, and it refuses another factory's. It counts what it is asked to do."""

    def __init__(self, id, imports=NOTHING, exports=NOTHING, maps=True, capability=None, declines=False):
        self.id, self.imports, self.exports, self.maps = id, imports, exports, maps
        self.capability, self.declines, self.calls = capability or Capability(0), declines, Counter()

    def capabilities(self, layer):
        return self.capability

    def open(self, handle):
        assert handle.owner == self.id
        return handle.array

    def create(self, info):
        self.calls["create"] += 1
        return Boxed(np.ones(info.dims, info.dtype), self.id)

    def create_sub_tensor(self, parent, origin, shape):
        self.calls["sub_tensor"] += 1
        return Boxed(HostMemory("").create_sub_tensor(self.open(parent), origin, shape), self.id)

    def map(self, handle):
        assert self.maps
        self.calls["map"] += 1
        return nullcontext(self.open(handle))

    def export_memory(self, handle, source):
        assert source in self.exports
        return self.open(handle)

    def import_memory(self, memory, source, info):
        assert source in self.imports
        self.calls["import"] += 1
        return None if self.declines else Boxed(memory, self.id)


class Toy(Backend):
    """It takes the layer types in `accepts`, or what that function accepts, or everything."""

    def __init__(self, id, accepts=None, memories=None, **attributes):
        super().__init__()
        self.id, self.accepts = id, accepts
        self.memories = [HostMemory(f"{id}/Host")] if memories is None else memories
        self.subgraphs, self.seen, self.contexts = [], [], 0
        vars(self).update(attributes)

    def acquire(self):
        self.contexts += 1

    def release(self):
        self.contexts -= 1

    def handle_factories(self):
        return self.memories

    def refusal(self, layer):
        accepts = self.accepts
        takes = accepts is None or (accepts(layer) if callable(accepts) else layer.type in accepts)
        return None if takes else "not in its list"

    def create_workload(self, subgraph):
        subgraph.validate()
        self.subgraphs.append(subgraph)
        return LayerWorkload(subgraph, self.memories[0] if self.memories else HostMemory(""), self.execute)

    def execute(self, layer, inputs, outputs):
        inputs, outputs = ([self._array(handle) for handle in handles] for handles in (inputs, outputs))
        self.seen.append((layer, inputs, outputs))
        for output, result in zip(outputs, layer.compute(inputs), strict=True):
            output[...] = result

    def _array(self, handle):
        if not any(isinstance(memory, BoxMemory) for memory in self.memories):
            assert isinstance(handle, np.ndarray)
            return handle
        assert handle.owner in [memory.id for memory in self.memories]
        return handle.array


def chain(*methods, shape=(2, 3), data_type=np.float32):
    """x, a layer for each of the builder's methods, y."""
    network = armjit.Network()
    tensor = network.input("x", shape, data_type)
    for i, method in enumerate(methods):
        tensor = getattr(network, method)(tensor, name=f"{method}{i}")
    network.output(tensor, "y")
    return network


def sample(shape=(2, 3), seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def reference(network, *inputs):
    from armjit.graph.evaluate import evaluate

    results = evaluate(network, inputs)
    return results[0] if len(results) == 1 else results


def types_and_backends(optimized):
    return [(layer.type, layer.backend) for layer in optimized.layers]
