"""Validates arguments, which are the JSON types of engine.ts with their camelCase keys."""

from collections.abc import Mapping
from typing import Any

from tritium_engine.failure import EngineError

Json = Mapping[str, Any]


def integer(value: object, name: str, minimum: int, maximum: int = 2**53) -> int:
    if isinstance(value, int) and minimum <= value <= maximum:
        return value
    raise EngineError("input", f"{name} is {value}; give a whole number from {minimum} to {maximum}")


def number(value: object, name: str, minimum: float, below: float = 3.4e38) -> float:
    if isinstance(value, int | float) and minimum <= value < below:
        return value
    raise EngineError(
        "input", f"{name} is {value}; give a number of at least {minimum:g} and below {below:g}"
    )


def choice(value: object, name: str, *choices: str) -> str:
    if isinstance(value, str) and value in choices:
        return value
    raise EngineError("input", f"{name} is {value}; give one of {', '.join(choices)}")
