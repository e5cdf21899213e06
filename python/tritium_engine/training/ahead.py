from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterable[Item], depth: int) -> Iterator[Item]:
    """Yields each item once `depth` have been drawn. An error in drawing waits for the items before it."""
    drawn: deque[Item] = deque()
    try:
        for item in items:
            drawn.append(item)
            if len(drawn) == depth:
                yield drawn.popleft()
    except Exception:
        yield from drawn
        raise
    yield from drawn
