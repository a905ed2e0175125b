"""`sandbox up`, `sandbox down` and `demo`."""

import signal
import sys
from pathlib import Path

import click

from slurm_gpu.sandbox.cluster import Sandbox
from slurm_gpu.sandbox.layout import Shape

_folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: Path.home() / "slurm-gpu-sandbox",
    envvar="SLURM_GPU_SANDBOX",
    help="The sandbox's folder [default: $SLURM_GPU_SANDBOX, or ~/slurm-gpu-sandbox].",
)


@click.group()
def sandbox() -> None:
    """Run a private real Slurm, with simulated GPUs, in one folder."""


@sandbox.command()
@_folder_option
@click.option("--accounting", is_flag=True, help="Add slurmdbd and MariaDB, for GPU accounting, QOS and fair-share.")
def up(folder: Path, accounting: bool) -> None:
    """Start a new, empty cluster. Prints the lines that point a shell at it, so `eval "$(... up)"` works."""
    box = Sandbox(folder)
    box.up(Shape(accounting=accounting))
    click.echo(f"Slurm is up in {box.folder}. Run these lines, then use sbatch as usual:", err=True)
    for name, value in box.env.items():
        click.echo(f"export {name}={value}")


@sandbox.command()
@_folder_option
def down(folder: Path) -> None:
    """Stop the cluster and all its jobs. The folder stays."""
    Sandbox(folder).down()
    click.echo("The sandbox is down.")


@click.command()
def demo() -> None:
    """Show ordering, crash recovery, preemption and a drain, on a throwaway sandbox."""
    from slurm_gpu.sandbox.demo import run_demo

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that it cleans up
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    run_demo(click.echo)
