"""`daemon`, `pause`, `resume` and `reset`."""

import logging
from functools import partial

import click

from slurm_gpu.cli.common import config_option
from slurm_gpu.config.file import find_config
from slurm_gpu.config.scheduler import BACKENDS, SchedulerSettings, load_scheduler_settings
from slurm_gpu.daemon.state import StateFolder
from slurm_gpu.errors import ConfigError, UserError


@click.command()
@config_option
@click.option("--policy", help="Use this ordering policy instead of the config's.")
@click.option("--backend", type=click.Choice(BACKENDS), help="Use this backend instead of the config's.")
@click.option("--once", is_flag=True, help="Run one round, and leave its priorities in place.")
@click.option("--dry-run", is_flag=True, help="Log what would be done; write nothing to Slurm or the state folder.")
@click.option("--from-round", type=int, metavar="N", help="Start from the ledger of saved round N.")
def daemon(
    config: str | None, policy: str | None, backend: str | None, once: bool, dry_run: bool, from_round: int | None
) -> None:
    """Order the queue, round after round. SIGHUP reloads the config; a clean stop undoes all priorities."""
    from slurm_gpu.daemon.loop import run_daemon
    from slurm_gpu.policy.registry import find_admission, find_ordering

    path = find_config(config)  # once, so that a file that goes missing is an error and not the defaults

    def load() -> SchedulerSettings:
        settings = load_scheduler_settings(path)
        settings = settings._replace(policy=policy or settings.policy, backend=backend or settings.backend)
        for key, find in (("policy", partial(find_ordering, live=True)), ("admission", find_admission)):
            try:
                find(getattr(settings, key))
            except UserError as error:
                source = "--policy" if key == "policy" and policy else f"{path}: [scheduler] {key}"
                raise ConfigError(f"{source}: {error}") from error
        return settings

    logging.getLogger().setLevel(logging.INFO)
    run_daemon(load, once, dry_run, from_round)


@click.command()
@config_option
def pause(config: str | None) -> None:
    """Stop changing priorities and evicting. Service is still charged."""
    StateFolder(load_scheduler_settings(config).state_dir).pause()
    click.echo("Paused. Priorities stay as they are; `slurm-gpu-sched reset` undoes them.")


@click.command()
@config_option
def resume(config: str | None) -> None:
    """Undo pause."""
    StateFolder(load_scheduler_settings(config).state_dir).resume()
    click.echo("Resumed.")


@click.command()
@config_option
def reset(config: str | None) -> None:
    """Hand every job back to Slurm's own order. A running daemon is paused first."""
    from slurm_gpu.daemon.reset import reset_cluster

    cleared, paused = reset_cluster(load_scheduler_settings(config))
    click.echo(f"Handed {cleared} jobs back to Slurm's own order.")
    if paused:
        click.echo("The daemon is paused; `slurm-gpu-sched resume` lets it go on.")
