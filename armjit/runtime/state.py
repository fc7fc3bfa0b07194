"""The variables of a stateful model."""

from collections.abc import Sequence

from armjit.runtime.plan import Run
from armjit.system.locks import ForkSafeLock
from armjit.tensors import Array


class State:
    """A plan takes the variables after the inputs, and gives their next values after the outputs."""

    def __init__(self, initial: dict[str, Array]) -> None:
        self._initial, self._lock = initial, ForkSafeLock()
        self.values = list(initial.values())

    def reset(self) -> None:
        with self._lock:
            self.values = list(self._initial.values())

    def advance(self, run: Run, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of one run. Runs take turns, and one that fails leaves the state as it was."""
        with self._lock.native:
            results = run([*inputs, *self.values])
            count = -len(self.values)
            self.values = results[count:]
        del results[count:]
        return results
