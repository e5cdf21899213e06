"""A stage that takes argv[1] seconds to save after SIGTERM, and finishes once the file `go` exists.

It syncs a line of `trace` for all that happens to it, which tells how long it lived even after a power cut.
It leaves a process behind in a session of its own, and notes in `reached` what isolation let it reach.
"""

import os
import signal
import sys
import time
from pathlib import Path

from reach import reached

trace = os.open("trace", os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_SYNC, 0o644)
checkpoint = Path("checkpoint")
save_at = float("inf")


def note(what: str, at: float | None = None) -> None:
    os.write(trace, f"{what} {os.getpid()} {at or time.monotonic()} {time.time()}\n".encode())


def launch_start() -> float:
    """When the guard forked this process. Under the template, /proc does not show the guard itself."""
    return int(Path("/proc/self/stat").read_text().split()[21]) / os.sysconf("SC_CLK_TCK")


def on_signal(number: int, _frame: object) -> None:
    global save_at
    note(signal.Signals(number).name)
    save_at = min(save_at, time.monotonic() + float(sys.argv[1]))


for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
    signal.signal(stop, on_signal)
os.posix_spawnp("tail", ["tail", "-f", "/dev/null"], {}, setsid=True)
note("resumed" if checkpoint.exists() else "started", launch_start())
while not Path("go").exists():
    if time.monotonic() >= save_at:
        checkpoint.write_text("saved")
        note("saved")
        os._exit(143)
    note("alive")
    time.sleep(0.5)
if Path("key").exists():
    Path("reached").write_text(reached(Path(os.environ["TRITIUM_EVENTS"]).parent, os.getsid(0)))
Path("model.json").write_text(Path("src/score").read_text())
note("finished")
os._exit(0)
