"""The networks and samples that a caller gives, checked."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from armjit.errors import ArmjitError, DataTypeError, InvalidArgumentError
from armjit.graph import Network
from armjit.optimizer.optimize import checked_copy
from armjit.readers import read
from armjit.sources import ModelSource

Sample: TypeAlias = Mapping[str, Any]


def as_network(source: ModelSource | Network) -> Network:
    return checked_copy(source) if isinstance(source, Network) else read(source)


def checked_samples(samples: Iterable[Sample]) -> Iterator[tuple[int, Sample]]:
    """Each with its number. They are drawn one at a time, so a generator's need not all fit in memory."""
    if isinstance(samples, Mapping | str | bytes | np.ndarray) or not isinstance(samples, Iterable):
        raise DataTypeError(
            f"samples are a list of dicts, as in [{{'input name': array}}], not {type(samples).__name__}"
        )
    return _numbered(samples)


def _numbered(samples: Iterable[Sample]) -> Iterator[tuple[int, Sample]]:
    number = -1
    for number, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            raise DataTypeError(
                f"sample {number} is no dict like {{'input name': array}}, but {type(sample).__name__}"
            )
        for name, value in sample.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                raise InvalidArgumentError(f"sample {number} has NaN in {name!r}; leave that sample out")
        yield number, sample
    if number < 0:
        raise InvalidArgumentError(
            "there are no samples; give at least one, or a generator that is not used up"
        )


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Errors inside tell which sample has caused them."""
    try:
        yield
    except ArmjitError as error:
        error.args = (f"{culprit}: {error}",)
        raise
