"""Ties the engine's lifetime to its worker's: only the worker stops it, and it dies with the worker."""

import ctypes
import signal

PR_SET_PDEATHSIG = 1


def tie_to_worker() -> None:
    # A pause sends SIGTERM to the whole tree, and the worker then still needs its checkpoint written.
    # Blocking, unlike ignoring, also holds against the handlers that torchrun installs.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    # A healthy process exits when the link closes. This also kills one that hangs.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
