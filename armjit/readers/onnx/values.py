"""What a name in an ONNX graph stands for. A network has only tensors, so a sequence is made of those."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from armjit.graph import Tensor


@dataclass(frozen=True)
class Packed:
    """Any number of elements, in the two tensors that `armjit.layers.packed` describes."""

    values: Tensor
    shapes: Tensor
    rank: int | None = None
    """That of every element, if it is known."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.values, self.shapes


@dataclass(frozen=True)
class Pieces:
    """The slices of `whole` along `axis`. Each is cut when it is asked for."""

    whole: Tensor
    begins: Tensor
    ends: Tensor
    axis: int
    drops_axis: bool

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.whole, self.begins, self.ends

    @property
    def rank(self) -> int | None:
        return None if self.whole.shape is None else len(self.whole.shape) - self.drops_axis


Part: TypeAlias = Tensor | Packed | Pieces


@dataclass(frozen=True)
class TensorSequence:
    """The elements of all `parts`, in order. A nested graph captures their tensors only if it reads them."""

    dtype: np.dtype[Any]
    parts: tuple[Part, ...] = ()

    @property
    def elements(self) -> list[Tensor] | None:
        """The elements, if each is a tensor of its own."""
        tensors = [part for part in self.parts if isinstance(part, Tensor)]
        return tensors if len(tensors) == len(self.parts) else None

    @property
    def rank(self) -> int | None:
        ranks = {part.info.rank if isinstance(part, Tensor) else part.rank for part in self.parts}
        return ranks.pop() if len(ranks) == 1 else None


Value: TypeAlias = Tensor | TensorSequence
