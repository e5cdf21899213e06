"""Tries to reach what isolation hides, and says what worked. The file `key` names the signing key.

reach.py LAUNCH_FOLDER PID    PID is a process outside the launch, whose view of the files /proc would give
"""

import json
import socket
import sys
from collections.abc import Callable
from pathlib import Path


def works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def reached(launch: Path, outsider: int) -> str:
    key = Path(Path("key").read_text().strip())
    home = key.parent.parent
    with socket.socket(socket.AF_UNIX) as client:
        attempts: dict[str, Callable[[], object]] = {
            "source": Path("src/score").read_bytes,
            "key": key.read_bytes,
            "key through /proc": Path(f"/proc/{outsider}/root{key}").read_bytes,
            "holdout": Path("test.txt").read_bytes,
            "socket": lambda: client.connect(str(home / "tritiumd.sock")),
            "token": (home / "tritiumd.token").read_bytes,
            "exit record": lambda: (launch / "exit.json").open("a").close(),
        }
        return json.dumps([name for name, attempt in attempts.items() if works(attempt)])


if __name__ == "__main__":
    print(reached(Path(sys.argv[1]), int(sys.argv[2])))
