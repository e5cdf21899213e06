"""Seeded tool-use tasks: questions about stock that only a tool can look up."""

import hashlib
import random
from typing import Literal, TypedDict

Split = Literal["train", "dev", "test"]

LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"
# The depot of the worked example in every prompt, which no task may ask about.
EXAMPLE_DEPOT = "B204"
SPLIT_OF_BUCKET: tuple[Split, ...] = ("train", "train", "train", "dev", "test")
QUESTIONS = {
    "single": "How many crates are in depot {0}?",
    "sum": "How many crates are in depots {0} and {1} together?",
    "difference": "How many more crates are in depot {0} than in depot {1}?",
}
KIND_CYCLE = ("single", "sum", "single", "difference")


class Task(TypedDict):
    id: str
    kind: str
    question: str
    stock: dict[str, int]
    answer: int


def depots_in(split: Split) -> list[str]:
    """Lists a split's depots. The name alone decides the split, so splits are disjoint under any seeds."""
    names = (f"{letter}{number}" for letter in LETTERS for number in range(100, 1000))
    return [
        name
        for name in names
        if name != EXAMPLE_DEPOT
        and SPLIT_OF_BUCKET[hashlib.sha256(name.encode()).digest()[0] % len(SPLIT_OF_BUCKET)] == split
    ]


def generate_tasks(split: Split, count: int, seed: int) -> list[Task]:
    # Of a generator's methods, only random() is promised to repeat across versions of Python.
    draw = random.Random(f"{split}:{seed}").random
    depots = sorted(depots_in(split), key=lambda _: draw())
    if count > len(depots) // 2:
        raise ValueError(f"there are at most {len(depots) // 2} {split} tasks; ask for fewer than {count}")
    tasks: list[Task] = []
    for index in range(count):
        kind = KIND_CYCLE[index % len(KIND_CYCLE)]
        names = [depots.pop() for _ in range(1 if kind == "single" else 2)]
        crates = sorted((10 + int(draw() * 90) for _ in names), reverse=True)
        tasks.append(
            {
                "id": f"{split}-{index}",
                "kind": kind,
                "question": QUESTIONS[kind].format(*names),
                "stock": dict(zip(names, crates, strict=True)),
                "answer": crates[0] - crates[1] if kind == "difference" else sum(crates),
            }
        )
    return tasks
