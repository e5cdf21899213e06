"""Holds memory in the way that its argument names, until the file `go` exists."""

import mmap
import os
import signal
import sys
import time
from pathlib import Path

MIB = 1 << 20
WORKERS = 3


def wait() -> None:
    while not Path("go").exists():
        time.sleep(0.05)


def save(*_: object) -> None:
    Path("saved").touch()
    sys.exit(0)


how = sys.argv[1]
held = [b"x" * (60 * MIB)]
if how == "shared":
    with Path("data").open("wb+") as file:
        file.truncate(150 * MIB)
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    mapped.find(b"x")
if how == "private":
    signal.signal(signal.SIGTERM, save)
if how == "leak":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    held.append(b"x" * (120 * MIB))
if how == "spawning":
    # The child waits for the FIFO before its exec.
    opening = (os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, file_actions=[opening]), 0)
    sys.exit(0)
for _ in range(WORKERS):
    if os.fork() == 0:
        if how == "private":
            held.append(b"y" * (20 * MIB))
        wait()
        os._exit(0)
while time.process_time() < 0.5:
    pass
Path("up").touch()
wait()
for _ in range(WORKERS):
    os.wait()
Path("cpu").write_text(str(sum(os.times()[:4])))
