"""Bringing the sandbox up and down, and running commands in it."""

import getpass
import os
import shutil
from functools import partial
from pathlib import Path

from slurm_gpu.errors import UserError
from slurm_gpu.sandbox.layout import MARKER, Shape, check_folder, loopback_host, write_folder
from slurm_gpu.sandbox.processes import Processes, program, wait_until
from slurm_gpu.slurm import shell

# What Slurm and we write. Anything else in the folder, such as job output, is the user's.
_SCRATCH = ("run", "state", "spool", "database", "scheduler")


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.processes = Processes(self.folder)
        self.env = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "SLURM_GPU_CONFIG": str(self.folder / "slurm-gpu.toml"),
        }

    def up(self, shape: Shape | None = None) -> None:
        """Start a new, empty cluster. If that fails, nothing is left running."""
        check_folder(self.folder)
        if self.processes.running():
            raise UserError(f"a sandbox is already running in {self.folder}")
        for tries_left in (2, 1, 0):
            try:
                return self._up(shape or Shape())
            except UserError as error:
                # Something else can take a port between our choosing it and Slurm's binding it.
                if not tries_left or "Address already in use" not in str(error):
                    raise

    def _up(self, shape: Shape) -> None:
        for name in _SCRATCH:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        write_folder(self.folder, shape)
        try:
            self._start_munge()
            if shape.accounting:
                self._start_accounting()
            self.start_controller()
            for node in shape.nodes:
                self._start(f"slurmd-{node}", "slurmd", "-D", "-N", node)
            for node in shape.nodes:
                self.processes.await_ready(f"slurmd-{node}", partial(self._registered, node))
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        """Stop every daemon and job. The folder stays, with its logs."""
        if not (self.folder / MARKER).exists():
            raise UserError(f"there is no sandbox in {self.folder}")
        self.processes.stop(*(name for name in self.processes.running() if name.startswith("slurmd-")))
        for name in ("slurmctld", "slurmdbd", "mariadbd", "munged"):
            self.processes.stop(name)

    def start_controller(self, *options: str) -> None:
        self._start("slurmctld", "slurmctld", "-D", *options)
        log = self.folder / "log/slurmctld.log"
        self.processes.await_ready("slurmctld", lambda: log.stat().st_size and self._succeeds("sinfo", "--noheader"))

    def run(self, *argv: str, stdin: str | None = None) -> str:
        """Run a command against this cluster. Raises SlurmError if it fails."""
        return shell.run(*argv, stdin=stdin, env=self.env).strip()

    def submit(self, *options: str, script: str = "sleep 600") -> str:
        """sbatch a shell script and return its job id. Output goes to slurm-ID.out in the folder."""
        sbatch = ("sbatch", "--parsable", f"--chdir={self.folder}", *options)
        return self.run(*sbatch, stdin=f"#!/bin/bash\n{script}\n")

    def field(self, job_id: str, name: str) -> str:
        """One of squeue's --Format fields for a job."""
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job_id}", f"--Format={name}:0")

    def await_state(self, job_id: str, state: str, timeout: float = 60.0) -> None:
        wait_until(lambda: self.field(job_id, "State") == state, f"job {job_id} to be {state}", timeout)

    def cancel_all(self) -> None:
        def none_left() -> bool:
            users = set(self.run("squeue", "--noheader", "--format=%U").split())
            for user in users:
                self._succeeds("scancel", f"--user={user}")
            return not users

        wait_until(none_left, "the queue to empty", 120)

    def add_account(self, name: str, *users: str) -> None:
        """With accounting: make an account that `users` (by default, the caller) may charge."""
        self.run("sacctmgr", "--immediate", "add", "account", name)
        self.run("sacctmgr", "--immediate", "add", "user", ",".join(users) or getpass.getuser(), f"account={name}")

    def _start(self, name: str, command: str, *arguments: str) -> None:
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "SLURM_CONF": self.env["SLURM_CONF"],
            "MYSQL_UNIX_PORT": str(self.folder / "database/socket"),
            **loopback_host()[2],
        }
        self.processes.start(name, [program(command), *arguments], env)

    def _succeeds(self, *argv: str) -> bool:
        return shell.attempt(*argv, env=self.env)[0] == 0

    def _registered(self, node: str) -> bool:
        return self.run("sinfo", "--noheader", f"--nodes={node}", "--format=%T") not in ("", "unknown", "unknown*")

    def _start_munge(self) -> None:
        run = self.folder / "run"
        files = (f"--socket={run}/munge.sock", f"--pid-file={run}/munged.pid", f"--seed-file={run}/munged.seed")
        self._start("munged", "munged", "--foreground", "--force", f"--key-file={self.folder}/munge.key", *files)
        self.processes.await_ready("munged", (run / "munged.pid").exists)

    def _start_accounting(self) -> None:
        program("slurmdbd")
        database = self.folder / "database"
        database.mkdir(mode=0o700)  # its mode is what keeps others off the socket
        options = (
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={database}/data",
            f"--tmpdir={database}",  # two servers that share one delete each other's files
            "--innodb-log-file-size=16M",
            "--innodb-flush-log-at-trx-commit=2",
        )
        shell.run(program("mariadb-install-db"), *options, "--skip-test-db", "--force", timeout=180)
        # If slurmdbd has to create it, newer MariaDB client libraries leave its connection unusable.
        (database / "data/slurm_acct_db").mkdir()
        serve = ("--skip-networking", "--skip-grant-tables", f"--socket={database}/socket")
        self._start("mariadbd", "mariadbd", *options, *serve)
        self.processes.await_ready("mariadbd", (database / "socket").exists)
        self._start("slurmdbd", "slurmdbd", "-D")
        self.processes.await_ready("slurmdbd", lambda: self._succeeds("sacctmgr", "list", "cluster"))
        self.run("sacctmgr", "--immediate", "add", "cluster", "sandbox")
        self.add_account("lab")
