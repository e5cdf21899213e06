"""Sizes of launches. They depend on shapes alone, because they decide the order of sums."""


def padded(size: int) -> int:
    """Triton's blocks are powers of two."""
    return 1 << (size - 1).bit_length()


def blocks_in(size: int, block: int) -> int:
    return -(-size // block)


def warps_for(elements: int) -> int:
    """Eight elements a thread."""
    return min(16, max(1, padded(elements) // 256))
