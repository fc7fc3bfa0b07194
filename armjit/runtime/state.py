"""The variables of a stateful model."""

from collections.abc import Callable, Sequence

from armjit._locks import ForkSafeLock
from armjit.errors import InvalidArgumentError
from armjit.tensors import Array


class State:
    """A plan takes the variables after the inputs, and gives their next values after the outputs."""

    def __init__(self, initial: dict[str, Array]) -> None:
        self._initial, self._lock = initial, ForkSafeLock()
        self.values = list(initial.values())
        self._shapes = [array.shape for array in self.values]

    def reset(self) -> None:
        with self._lock:
            self.values = list(self._initial.values())

    def advance(self, run: Callable[[Sequence[Array]], list[Array]], inputs: Sequence[Array]) -> list[Array]:
        """The outputs of one run. Runs take turns, and one that fails leaves the state as it was."""
        with self._lock:
            results = run([*inputs, *self.values])
            count = len(results) - len(self.values)
            values = results[count:]
            if (shapes := [array.shape for array in values]) != self._shapes:
                raise InvalidArgumentError(
                    f"the variables {list(self._initial)} have shapes {self._shapes}, not {shapes}"
                )
            self.values = values
        return results[:count]
