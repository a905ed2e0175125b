"""Starting and stopping the sandbox's daemons, each under a keeper."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from slurm_gpu.errors import UserError
from slurm_gpu.sandbox import keeper

PACKAGES = {
    "munged": "munge",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "slurmdbd": "slurmdbd",
    "mariadbd": "mariadb-server-core",
    "mariadb-install-db": "mariadb-server-core",
}


def program(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/local/sbin:/usr/sbin")
    if found is None:
        raise UserError(f"the sandbox needs {name}; on Debian or Ubuntu, install the package {PACKAGES[name]}")
    return found


def wait_until(ready: Callable[[], object], what: str, timeout: float = 60.0) -> None:
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not ready():
        if time.monotonic() > deadline:
            raise UserError(f"gave up after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(0.25, pause * 1.5)


class Processes:
    def __init__(self, folder: Path) -> None:
        self.pids = folder / "run"
        self.logs = folder / "log"

    def start(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> None:
        pid_file = self.pids / f"{name}.keeper"
        pid_file.unlink(missing_ok=True)
        with (self.logs / f"{name}.log").open("ab") as log:
            subprocess.run(
                ["setsid", "--fork", sys.executable, "-IS", keeper.__file__, pid_file, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd=self.pids,
                check=True,
            )
        wait_until(lambda: pid_file.exists() and pid_file.read_text(), f"{name} to start")

    def keeper_pid(self, name: str) -> int | None:
        """None if it is not running. The lock, not the number, says so: pids get reused."""
        try:
            with (self.pids / f"{name}.keeper").open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(file.read())
        except FileNotFoundError:
            pass
        return None

    def daemon_pid(self, name: str) -> int:
        pid = self.keeper_pid(name)
        if pid is None:
            raise UserError(f"{name} is not running")
        return min(keeper.children(pid))

    def running(self) -> list[str]:
        return [file.stem for file in self.pids.glob("*.keeper") if self.keeper_pid(file.stem)]

    def stop(self, *names: str) -> None:
        for name in names:
            if pid := self.keeper_pid(name):
                os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not any(map(self.keeper_pid, names)), f"{', '.join(names)} to stop")

    def await_ready(self, name: str, ready: Callable[[], object]) -> None:
        """Wait for a daemon to answer, and fail with its last words if it exits instead."""

        def ready_or_dead() -> object:
            if self.keeper_pid(name) is None:
                words = (self.logs / f"{name}.log").read_text(errors="replace").splitlines()[-5:]
                raise UserError("\n".join([f"{name} stopped while the sandbox was starting:", *words]))
            return ready()

        wait_until(ready_or_dead, f"{name}; see {self.logs}")
