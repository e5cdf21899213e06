"""Starts train.py in several ways. It forks, since importing transformers is most of a process's time."""

import contextlib
import multiprocessing
import os
import sys
from pathlib import Path

import train
from tritium_trainer import last_checkpoint


def forked(environments: list[dict[str, str]], *folders: str) -> None:
    def work(environment: dict[str, str]) -> None:
        os.environ.update(environment)
        train.main(*folders)

    children = [
        multiprocessing.get_context("fork").Process(target=work, args=(each,)) for each in environments
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0


def alone() -> None:
    if not Path("plain").exists():
        forked([{"TRITIUM_EVENTS": "", "TRITIUM_RESUME": ""}], "plain", "plain-model")
        Path("die").touch()
    train.main("kept", "model")


def two_ranks(port: str) -> None:
    world = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    forked([{**world, "RANK": rank, "LOCAL_RANK": rank} for rank in "01"], "kept", "model")


def mistaken() -> None:
    print(last_checkpoint("kept"))
    with contextlib.suppress(RuntimeError):
        train.main("not-kept", "other-model")
    Path("kept/checkpoint-10/optimizer.pt").write_bytes(b"damaged")
    last_checkpoint("kept")


globals()[sys.argv[1]](*sys.argv[2:])
