"""Running dcgmi, which can hang, within a deadline."""

import os
from collections.abc import Iterable

from slurm_gpu.health.processes import uptime
from slurm_gpu.health.readings import Reply

CHECK_HEALTH = ("health", "-c", "-j")
SET_WATCHES = ("health", "-s", "a")
STOP_SECONDS = 1.0
_MAX_OUTPUT = 1 << 20


def diag_arguments(level: int, nvml_indices: Iterable[int]) -> tuple[str, ...]:
    """DCGM numbers the GPUs in NVML's order."""
    return "diag", "-r", str(level), "-j", "-i", ",".join(map(str, sorted(nvml_indices)))


class Dcgmi:
    """One command, started at once so that it runs beside other work."""

    def __init__(self, program: str, arguments: Iterable[str], seconds: float | None) -> None:
        self._deadline = None if seconds is None else uptime() + seconds
        self._process = None
        self._why_not = f"{program} is not installed"
        if not os.path.exists(program):
            return
        import subprocess

        try:
            self._process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Not the hook's variables: CUDA_VISIBLE_DEVICES would make diag complain.
                env={"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", "LC_ALL": "C"},
            )
        except OSError as error:
            self._why_not = f"{program} does not start: {error.strerror}"

    def reply(self) -> Reply:
        if self._process is None:
            return Reply(None, self._why_not)
        import subprocess

        try:
            seconds = None if self._deadline is None else max(0.05, self._deadline - uptime())
            output = self._process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            self.stop()
            return Reply(None, "dcgmi gave no answer in time")
        return Reply(self._process.returncode, output[:_MAX_OUTPUT].decode(errors="replace"))

    def stop(self) -> None:
        """SIGTERM first: on that, dcgmi tells the host engine to end the run."""
        if self._process is None or self._process.stdout is None or self._process.stdout.closed:
            return
        import subprocess

        self._process.terminate()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._process.stdout.close()
