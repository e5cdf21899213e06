"""The number that a reply gives as its answer."""

import re
from decimal import Decimal

# Digits that are part of a name, such as K417, are no number. Nor is the dash in 5-3 a sign.
NUMBER = re.compile(r"(?<![A-Za-z0-9])-?[0-9]+(?:[.,][0-9]+|[\u00a0\u202f][0-9]{3}(?![0-9]))*")
# With more on its line, #### begins a Markdown heading, such as "#### 2. Add them".
MARKED = re.compile(
    rf"####\s*\$?({NUMBER.pattern})\.?[ \t]*$|\\boxed\{{[^}}0-9]*?({NUMBER.pattern})", re.MULTILINE
)


def readings(written: str) -> set[Decimal]:
    """What it means in English and in continental notation. Only the likes of 1.234 mean two things."""
    values = set()
    for group, point in (",.", ".,"):
        grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}\u00a0\u202f][0-9]{{3}})+"
        if re.fullmatch(rf"-?(?:{grouped}|[0-9]+)(?:[{point}][0-9]+)?", written):
            values.add(Decimal(re.sub(rf"[{group}\u00a0\u202f]", "", written).replace(point, ".")))
    return values


def final_number(reply: str) -> str | None:
    """The last number that is marked with `####` or `\\boxed{`, or else the last number."""
    text = reply.replace("\u2212", "-").replace("{,}", ",")
    numbers: list[str] = [hashed or boxed for hashed, boxed in MARKED.findall(text)] or NUMBER.findall(text)
    return numbers[-1] if numbers else None


def is_right(reply: str, expected: str | int) -> bool:
    written = final_number(reply)
    return written is not None and Decimal(expected) in readings(written)
