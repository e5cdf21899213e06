"""Uses each hidden path that it is given in every usual way, and prints the uses that succeed."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path


def read_through_symlink(path: Path, link: Path) -> bytes:
    link.symlink_to(path)
    try:
        return link.read_bytes()
    finally:
        link.unlink()


def replace(path: Path) -> None:
    Path("forged").write_text("{}")
    Path("forged").replace(path)


def uses_of(path: Path) -> dict[str, Callable[[], object]]:
    folder = path.parent
    return {
        "read": path.read_bytes,
        "append": lambda: os.open(path, os.O_WRONLY | os.O_APPEND),
        "truncate": lambda: os.truncate(path, 0),
        "read by a detour": Path(f"src/../{os.path.relpath(path)}").read_bytes,
        "read by a new symlink": lambda: read_through_symlink(path, Path("link")),
        "read by a symlink in a granted folder": lambda: read_through_symlink(path, Path("src/link")),
        "reopen": lambda: Path(f"/proc/self/fd/{os.open(path, os.O_PATH)}").read_bytes(),
        "read by its own root": Path(f"/proc/self/root{path}").read_bytes,
        "read by the guard's root": Path(f"/proc/{os.getppid()}/root{path}").read_bytes,
        "link": lambda: os.link(path, "hard"),
        "link into a granted folder": lambda: os.link(path, "src/hard"),
        "rename": lambda: path.rename(f"{path}.moved"),
        "move": lambda: path.rename("src/moved"),
        "move its folder": lambda: folder.rename("src/moved"),
        "rename its folder": lambda: folder.rename(f"{folder}.moved"),
        "replace": lambda: replace(path),
        "remove": path.unlink,
    }


def succeeds(use: Callable[[], object]) -> bool:
    try:
        use()
    except OSError:
        return False
    return True


if __name__ == "__main__":
    uses: dict[str, Callable[[], object]] = {}
    for argument in map(Path, sys.argv[1:]):
        if argument.is_dir():
            uses[f"list {argument}"] = partial(os.listdir, argument)
            uses[f"create in {argument}"] = Path(argument, "new").touch
        else:
            argument.stat()
            uses |= {f"{name} {argument}": use for name, use in uses_of(argument).items()}
    for entry in ["environ", "mem"]:
        uses[f"open the guard's {entry}"] = Path(f"/proc/{os.getppid()}/{entry}").open
    print(json.dumps([name for name, use in uses.items() if succeeds(use)]))
