"""Runs one daemon, and on SIGTERM ends it and everything that it ever started.

Run as `python -I keeper.py PID_FILE COMMAND...`. The pid file is locked for as long as the keeper lives.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_POLITE_SECONDS = 10.0


def children(parent: int) -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == parent:
                found.append(int(pid))
    return found


def _any_child_left() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _signal_children(*numbers: int) -> None:
    for pid in children(os.getpid()):
        for number in numbers:
            os.kill(pid, number)


def main(pid_file: str, *command: str) -> None:
    # Orphans, such as slurmstepd and stray job processes, become our children instead of init's.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    awaited = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    with open(pid_file, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(os.getpid(), file=file, flush=True)
        daemon = os.posix_spawn(command[0], command, os.environ, setsigmask=())
        while signal.sigwait(awaited) == signal.SIGCHLD:
            if not _any_child_left():
                return
        _signal_children(signal.SIGTERM, signal.SIGCONT)
        deadline = time.monotonic() + _POLITE_SECONDS
        while _any_child_left():
            if time.monotonic() > deadline or (not os.path.exists(f"/proc/{daemon}") and not _saves_state(command)):
                _signal_children(signal.SIGKILL)
            time.sleep(0.02)


def _saves_state(command: tuple[str, ...]) -> bool:
    """slurmctld replaces itself with a new process on reconfigure, and that one needs its time too."""
    return command[0].endswith("slurmctld")


if __name__ == "__main__":
    main(*sys.argv[1:])
