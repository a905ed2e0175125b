"""Running Slurm's commands so that nothing in the caller's environment changes what they print."""

import functools
import os
import re
import subprocess
from collections.abc import Mapping

from slurm_gpu.errors import SlurmError

TIMEOUT_SECONDS = 60.0
_STEERING_PREFIXES = ("SQUEUE_", "SINFO_", "SPRIO_", "SACCT_", "SCONTROL_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_JSON")
# With TZ set, libc does not look at /etc/localtime for each time printed, which is a quarter of squeue's work.
FIXED_ENV = {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}


def attempt(
    *argv: str, stdin: str | None = None, env: Mapping[str, str] | None = None, timeout: float = TIMEOUT_SECONDS
) -> tuple[int, str, str]:
    """Exit status, output and error output. Times print as epoch seconds."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_STEERING_PREFIXES)}
    try:
        done = subprocess.run(
            argv,
            input=(stdin or "").encode(),
            capture_output=True,
            env={**inherited, **FIXED_ENV, **(env or {})},
            timeout=timeout,
            process_group=0,  # Ctrl-C is for us to handle, between steps
        )
    except FileNotFoundError as error:
        raise SlurmError(f"{argv[0]} was not found; put Slurm's commands on PATH") from error
    except subprocess.TimeoutExpired as error:
        raise SlurmError(f"{argv[0]} gave no answer in {timeout:g} s") from error
    return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def run(
    *argv: str, stdin: str | None = None, env: Mapping[str, str] | None = None, timeout: float = TIMEOUT_SECONDS
) -> str:
    """The command's output. Raises SlurmError if it fails."""
    status, output, errors = attempt(*argv, stdin=stdin, env=env, timeout=timeout)
    if status:
        last_words = (errors.strip() or output.strip() or f"exit status {status}").split("\n")[-1]
        raise SlurmError(f"{os.path.basename(argv[0])} failed: {last_words}")
    return output


def new_separator() -> str:
    """A field separator that no job's name or comment can contain, because nobody can know it beforehand."""
    return "\x1f" + os.urandom(4).hex()


@functools.cache
def release(command: str = "scontrol") -> tuple[int, int]:
    """The release of Slurm's commands, such as (24, 11). Only slurmd tells without a slurm.conf."""
    year, month, *_ = map(int, re.findall(r"\d+", run(command, "-V")))
    return year, month
