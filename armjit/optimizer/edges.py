"""Choose the memory of each tensor, and how it reaches each layer that reads it."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum

from armjit.backends.handles import LEGACY, Capability, MemorySource, TensorHandleFactory
from armjit.backends.registry import BackendSet
from armjit.errors import OptimizationError
from armjit.graph import Layer, Network, Tensor
from armjit.layers.boundary import MemCopy, MemImport, Sink, Source


class EdgeStrategy(Enum):
    Undefined = 0
    DirectCompatibility = 1
    ExportToTarget = 2
    CopyToTarget = 3


class Edges:
    """Bridges a graph's edges with MemCopy and MemImport layers, and remembers what it chose."""

    def __init__(self, backends: BackendSet, importing: bool, exporting: bool) -> None:
        self.factories: dict[Tensor, TensorHandleFactory] = {}
        self.bridges: dict[Layer, EdgeStrategy] = {}
        self._preferences, self._importing, self._exporting = backends.factories, importing, exporting

    def bridge(self, graph: Network, messages: list[str]) -> None:
        """Readers on one backend share a bridge. Constants need none: each subgraph has its own."""
        for tensor in [t for layer in graph.layers for t in layer.outputs if t.value is None]:
            source = self.factories[tensor] = self.factory_for(tensor)
            crossings: dict[tuple[EdgeStrategy, str | None], list[Layer]] = {}
            for reader in dict.fromkeys(tensor.consumers):
                strategy = self.strategy(tensor.producer, source, reader)
                if strategy is EdgeStrategy.Undefined:
                    problem = (
                        f"no edge strategy leads from the {tensor.producer} on {tensor.producer.backend} to "
                        f"the {reader} on {reader.backend}: the memory {source.id} can be neither copied "
                        "nor shared there; place both on one backend"
                    )
                    raise OptimizationError(problem, [*messages, f"ERROR: {problem}"])
                if strategy is not EdgeStrategy.DirectCompatibility:
                    crossings.setdefault((strategy, reader.backend), []).append(reader)
            for (strategy, _), readers in crossings.items():
                self._insert(graph, tensor, readers, strategy)

    def factory_for(self, tensor: Tensor) -> TensorHandleFactory:
        if isinstance(tensor.producer.operation, Source):
            return self._factory_for_input(tensor)
        layer, own = tensor.producer, self._preferences(tensor.producer.backend)
        if len(own) < 2:
            return own[0] if own else LEGACY
        mappable = [factory for factory in own if factory.maps]
        if not self._exporting:
            candidates = mappable
        elif any(isinstance(reader.operation, Sink) for reader in tensor.consumers) and all(
            source.producer.backend == layer.backend for source in layer.inputs
        ):
            candidates = [factory for factory in own if factory.exports]
        else:
            candidates = [f for f in own if Capability.FallbackImportDisabled not in f.capabilities(layer)]

        def copies(factory: TensorHandleFactory) -> int:
            return sum(
                any(other.id != factory.id and not factory.exports & other.imports for other in theirs)
                for theirs in (self._preferences(reader.backend) for reader in tensor.consumers)
            )

        return min(candidates or mappable or own, key=copies)

    def _factory_for_input(self, tensor: Tensor) -> TensorHandleFactory:
        """The readers' most common preference that can take the caller's array, uncopied if possible."""
        named = [factory for reader in tensor.consumers for factory in self._preferences(reader.backend)]
        importers = [f for f in named if self._importing and MemorySource.Malloc in f.imports]
        votes: Counter[str] = Counter()
        best: TensorHandleFactory = LEGACY
        for factory in importers or [factory for factory in named if factory.maps]:
            votes[factory.id] += 1
            if votes[factory.id] > votes[best.id]:
                best = factory
        return best

    def strategy(self, producer: Layer, source: TensorHandleFactory, reader: Layer) -> EdgeStrategy:
        preferences = self._preferences(reader.backend)
        if isinstance(reader.operation, Sink):
            reaches_caller = source.maps or MemorySource.Malloc in source.exports
            return EdgeStrategy.DirectCompatibility if reaches_caller else EdgeStrategy.Undefined
        if source is LEGACY or not preferences:
            if source is LEGACY and not preferences and producer.backend == reader.backend:
                return EdgeStrategy.DirectCompatibility
        elif any(factory.id == source.id for factory in preferences):
            return EdgeStrategy.DirectCompatibility
        elif self._importing and self._importers(producer, source, [reader]):
            return EdgeStrategy.ExportToTarget
        if source.maps and any(factory.maps for factory in preferences or [LEGACY]):
            return EdgeStrategy.CopyToTarget
        return EdgeStrategy.Undefined

    def _importers(
        self, producer: Layer, source: TensorHandleFactory, readers: Sequence[Layer]
    ) -> list[TensorHandleFactory]:
        if source.capabilities(producer):
            return []
        return [
            factory
            for factory in self._preferences(readers[0].backend)
            if source.exports & factory.imports and not any(map(factory.capabilities, readers))
        ]

    def _insert(self, graph: Network, tensor: Tensor, readers: list[Layer], strategy: EdgeStrategy) -> None:
        producer, first = tensor.producer, readers[0]
        shares = strategy is EdgeStrategy.ExportToTarget
        targets = self._importers(producer, self.factories[tensor], [first]) if shares else []
        targets += [factory for factory in self._preferences(first.backend) if factory.maps]
        name = (
            f"[ {producer.name} ({producer.outputs.index(tensor)}) -> "
            f"{first.name} ({first.inputs.index(tensor)}) ]"
        )
        bridge = graph.attach(MemImport() if shares else MemCopy(), [tensor], [tensor.info], name)
        bridge.backend = first.backend
        graph.replace(tensor, bridge.outputs[0], keep=set(tensor.consumers) - set(readers))
        self.bridges[bridge] = strategy
        self.factories[bridge.outputs[0]] = targets[0] if targets else LEGACY
