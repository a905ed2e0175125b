"""`setup`."""

from pathlib import Path

import click

from slurm_gpu.admin.setup import default_folder, set_up
from slurm_gpu.cli.common import echo_json, json_option


@click.command()
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_folder,
    help="Where to put slurm-gpu.toml and the folder slurm-gpu [default: beside slurm.conf].",
)
@click.option("--offline", is_flag=True, help="Do not ask slurmctld which hooks and parameters the site has.")
@json_option
def setup(folder: Path, offline: bool, as_json: bool) -> None:
    """Write the config, the launchers and the systemd unit, and print what to add to slurm.conf."""
    installed = set_up(folder, ask_slurm=not offline)
    if as_json:
        changed = any(installed.files.values())
        return echo_json({"changed": changed, "files": installed.files, "slurm_conf": installed.snippet})
    for path, written in installed.files.items():
        click.echo(f"{'wrote' if written else 'kept '} {path}")
    click.echo("\n1. Run this command on every GPU node too, or copy those files there.")
    click.echo(
        "2. Put these lines in slurm.conf and run `scontrol reconfigure` (a new PriorityType needs a restart):\n"
    )
    click.echo(installed.snippet)
    click.echo(f"3. On one machine, start the daemon: systemctl enable --now {installed.unit}")
    click.echo("4. Check the result: slurm-gpu-sched doctor")
