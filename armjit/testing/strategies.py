"""Hypothesis strategies for tensor infos, arrays, single layers and whole graphs.

`layer_types` and `data_types` each take a name or several. With a `backend`, only what it claims to
support is drawn.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from armjit.errors import MissingDependencyError
from armjit.tensors import Array, TensorInfo
from armjit.testing.case import Case
from armjit.testing.generation import DataTypes, Menu, Names
from armjit.testing.sketch import Chooser, Sketch

try:
    from hypothesis import reject
    from hypothesis import strategies as st
except ImportError as error:
    raise MissingDependencyError.for_extra("property tests need Hypothesis", "testing") from error

if TYPE_CHECKING:
    from armjit.backends.interface import Backend

__all__ = ["arrays", "graph_cases", "layer_cases", "tensor_infos"]

T = TypeVar("T")


def tensor_infos(data_types: DataTypes = None, most_axes: int = 5) -> st.SearchStrategy[TensorInfo]:
    """Static infos, with rank 0, empty extents, and scales and zero points for each index of an axis."""
    menu = Menu(None, data_types, None)

    def make(choose: Chooser) -> TensorInfo:
        sketch = Sketch(choose)
        rank = sketch.between(0, most_axes)
        info = sketch.info(sketch.shape(rank), sketch.pick(*menu.data_types))
        return (
            sketch.per_axis(info, sketch.axis(rank))
            if rank and info.quantization and sketch.one_in(2)
            else info
        )

    return _from_choices(make)


def arrays(info: TensorInfo) -> st.SearchStrategy[Array]:
    """Stored values for `info`. Floats are finite."""
    return _from_choices(lambda choose: Sketch(choose).array(info))


def layer_cases(
    layer_types: Names = None, data_types: DataTypes = None, backend: "Backend | None" = None
) -> st.SearchStrategy[Case]:
    """Networks of one layer, with their inputs."""
    return _from_choices(Menu(layer_types, data_types, backend).layer_case)


def graph_cases(
    layer_types: Names = None,
    data_types: DataTypes = None,
    backend: "Backend | None" = None,
    most_layers: int = 8,
) -> st.SearchStrategy[Case]:
    """Networks with branches, residuals and several outputs, with their inputs."""
    return _from_choices(partial(Menu(layer_types, data_types, backend).graph_case, most_layers=most_layers))


def _from_choices(make: Callable[[Chooser], T | None]) -> st.SearchStrategy[T]:
    @st.composite
    def made(draw: st.DrawFn) -> T:
        result = make(lambda count: draw(st.integers(0, count - 1)))
        if result is None:
            reject()
        return result

    return made()
