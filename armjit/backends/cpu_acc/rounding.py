"""Division that rounds up, for counting tiles, vectors and cache lines."""


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple
