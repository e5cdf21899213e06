"""A log-linear language model: each of the last few characters' contexts votes on the next character."""

import math
import re
from pathlib import Path

ALPHABET = " abcdefghijklmnopqrstuvwxyz.,"
MAX_CONTEXT = 3

Table = dict[str, list[float]]


def read_text(path: Path) -> str:
    return re.sub(r"[^a-z.,]+", " ", path.read_text(encoding="utf-8").lower())


def contexts_at(text: str, position: int) -> list[str]:
    return [text[position - length : position] for length in range(MAX_CONTEXT + 1)]


def predict(weights: Table, contexts: list[str]) -> list[float]:
    rows = [weights[context] for context in contexts if context in weights] or [[0.0] * len(ALPHABET)]
    odds = [math.exp(sum(votes)) for votes in zip(*rows, strict=True)]
    total = sum(odds)
    return [each / total for each in odds]
