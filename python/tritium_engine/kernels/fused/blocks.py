"""Launch sizes. They depend only on shapes, because they determine the order of sums."""


def next_power_of_2(size: int) -> int:
    """Triton's blocks are powers of two."""
    return 1 << (size - 1).bit_length()


def ceil_div(size: int, block: int) -> int:
    return -(-size // block)


def warp_count(elements: int) -> int:
    """Aims at eight elements per thread."""
    return min(16, max(1, next_power_of_2(elements) // 256))
