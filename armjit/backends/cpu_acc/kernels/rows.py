"""The addresses of a matrix's rows, where those lie along several axes, as the pixels of images do.

A kernel walks through the rows in their order and carries from axis to axis like an odometer. So it needs
neither a division for each row nor a table for each shape.
"""

from armjit.backends.cpu_acc.kernels.arguments import Arguments, Integers
from armjit.backends.cpu_acc.kernels.kernel import unravel
from armjit.backends.cpu_acc.staging import POINTER, Value, Variable


class RowAxes(Arguments):
    extents: Integers
    """Of all axes but the outermost."""
    strides: Integers


class RowWalker:
    def __init__(self, axes: RowAxes, start: Value, first_row: Value) -> None:
        self._axes, indices = axes, unravel(first_row, axes.extents)
        for index, stride in zip(indices, axes.strides, strict=True):
            start += index * stride
        self._address, self._indices = Variable(start), [Variable(index) for index in indices[1:]]

    def table(self, count: int, left: Value) -> Value:
        """The next `count` addresses, on the stack. Beyond `left` rows, they are any valid ones."""
        code, column, address = left.code, self._indices[-1], self._address
        table = code.stack(8 * count)

        def along_one_axis() -> None:
            for i in range(count):
                (table + 8 * i).store(address.value)
                address.value += self._axes.strides[-1]
            column.value += count

        def one_by_one() -> None:
            with code.loop(0, count) as i:
                (table + i * 8).store(address.value)
                with code.when(i + 1 < left):
                    self._advance(len(self._indices))

        code.either(column.value + count < self._axes.extents[-1], along_one_axis, one_by_one)
        return table

    def addresses(self, count: int, left: Value) -> list[Value]:
        table = self.table(count, left)
        return [(table + 8 * i).load(POINTER) for i in range(count)]

    def _advance(self, axis: int) -> None:
        stride = self._axes.strides[axis]
        self._address.value += stride
        if axis:
            index, extent = self._indices[axis - 1], self._axes.extents[axis - 1]
            index.value += 1
            with stride.code.when(index.value.equals(extent)):
                index.value = stride.code.constant(0)
                self._address.value += 0 - extent * stride
                self._advance(axis - 1)
