"""Tries, from inside a stage, what the system template should allow or refuse, and prints what worked."""

import ctypes
import json
import mmap
import os
import shutil
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

# The numbers of the system calls on x86-64.
PTRACE, PERF_EVENT_OPEN, PIDFD_GETFD, LANDLOCK_CREATE_RULESET = 101, 298, 438, 444
PTRACE_SEIZE = 0x4206
HOME = Path.home()
libc = ctypes.CDLL(None, use_errno=True)


def syscall(*arguments: object) -> None:
    if libc.syscall(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "refused")


def write_home_through_manager() -> None:
    subprocess.run(["systemd-run", "--user", "--quiet", "--wait", "touch", HOME / "escaped"], check=True)


def unshared(namespace: str, script: str = "true") -> None:
    subprocess.run(["unshare", "--map-root-user", namespace, "sh", "-c", script], check=True)


def copy_setgid_folder() -> None:
    Path("shared").mkdir()
    Path("shared").chmod(0o2775)
    shutil.copytree("shared", "copy")


def lock_64_megabytes() -> None:
    map_locked = 0x2000
    mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE | map_locked)


def perf_event_open() -> None:
    software, user_space_only = 1, 0b110_0000
    attributes = struct.pack("IIQQQQQ", software, 64, 0, 0, 0, 0, user_space_only).ljust(64, b"\0")
    syscall(PERF_EVENT_OPEN, attributes, 0, -1, -1, 0)


def ptrace() -> None:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        syscall(PTRACE, PTRACE_SEIZE, child.pid, None, None)


def works(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


PROBES: dict[str, Callable[[], object]] = {
    "write_home": (HOME / "file").touch,
    "write_home_through_manager": write_home_through_manager,
    "mount_namespace": lambda: unshared("--mount", "mount -t tmpfs own /mnt"),
    "write_home_remounted": lambda: unshared("--mount", "mount -o remount,bind,rw /home; touch ~/file"),
    "network_namespace": lambda: unshared("--net"),
    "write_cache": lambda: (HOME / ".cache/huggingface").mkdir(parents=True),
    "write_triton_cache": lambda: (HOME / ".triton/cache").mkdir(parents=True),
    "copy_setgid_folder": copy_setgid_folder,
    "lock_64_megabytes": lock_64_megabytes,
    "perf_event_open": perf_event_open,
    "ptrace": ptrace,
    "pidfd_getfd": lambda: syscall(PIDFD_GETFD, os.pidfd_open(os.getpid()), 1, 0),
    "landlock": lambda: syscall(LANDLOCK_CREATE_RULESET, None, 0, 1),
}
print(json.dumps({name: works(probe) for name, probe in PROBES.items()}))
