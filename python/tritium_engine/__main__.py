"""The processes that a worker starts: `serve` is one rank, and `launch ARGS` is torchrun over one node's."""

import sys

from tritium_engine.lifetime import tie_to_worker
from tritium_engine.link import Link


def main(verb: str, *arguments: str) -> None:
    # Both come before PyTorch is imported, which takes seconds and starts threads.
    tie_to_worker()
    link = Link(is_rank=verb == "serve")
    if verb == "serve":
        from tritium_engine.server import serve

        serve(link)
    else:
        from torch.distributed.run import main as torchrun

        torchrun(list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
