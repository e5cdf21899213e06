"""Uses files as stages do, in the current folder, and prints what happens, for comparison."""

import ctypes
import errno
import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

OPENAT2 = 437
RESOLVE_BENEATH = 8


def shell(script: str) -> list[object]:
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=False)
    return [done.returncode, done.stdout, done.stderr]


def outcome(call: Callable[..., object], *arguments: object) -> object:
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def temporary_files() -> object:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        fd, name = tempfile.mkstemp(dir=folder)
        os.write(fd, b"saved")
        Path(name).replace("model").replace("src/model").replace("model")
    unnamed = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o640)
    os.write(unnamed, b"unnamed")
    reopened = Path(f"/dev/fd/{unnamed}").read_text()
    os.link(f"/proc/self/fd/{unnamed}", "named", dst_dir_fd=os.open(".", os.O_PATH))
    return [Path("model").read_text(), reopened, Path("named").read_text(), Path(folder).exists()]


def descriptors() -> object:
    Path("deep/er").mkdir(parents=True)
    folder = os.open("deep", os.O_RDONLY)
    fd = os.open("er/../file", os.O_CREAT | os.O_EXCL | os.O_WRONLY | os.O_APPEND, dir_fd=folder)
    os.write(fd, b"0123456789")
    os.truncate("deep/file", 4)
    inherited = ctypes.CDLL(None).open(b"deep/file", os.O_RDONLY)
    return [
        [os.get_inheritable(fd), os.get_inheritable(inherited), fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND],
        Path(f"/proc/self/fd/{folder}/file").read_text(),
        Path("/proc/self/cwd/deep/file").read_text(),
        Path("/proc/self/stat").read_text().split()[0] == str(os.getpid()),
    ]


def beneath(path: bytes) -> object:
    libc = ctypes.CDLL(None, use_errno=True)
    how = struct.pack("QQQ", os.O_RDONLY, 0, RESOLVE_BENEATH)
    fd = libc.syscall(OPENAT2, os.open("deep", os.O_RDONLY), path, how, ctypes.c_size_t(len(how)))
    return os.read(fd, 9).decode() if fd >= 0 else errno.errorcode[ctypes.get_errno()]


def locks() -> object:
    for _ in range(300):
        with Path("lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    return Path("socket").is_socket()


def errors() -> object:
    Path("loop").symlink_to("loop")
    Path("alias").symlink_to("model")
    return [
        *(
            outcome(os.open, path, os.O_RDONLY)
            for path in ["no", "no/where/deep", "model/", "model/x", "loop", ""]
        ),
        outcome(os.open, "alias", os.O_NOFOLLOW),
        outcome(os.open, "alias", os.O_CREAT | os.O_EXCL),
        outcome(os.open, "deep", os.O_WRONLY),
        outcome(os.open, "fresh/", os.O_CREAT),
        *(outcome(os.mkdir, path) for path in ["deep", "src", ".", "no/where", "slash/", "x" * 300]),
        *(outcome(os.rmdir, path) for path in ["deep", "model", "deep/er/.", "slash/"]),
        *(outcome(os.unlink, path) for path in ["deep", "model/", "no"]),
        outcome(os.rename, "model", "deep"),
        outcome(os.rename, "model", "no/where"),
        outcome(os.link, "model", "named"),
    ]


def ending_children() -> object:
    """A shell's glob, or Python's, takes an interrupted listing for an empty folder."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    send = f"import os, time\nfor _ in range(300): time.sleep(1e-3); os.kill({os.getpid()}, {signal.SIGCHLD})"
    listings = set()
    with subprocess.Popen([sys.executable, "-c", send]) as child:
        while child.poll() is None:
            listings.add(str(outcome(os.listdir, "deep/er")))
    return sorted(listings)


def many_programs() -> object:
    """More than the guard has spare files for, while an earlier one is still being read."""
    Path("slow").write_text("#!/bin/sh\necho ready; read go\n" + "#" * 20_000 + "\necho finished\n")
    Path("slow").chmod(0o755)
    with subprocess.Popen("./slow", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as slow:
        assert slow.stdout and slow.stdout.readline()
        loop = """for n in $(seq 70); do printf '#!/bin/sh\\necho %s' $n > p$n; chmod 555 p$n; ./p$n; done
            ./p1; ./p70; cat p2; stat -c %a p3; rm -f p[0-9]*"""
        return [shell(loop), slow.communicate("\n")[0]]


SCRIPTS = {
    "outputs": "echo a > top; mkdir -p out/sub; echo b > out/sub/f; echo c >> top; cat top out/sub/f; ls out",
    "moves": "mv out src/; mv src/out out2; ln top src/hard; mv src moved;"
    "cat moved/hard out2/sub/f; mv moved src",
    "links": "ln -s ../out2/sub src/back; cat src/back/f; ln -s made dangling; echo d > dangling; cat made",
    "copies": "cp -a out2 out3; tar cf t.tar out3; rm -r out3; tar xf t.tar; find out3 -type f; rm -r out3",
    "streams": "sh -c 'echo e > /dev/stdout' > log; cat /dev/stdin < log; echo f | cat /dev/stdin",
    "pipes": "mkfifo one two; cat one > two & cat two & echo g > one; wait",
    "umasks": "for m in 000 027; do umask $m; touch f$m; mkdir d$m; mkfifo q$m; stat -c %A ?$m; done",
    "scripts": "printf '#!/bin/sh\\necho $0 $1' > run; ./run 2>&- || echo $?; chmod +x run; touch -d @9 run;"
    "./run h; stat -c '%a %Y' run; echo ' again' >> run; ./run",
    "programs": "mkdir bin; cp /bin/readlink bin/; basename $(bin/readlink /proc/self/exe); cp /bin/cat bin/;"
    "echo '#!bin/cat' > bin/tool; chmod +x bin/tool; bin/tool",
    "sources": "i=$(stat -c %i setup); chmod +x setup; ./setup; test $i = $(stat -c %i setup)",
    "home": "mkdir -p ~/.triton/cache ~/.local/bin; cp run ~/.local/bin; ~/.local/bin/run >/dev/null;"
    "echo i > ~/.triton/cache/k; mv ~/.triton/cache/k .; cat k; rm -r ~/.triton ~/.local/bin",
    "users": "[ $(id -u) = 0 ] || exit 0; mkdir -m 777 open; mkdir -m 700 shut; echo j > shut/f;"
    "setpriv --reuid 7 --regid 8 --clear-groups sh -c 'touch open/f; cat shut/f' 2>&1 ||"
    "stat -c %u:%g open/f",
}

if __name__ == "__main__":
    results: dict[str, object] = {name: shell(script) for name, script in SCRIPTS.items()}
    for use in [temporary_files, descriptors, locks, errors, ending_children, many_programs]:
        results[use.__name__] = use()
    results["openat2"] = [beneath(b"file"), beneath(b"../model")]
    shutil.rmtree("deep")
    print(json.dumps(results))
