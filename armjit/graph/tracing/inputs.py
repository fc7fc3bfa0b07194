"""Where tracing starts: a symbol for each extent that the inputs leave open."""

from collections.abc import Mapping

from armjit.extents import equal
from armjit.extents.scope import Origin, Scope
from armjit.graph.network import Network
from armjit.graph.tracing.tracer import TYPICAL_BATCH, TYPICAL_EXTENT, Tracer
from armjit.tensors import Array, Dims


def trace_network(
    network: Network, scope: Scope, shapes: Mapping[str, Dims], values: Mapping[str, Array], optimistic: bool
) -> Network:
    """A copy whose shapes are expressions. The call's `shapes` and `values` decide what has to be decided."""
    symbols = _input_symbols(network, scope, shapes)
    while True:
        scope.settled = len(scope.replacements)
        resolved = {name: scope.resolved(dims) for name, dims in symbols.items()}
        traced = Tracer(network.blank(), scope, optimistic).copy(network, resolved, values)
        if scope.is_settled:  # otherwise earlier layers have extents that are no longer used
            return traced


def _input_symbols(network: Network, scope: Scope, shapes: Mapping[str, Dims]) -> dict[str, Dims]:
    symbols: dict[str, Dims] = {}
    named: dict[str, int] = {}
    for number, layer in enumerate(network.input_layers):
        info, given = layer.outputs[0].info, shapes[layer.name]
        declared = info.shape if info.shape is not None and info.admits(given) else (None,) * len(given)
        names = network.declared_shapes.get(layer.name, ())
        dims = list(given)
        for axis in (axis for axis, extent in enumerate(declared) if extent is None):
            name, place = names[axis] if len(names) == len(given) else None, f"{layer.name}.shape[{axis}]"
            name = name if isinstance(name, str) and name.strip("?") else place
            guess, origin = TYPICAL_EXTENT if axis else TYPICAL_BATCH, Origin(number, axis)
            dims[axis] = scope.symbol(origin, place if name in named else name, guess, given[axis], origin)
            # Files do not always keep to their names, so this is a decision like any other.
            equal(named.setdefault(name, dims[axis]), dims[axis])
        symbols[layer.name] = tuple(dims)
    # A network that only leaves its batch open mostly gets one item, and a static plan is a little quicker.
    open_extents = [symbol for symbol, origin in scope.origins.items() if not origin.dtype]
    if not any(scope.origins[symbol].position for symbol in open_extents):
        all(equal(symbol, 1) for symbol in open_extents)
    return symbols
