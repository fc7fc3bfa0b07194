"""Layer types that CpuAcc has no kernel for, rebuilt from those that it has kernels for."""

from collections.abc import Callable

from armjit.backends.cpu_acc.expansions import movement, recurrent, sampling, statistics, windows
from armjit.backends.cpu_acc.expansions.steps import Rule, Steps
from armjit.graph import Layer, Network, Tensor

__all__ = ["expansion"]

_RULES: dict[str, Rule] = movement.RULES | recurrent.RULES | sampling.RULES | statistics.RULES | windows.RULES


def expansion(layer: Layer) -> Callable[[Network, list[Tensor]], list[Tensor]] | None:
    """A function that rebuilds `layer` in a network, from static inputs there, or None.

    The answer may change once shapes are known. The function's results have the infos of the layer's
    outputs and, unless they are floats, the same bits. They need no further expansion.
    """
    rule = _RULES.get(layer.operation.type)
    if rule is None or not rule.applies(layer):
        return None

    def expand(network: Network, inputs: list[Tensor]) -> list[Tensor]:
        steps = Steps(network, layer)
        built = rule.build(steps, layer.operation, *inputs)
        parts = [built] if isinstance(built, Tensor) else built
        results = [steps.convert(y, old.info) for y, old in zip(parts, layer.outputs, strict=True)]
        return [steps.add(layer.activation, y) for y in results] if layer.activation else results

    return expand
