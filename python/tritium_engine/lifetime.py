"""The worker alone decides when its engine ends, and the engine never outlives it."""

import ctypes
import signal

PR_SET_PDEATHSIG = 1


def tie_to_worker() -> None:
    # A pause sends SIGTERM to the whole tree, and the worker then still needs its checkpoint written.
    # Blocking, unlike ignoring, also holds against the handlers that torchrun installs.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    # The link's end stops a process that runs. This stops one that hangs.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
