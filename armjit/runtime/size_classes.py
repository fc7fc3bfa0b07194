"""Makes, ahead of time, the plans that a model's calls are likely to need.

Plans differ by their guards, and guards mostly ask whether an extent is 1, or which branch an input's value
picks. So it tries such variations of one call that the model takes. Nothing is run.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np

from armjit.errors import ArmjitError
from armjit.runtime.conditions import Request
from armjit.runtime.plan import Plan
from armjit.runtime.selection import PlanSelector
from armjit.runtime.signature import Port
from armjit.tensors import Array

_USUAL_EXTENT = 224
"""It divides into the patches and strides of most image models."""
_MOST_VARIATIONS = 12
_LARGEST_CHOICE = 1 << 20


def plan_ahead(selector: PlanSelector, ports: Sequence[Port], example: Sequence[Array] | None) -> list[Plan]:
    """Without an `example` of the inputs, it guesses their extents."""
    if example is None and any(port.info.shape is None for port in ports):
        return []
    names = [
        _names(port, len(example[i].shape if example else port.info.shape or ()))
        for i, port in enumerate(ports)
    ]
    plans: dict[Plan, None] = {}
    for shapes in islice(_shapes(names, example), _MOST_VARIATIONS):
        # Zeros of any shape take no memory in this form.
        inputs = [
            np.broadcast_to(np.zeros((), port.dtype), shape)
            for port, shape in zip(ports, shapes, strict=True)
        ]
        inputs = [x if x.shape == y.shape else y for x, y in zip(example or inputs, inputs, strict=True)]
        with contextlib.suppress(ArmjitError):
            request = selector.request(inputs)
            plans[plan := selector.select(request)] = None
            for other in islice(_other_values(request, plan, ports), _MOST_VARIATIONS):
                with contextlib.suppress(ArmjitError):
                    plans[selector.select(other)] = None
    return list(plans)


def _names(port: Port, rank: int) -> list[int | str]:
    """Each extent's number or name. The first axes that have neither share one, as a batch."""
    shape, names = port.info.shape or (None,) * rank, port.extent_names or (None,) * rank
    unnamed = ["batch", *[f"{port.name}[{axis}]" for axis in range(1, rank)]]
    return [
        n if n is not None else name or other for n, name, other in zip(shape, names, unnamed, strict=False)
    ]


def _shapes(
    names: Sequence[Sequence[int | str]], example: Sequence[Array] | None
) -> Iterator[list[tuple[int, ...]]]:
    """With a batch of 1 and of 2: the usual extents, and then each of the others as 1."""
    usual = {name: _USUAL_EXTENT for shape in names for name in shape if isinstance(name, str)}
    for shape, array in zip(names, example or (), strict=False):
        usual |= {name: n for name, n in zip(shape, array.shape, strict=True) if isinstance(name, str)}
    batches = {shape[0] for shape in names if shape and isinstance(shape[0], str)}
    others = [name for name in usual if name not in batches and "+" not in name]
    for single, batch in product([None, *others], (1, 2) if batches else (1,)):
        extents = usual | dict.fromkeys(batches, batch) | ({single: 1} if single else {})
        yield [tuple(_extent(name, extents) for name in shape) for shape in names]


def _extent(name: int | str, extents: Mapping[str, int]) -> int:
    """Exporters name a decoder's mask as a sum, such as "past_sequence_length + 1"."""
    if isinstance(name, int):
        return name
    terms = re.split(r"\s*\+\s*", name)
    if all(term in extents or term.isdecimal() for term in terms):
        return sum(extents[term] if term in extents else int(term) for term in terms)
    return extents[name]


def _other_values(request: Request, plan: Plan, ports: Sequence[Port]) -> Iterator[Request]:
    """Each input of one element that the plan's guards read, with numbers that they may compare it to."""
    read = {number for _, number, _, dtype in plan.conditions.symbols if dtype}
    for number, data in request.values:
        dtype = ports[number].dtype
        if number in read and len(data) == dtype.itemsize and dtype.kind in "biu":
            choices = sorted(
                {0, 1, *(abs(word) for word in plan.conditions.words if abs(word) < _LARGEST_CHOICE)}
            )
            for choice in choices[:2] if dtype.kind == "b" else choices[::-1]:
                values = dict(request.values) | {number: np.array(choice).astype(dtype).tobytes()}
                yield request._replace(values=tuple(values.items()))
