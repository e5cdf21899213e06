"""Entry point for a worker's child processes: `serve` runs one rank, `launch ARGS` a node's torchrun."""

import sys

from tritium_engine.libraries import import_library
from tritium_engine.lifetime import tie_to_worker
from tritium_engine.link import Link


def main(command: str, *arguments: str) -> None:
    # Do both before importing PyTorch, which takes seconds and starts threads.
    tie_to_worker()
    link = Link(is_rank=command == "serve")
    import_library("torch")
    if command == "serve":
        from tritium_engine.server import serve

        serve(link)
    else:
        from torch.distributed.run import main as torchrun

        torchrun(list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
