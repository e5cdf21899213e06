"""Extracts the number that a reply gives as its answer."""

import re
from decimal import Decimal

# Digits that are part of a name, such as K417, are not a number, and the dash in 5-3 is not a sign.
NUMBER = re.compile(r"(?<![A-Za-z0-9])-?[0-9]+(?:[.,][0-9]+|[ \u00a0\u202f][0-9]{3}(?![0-9]))*")
# A unit may follow, but "#### 2. Add them" is a Markdown heading.
HASHED = rf"####[\s*]*\$?(?P<hashed>(?>{NUMBER.pattern}))(?![.):][ *]+\w)"
BOXED = r"\\boxed\{(?P<boxed>(?:[^{}]|\{[^{}]*\})*)\}"
MARKED = re.compile(f"{HASHED}|{BOXED}")


def possible_values(written: str) -> set[Decimal]:
    """Returns the number's values in English and continental notation. Only forms like 1.234 have two."""
    values = set()
    for group, point in (",.", ".,"):
        grouped = rf"[1-9][0-9]{{0,2}}(?:[{group} \u00a0\u202f][0-9]{{3}})+"
        if re.fullmatch(rf"-?(?:{grouped}|[0-9]+)(?:[{point}][0-9]+)?", written):
            values.add(Decimal(re.sub(rf"[{group} \u00a0\u202f]", "", written).replace(point, ".")))
    return values


def final_number(reply: str) -> str | None:
    """Returns the last number that is marked with `####` or `\\boxed{`, or else the last number."""
    text = reply.replace("\u2212", "-").replace("{,}", ",")
    marks = list(MARKED.finditer(text))
    numbers: list[str] = NUMBER.findall(text)
    if not marks:
        return numbers[-1] if numbers else None
    numbers = NUMBER.findall(marks[-1]["hashed"] or marks[-1]["boxed"].rpartition("=")[2])
    # A boxed fraction or sum must not be read as its first number.
    return numbers[0] if len(numbers) == 1 else None


def is_right(reply: str, expected: str | int) -> bool:
    written = final_number(reply)
    return written is not None and Decimal(expected) in possible_values(written)
