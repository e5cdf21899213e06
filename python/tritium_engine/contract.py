"""Arguments and results are the JSON of engine.ts, under its camelCase keys."""

from collections.abc import Mapping
from typing import Any

from tritium_engine.failure import EngineError

Json = Mapping[str, Any]


def integer(value: object, name: str, least: int, most: int = 2**53) -> int:
    if isinstance(value, int) and least <= value <= most:
        return value
    raise EngineError("input", f"{name} is {value}; give a whole number from {least} to {most}")


def number(value: object, name: str, least: float, below: float = 3.4e38) -> float:
    if isinstance(value, int | float) and least <= value < below:
        return value
    raise EngineError("input", f"{name} is {value}; give a number of at least {least:g} and below {below:g}")


def choice(value: object, name: str, *choices: str) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise EngineError("input", f"{name} is {value}; give one of {', '.join(choices)}")
