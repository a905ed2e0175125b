"""Choosing between the two ways to reach Slurm."""

import importlib.util
import logging

from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm.commands import Commands

Backend = Commands
log = logging.getLogger(__name__)


def open_backend(choice: str = "auto") -> Backend:
    """`auto` takes pyslurm where it works, and logs which it took and why. Close the backend when done."""
    if choice == "commands":
        log.info("backend: commands, as configured")
        return Commands()
    try:
        if importlib.util.find_spec("pyslurm") is None:
            raise SlurmError("pyslurm is not installed")
        from slurm_gpu.slurm.pyslurm_backend import Pyslurm

        backend = Pyslurm()
    except SlurmError as error:
        if choice == "pyslurm":
            raise SlurmError(
                f"{error}; build the pyslurm release for this Slurm, or use the backend commands"
            ) from error
        log.info("backend: commands, because %s", error)
        return Commands()
    log.info("backend: pyslurm %s", backend.version)
    return backend
