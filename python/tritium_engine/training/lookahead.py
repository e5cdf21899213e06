from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def lookahead(items: Iterable[Item], depth: int) -> Iterator[Item]:
    """Yields each item once `depth` are buffered. If the source raises, buffered items are yielded first."""
    buffered: deque[Item] = deque()
    try:
        for item in items:
            buffered.append(item)
            if len(buffered) == depth:
                yield buffered.popleft()
    except Exception:
        yield from buffered
        raise
    yield from buffered
