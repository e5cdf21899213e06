"""Trains until it gets a signal, and then needs its worker, its output and a moment in order to save."""

import signal
import subprocess
import time
from pathlib import Path

heard: list[int] = []
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda which, _: heard.append(which))
worker = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL)
with Path("up").open("a") as up:
    up.write("\n")
while not heard:
    time.sleep(0.01)
for _ in range(10):
    print("saving", flush=True)
    time.sleep(0.03)
with Path("saved").open("a") as saved:
    saved.write(f"signals {len(heard)}, worker {'alive' if worker.poll() is None else 'dead'}\n")
print("done", flush=True)
