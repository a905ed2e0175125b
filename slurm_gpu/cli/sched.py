"""`slurm-gpu-sched`."""

import logging

import click

from slurm_gpu.cli.common import Commands

_MODULES = {
    **dict.fromkeys(("daemon", "pause", "resume", "reset"), "daemon"),
    **dict.fromkeys(("status", "queue", "explain", "rounds"), "views"),
    "gpus": "gpus",
    "doctor": "doctor",
    "setup": "setup",
    "simulate": "simulate",
    "demo": "sandbox",
    "sandbox": "sandbox",
}


@click.group(cls=Commands, modules=_MODULES)
@click.version_option(package_name="slurm-gpu")
def main() -> None:
    """Order a Slurm GPU queue so that jobs wait less."""
    logging.basicConfig(format="%(levelname)s %(message)s")
