"""Trains with Adagrad on random positions of a text, and goes on from its newest checkpoint."""

import argparse
import hashlib
import json
import math
import os
import random
from pathlib import Path

from model import ALPHABET, MAX_CONTEXT, Table, contexts_at, predict, read_text

CHARACTERS_PER_STEP = 500
LEARNING_RATE = 0.25


def report(**line: object) -> None:
    """Optional: tells tritium about progress, metrics and checkpoints."""
    if spool := os.environ.get("TRITIUM_EVENTS"):
        with Path(spool).open("a") as events:
            print(json.dumps(line), file=events)


class Trainer:
    def __init__(self) -> None:
        self.step = 0
        self.weights: Table = {}
        self.squares: Table = {}
        self.random = random.Random(0)

    def learn(self, text: str, position: int) -> float:
        contexts, target = contexts_at(text, position), ALPHABET.index(text[position])
        gradient = predict(self.weights, contexts)
        bits = -math.log2(gradient[target])
        gradient[target] -= 1
        for context in contexts:
            weights = self.weights.setdefault(context, [0.0] * len(ALPHABET))
            squares = self.squares.setdefault(context, [0.1] * len(ALPHABET))
            for index, slope in enumerate(gradient):
                squares[index] += slope * slope
                weights[index] -= LEARNING_RATE * slope / math.sqrt(squares[index])
        return bits

    def take_step(self, text: str) -> float:
        self.step += 1
        positions = [self.random.randrange(MAX_CONTEXT, len(text)) for _ in range(CHARACTERS_PER_STEP)]
        return sum(self.learn(text, position) for position in positions) / len(positions)

    def save(self, folder: Path) -> None:
        saved = json.dumps([self.step, self.weights, self.squares, self.random.getstate()]).encode()
        path, unfinished = folder / f"step-{self.step:04}.json", folder / "unfinished"
        with unfinished.open("wb") as file:
            file.write(saved)
            file.flush()
            os.fsync(file.fileno())
        unfinished.rename(path)
        digest = f"sha256:{hashlib.sha256(saved).hexdigest()}"
        report(type="checkpoint", step=self.step, files=[{"path": str(path), "digest": digest}])

    def load(self, path: Path) -> None:
        self.step, self.weights, self.squares, (version, state, gauss) = json.loads(path.read_text())
        self.random.setstate((version, tuple(state), gauss))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--until", type=int, required=True, help="the step at which to stop")
    parser.add_argument("--checkpoints", type=Path, required=True)
    parser.add_argument("--every", type=int, default=20, help="steps between checkpoints")
    parser.add_argument("--output", type=Path, help="where the weights go")
    options = parser.parse_args()

    text, trainer = read_text(options.text), Trainer()
    options.checkpoints.mkdir(parents=True, exist_ok=True)
    if saved := sorted(options.checkpoints.glob("step-*.json")):
        trainer.load(saved[-1])
    print(f"starting from step {trainer.step}", flush=True)
    while trainer.step < options.until:
        loss = trainer.take_step(text)
        report(type="metric", step=trainer.step, loss=loss)
        report(type="progress", done=trainer.step, total=options.until)
        if trainer.step % options.every == 0 or trainer.step == options.until:
            trainer.save(options.checkpoints)
    if options.output:
        options.output.write_text(json.dumps(trainer.weights))


if __name__ == "__main__":
    main()
