"""Draws tqdm bars in the ways that scripts do, and prints each drawing as JSON. The loss is 1000 - step."""

import io
import json
from collections.abc import Callable
from functools import partial

from tqdm import tqdm

log = io.StringIO()
bar = partial(tqdm, file=log, mininterval=0)


def steps(first: int = 0, last: int = 6) -> None:
    for step in (shown := bar(range(first, 6))):
        shown.set_postfix(loss=999 - step, note="text")
        if step + 1 == last < 6:
            shown.disable = True
            return


def updated() -> None:
    with bar(total=6, unit="batch") as shown:
        for step in range(1, 7):
            shown.update()
            shown.set_postfix_str(f"Loss: {1000 - step}")


def epochs(first: int = 0) -> None:
    for _ in bar(range(2), desc="Loading checkpoint shards"):
        pass
    for epoch in range(first, 2):
        for step in (shown := bar(range(3), desc=f"Epoch {epoch + 1}/2", leave=False)):
            shown.set_postfix(loss=999 - 3 * epoch - step)
        for step in (shown := bar(range(2), desc="Validation")):
            shown.set_postfix(loss=50 - 2 * epoch - step)


def described() -> None:
    for epoch in range(2):
        for step in (shown := bar(range(3))):
            shown.set_description(f"Epoch [{epoch + 1}/2] loss: {999 - 3 * epoch - step}")


def nested() -> None:
    for epoch in bar(range(2), desc="Epochs"):
        for step in (shown := bar(range(3), leave=False)):
            shown.set_postfix(loss=999 - 3 * epoch - step)


def skipping() -> None:
    for step in (shown := bar(range(6), miniters=2)):
        shown.set_postfix(loss=999 - step)


def endless() -> None:
    for step in (shown := bar(step for step in range(6))):
        shown.set_postfix(loss=999 - step)


ways: dict[str, Callable[[], None]] = {
    **{way.__name__: way for way in (steps, updated, epochs, described, nested, skipping, endless)},
    "second_epoch": partial(epochs, 1),
    "cut_off": partial(steps, 0, 4),
    "resumed": partial(steps, 3),
}
drawn = {}
for name, way in ways.items():
    start = log.tell()
    way()
    drawn[name] = log.getvalue()[start:]
print(json.dumps(drawn))
