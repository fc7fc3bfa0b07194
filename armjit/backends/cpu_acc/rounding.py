"""Integer arithmetic for counting tiles, vectors, cache lines and cycles. It takes symbolic extents too."""


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def scaled(n: int, factor: float) -> int:
    """About `n * factor`, for estimates. An extent that met a float would be fixed at this call's value."""
    return n * round(factor * 64) // 64
