"""`doctor`."""

import sys

import click

from slurm_gpu.admin.doctor import diagnose
from slurm_gpu.cli.common import config_option, echo_json, json_option
from slurm_gpu.text import table


@click.command()
@config_option
@click.option("--config-only", is_flag=True, help="Check only the config file, as for Ansible's `validate`.")
@click.option("--strict", is_flag=True, help="Exit with 1 unless every check is ok.")
@json_option
def doctor(config: str | None, config_only: bool, strict: bool, as_json: bool) -> None:
    """Check the setup, and give the fix for each problem. Exits with 1 if any check fails."""
    found = list(diagnose(config, config_only))
    failed = any(one.verdict == "fail" or (strict and one.verdict != "ok") for one in found)
    if as_json:
        echo_json({"ok": not failed, "checks": [one._asdict() for one in found]})
    else:
        rows = []
        for one in found:
            rows += [[one.verdict, one.check, one.message], *([["", "", f"fix: {one.fix}"]] if one.fix else [])]
        click.echo(table(rows))
    sys.exit(int(failed))
