"""Prints, as JSON, how well a model predicts each next character of a text."""

import json
import math
import sys
from pathlib import Path

from model import ALPHABET, MAX_CONTEXT, Table, contexts_at, predict, read_text


def evaluate(weights: Table, text: str) -> dict[str, float]:
    positions = range(MAX_CONTEXT, len(text))
    bits, right = 0.0, 0
    for position in positions:
        chances = predict(weights, contexts_at(text, position))
        chance = chances[ALPHABET.index(text[position])]
        bits -= math.log2(chance)
        right += chance == max(chances)
    return {"bits": round(bits / len(positions), 4), "accuracy": round(right / len(positions), 4)}


if __name__ == "__main__":
    model, text = map(Path, sys.argv[1:])
    print(json.dumps(evaluate(json.loads(model.read_text()), read_text(text))))
