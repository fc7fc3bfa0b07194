"""The variables of a stateful model."""

from collections.abc import Sequence

from armjit.runtime.plan import Run, RunInto
from armjit.system.locks import ForkSafeLock
from armjit.tensors import Array


class State:
    """A plan takes the variables after the inputs, and gives their next values after the outputs."""

    def __init__(self, initial: dict[str, Array]) -> None:
        self._initial, self._lock = initial, ForkSafeLock()
        self.values = list(initial.values())
        self._recycled: list[Array] | None = None
        """The values, if `advance_into` has made them. The initial ones must stay as they are."""
        self._spare: Sequence[Array | None] = [None] * len(initial)

    def reset(self) -> None:
        with self._lock:
            self.values = list(self._initial.values())

    def snapshot(self) -> list[Array]:
        """Copies of the values, since another thread's runs may recycle their arrays."""
        with self._lock:
            return [value.copy() for value in self.values]

    def advance(self, run: Run, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of one run. Runs take turns, and one that fails leaves the state as it was."""
        with self._lock.native:
            results = run([*inputs, *self.values])
            count = -len(self.values)
            self.values = results[count:]
        del results[count:]
        return results

    def advance_into(self, run: RunInto, no_offers: list[None], inputs: Sequence[Array]) -> list[Array]:
        """`advance`, with two sets of arrays that take turns: new ones can cost more than a small run.

        `no_offers` has a None for each output.
        """
        with self._lock.native:
            values, count = self.values, len(no_offers)
            results = run([*inputs, *values], [*no_offers, *self._spare])
            self._spare = values if values is self._recycled else [None] * len(values)
            self.values = self._recycled = results[count:]
        del results[count:]
        return results
