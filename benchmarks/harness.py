"""What the daemon's benchmarks share: a throwaway cluster, the daemon as a process, and filling a queue."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from slurm_gpu.errors import UserError
from slurm_gpu.sandbox.cluster import Sandbox
from slurm_gpu.sandbox.layout import Shape
from slurm_gpu.sandbox.processes import wait_until


@contextlib.contextmanager
def cluster(**shape):
    with tempfile.TemporaryDirectory(prefix="slurm-gpu-bench-") as folder:
        os.chmod(folder, 0o755)
        sandbox = Sandbox(Path(folder))
        sandbox.up(Shape(**shape))
        before = dict(os.environ)
        os.environ.update(sandbox.env)
        try:
            yield sandbox
        finally:
            sandbox.down()
            os.environ.clear()
            os.environ.update(before)


class Daemon:
    def __init__(self, sandbox, *options, env=None):
        self.env = os.environ | (env or {})
        self.options, self.state, self.log = options, sandbox.folder / "scheduler", sandbox.folder / "log/daemon.log"
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "slurm_gpu", "daemon", *self.options], stderr=log, env=self.env
            )

    def kill(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the daemon died by itself:\n{self.log.read_text()[-3000:]}")
        self.process.kill()
        self.process.wait()

    def close(self):
        self.process.terminate()
        self.process.wait()

    def audit(self):
        lines = [
            line for file in sorted(self.state.glob("audit.jsonl*"))[::-1] for line in file.read_text().splitlines()
        ]
        return [json.loads(line) for line in lines if line.endswith("}")]


def restart_controller(sandbox, down_seconds=0.0):
    sandbox.processes.stop("slurmctld")
    time.sleep(down_seconds)
    sandbox.start_controller()


def await_empty_queue(sandbox, timeout):
    """Returns whatever is still in the queue at the timeout."""
    left = ("squeue", "--noheader", "--format=%i %T %r")
    with contextlib.suppress(UserError):
        wait_until(lambda: not sandbox.run(*left), "the queue to empty", timeout)
    return sandbox.run(*left).splitlines()


def memory_mb(pid, field="VmHWM"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def submit_many(sandbox, option_lists):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda options: sandbox.submit("--output=/dev/null", *options), option_lists))
