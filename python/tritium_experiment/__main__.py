"""python -m tritium_experiment COMMAND < JOB, as tritium's stages call it."""

import json
import sys
from importlib import import_module

from tritium_experiment.link import RefusalError, say

COMMANDS = ("prepare", "preflight", "train", "merge", "evaluate")


def main() -> int:
    if len(sys.argv) != 2 or sys.argv[1] not in COMMANDS:
        print("only tritium starts this program; see `tritium experiment --help`", file=sys.stderr)
        return 2
    job = json.load(sys.stdin.buffer)
    try:
        import_module(f"tritium_experiment.{sys.argv[1]}").run(job)
    except RefusalError as refusal:
        say("refusal", message=str(refusal))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
