"""The best of many: TopK, and the binary heaps that suppression uses too.

A heap holds indices into `keys`. Of equal keys the first is the better, and NaN is worse than any number.
"""

from armjit.tensors import Array


def is_better(keys: Array, i: int, j: int, largest: int) -> bool:
    a, b = keys[i], keys[j]
    if a > b:
        return largest != 0
    if a < b:
        return largest == 0
    return bool(i < j if (a != a) == (b != b) else b != b)


def _sift_down(heap: Array, size: int, at: int, keys: Array, largest: int, best_on_top: int) -> None:
    index, wanted = heap[at], best_on_top != 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and is_better(keys, heap[child + 1], heap[child], largest) == wanted:
            child += 1
        if is_better(keys, heap[child], index, largest) != wanted:
            break
        heap[at], at = heap[child], child
    heap[at] = index


def heapify(heap: Array, size: int, keys: Array, largest: int, best_on_top: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        _sift_down(heap, size, at, keys, largest, best_on_top)


def pop(heap: Array, size: int, keys: Array, largest: int, best_on_top: int) -> None:
    """Moves the top to the end, which leaves a heap of one less."""
    heap[0], heap[size - 1] = heap[size - 1], heap[0]
    _sift_down(heap, size - 1, 0, keys, largest, best_on_top)


def top_k(values: Array, indices: Array, x: Array, largest: int) -> None:
    """Of each row. The k best so far are a heap with the worst on top, which most elements lose to."""
    k = indices.shape[1]
    for row in range(x.shape[0] if k else 0):
        keys, heap = x[row], indices[row]
        for i in range(k):
            heap[i] = i
        heapify(heap, k, keys, largest, 0)
        for i in range(k, len(keys)):
            if is_better(keys, i, heap[0], largest):
                heap[0] = i
                _sift_down(heap, k, 0, keys, largest, 0)
        for size in range(k, 0, -1):
            pop(heap, size, keys, largest, 0)
            values[row, size - 1] = keys[heap[size - 1]]
