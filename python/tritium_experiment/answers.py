"""The number that a reply gives as its answer."""

import re
from decimal import Decimal

# Digits that are part of a name, such as K417, are no number. Nor is the dash in 5-3 a sign.
NUMBER = re.compile(r"(?<![A-Za-z0-9])-?[0-9]+(?:[.,][0-9]+|[ \u00a0\u202f][0-9]{3}(?![0-9]))*")
# A unit may follow, but "#### 2. Add them" is a Markdown heading.
HASHED = rf"####[\s*]*\$?(?P<hashed>(?>{NUMBER.pattern}))(?![.):][ *]+\w)"
BOXED = r"\\boxed\{(?P<boxed>(?:[^{}]|\{[^{}]*\})*)\}"
MARKED = re.compile(f"{HASHED}|{BOXED}")


def readings(written: str) -> set[Decimal]:
    """What it means in English and in continental notation. Only the likes of 1.234 mean two things."""
    values = set()
    for group, point in (",.", ".,"):
        grouped = rf"[1-9][0-9]{{0,2}}(?:[{group} \u00a0\u202f][0-9]{{3}})+"
        if re.fullmatch(rf"-?(?:{grouped}|[0-9]+)(?:[{point}][0-9]+)?", written):
            values.add(Decimal(re.sub(rf"[{group} \u00a0\u202f]", "", written).replace(point, ".")))
    return values


def final_number(reply: str) -> str | None:
    """The last number that is marked with `####` or `\\boxed{`, or else the last number."""
    text = reply.replace("\u2212", "-").replace("{,}", ",")
    marks = list(MARKED.finditer(text))
    numbers: list[str] = NUMBER.findall(text)
    if not marks:
        return numbers[-1] if numbers else None
    numbers = NUMBER.findall(marks[-1]["hashed"] or marks[-1]["boxed"].rpartition("=")[2])
    # A fraction or a sum in the box is not the number that it begins with.
    return numbers[0] if len(numbers) == 1 else None


def is_right(reply: str, expected: str | int) -> bool:
    written = final_number(reply)
    return written is not None and Decimal(expected) in readings(written)
