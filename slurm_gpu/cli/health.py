"""`slurm-gpu-health`."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from slurm_gpu.cli.common import Commands, config_option, echo_json, json_option
from slurm_gpu.config.health import HealthSettings, load_health_settings
from slurm_gpu.errors import UserError
from slurm_gpu.health import manual
from slurm_gpu.health.findings import Finding, Verdict, worst_first
from slurm_gpu.health.inspection import diagnose, node_name
from slurm_gpu.health.judgement import Look
from slurm_gpu.health.node import check_node
from slurm_gpu.health.readings import dump_readings, load_readings
from slurm_gpu.health.records import plain
from slurm_gpu.text import table

_FAULT_STATUS, _UNCHECKED_STATUS = 3, 4
_STATUSES = f"Exit status: {_FAULT_STATUS} for a fault, {_UNCHECKED_STATUS} if the GPUs could not be checked, else 0."

node_option = click.option(
    "--node", metavar="NAME", default=node_name, help="This node's name in Slurm [default: the short host name]."
)


def _settings(config: str | None, node: str) -> HealthSettings:
    return load_health_settings(config).for_node(node)


def _rows(findings: Sequence[Finding], every_pass: bool) -> list[list[str]]:
    """Like findings share a row, and passes are only named unless all are wanted."""
    gpus: dict[tuple[str, str, str], list[str]] = {}
    troubled = {(found.check, found.gpu) for found in findings if found.verdict is not Verdict.OK}
    for found in worst_first(findings):
        is_plain_pass = found.verdict is Verdict.OK and not found.fleeting
        if not is_plain_pass or (found.check, found.gpu) not in troubled:
            detail = "" if is_plain_pass and not every_pass else str(found._replace(gpu=None))
            gpus.setdefault((found.check, found.verdict, detail), []).append(
                "-" if found.gpu is None else str(found.gpu)
            )
    rows = [[check, ",".join(dict.fromkeys(each)), verdict, detail] for (check, verdict, detail), each in gpus.items()]
    return [["CHECK", "GPUS", "VERDICT", "DETAIL"], *rows]


def _show(look: Look, findings: Sequence[Finding], checked: bool, as_json: bool, every_pass: bool) -> NoReturn:
    verdicts = {found.verdict for found in findings}
    verdict = next((each for each in (Verdict.FAULT, Verdict.WARN) if each in verdicts), Verdict.OK)
    verdict = verdict if checked or verdict is Verdict.FAULT else Verdict.UNCHECKED
    gpus = [
        {"gpu": each.number, "uuid": each.uuid, "model": each.gpu.model, "address": each.gpu.address}
        for each in look.devices
        if each.gpu
    ]
    if as_json:
        found = [plain(each) for each in worst_first(findings)]
        echo_json({"verdict": verdict, "driver": look.readings.driver, "gpus": gpus, "findings": found})
    else:
        if gpus:
            cells = [[str(value) or "-" for value in gpu.values()] for gpu in gpus]
            click.echo(table([["GPU", "UUID", "MODEL", "ADDRESS"], *cells]) + "\n")
        click.echo(table(_rows(findings, every_pass)))
    sys.exit({Verdict.FAULT: _FAULT_STATUS, Verdict.UNCHECKED: _UNCHECKED_STATUS}.get(verdict, 0))


@click.group(cls=Commands)
@click.version_option(package_name="slurm-gpu")
def main() -> None:
    """Check the GPUs of this Slurm node."""


@main.command(epilog=_STATUSES)
@click.argument("snapshot", required=False)
@click.option("--since", metavar="SNAPSHOT", help="An earlier snapshot, against which counters and links are judged.")
@click.option("-v", "--verbose", is_flag=True, help="Give the details of passed checks too.")
@json_option
@node_option
@config_option
def check(snapshot: str | None, since: str | None, verbose: bool, as_json: bool, node: str, config: str | None) -> None:
    """Judge the GPUs now, or as SNAPSHOT recorded them. Changes nothing."""
    settings = _settings(config, node)
    if snapshot:
        look, findings = manual.replay(load_readings(snapshot), load_readings(since) if since else None, settings)
    elif since:
        raise click.UsageError("--since needs a SNAPSHOT to compare with it")
    else:
        look, findings = manual.look_now(node, settings)
    checked = any(device.gpu and not device.gpu.error for device in look.devices) and not look.readings.error
    _show(look, findings, checked, as_json, verbose)


@main.command()
@click.option("-o", "--output", metavar="FILE", default="-", help="Write to this file instead of stdout.")
@node_option
@config_option
def snapshot(output: str, node: str, config: str | None) -> None:
    """Record the readings as JSON, for `check` to replay anywhere."""
    readings = manual.snapshot(node, _settings(config, node))
    with click.open_file(output, "wb") as file:
        file.write(dump_readings(readings))


@main.command("node")
@node_option
@config_option
def node_command(node: str, config: str | None) -> None:
    """Check this node, drain or resume it, and publish its GPUs.

    This is Slurm's HealthCheckProgram. It ends within 60 seconds.
    """
    check_node(node, _settings(config, node))


@main.command(epilog=_STATUSES)
@click.option("--level", type=click.IntRange(1, 4), default=1, help="1 takes seconds, 2 about 2 minutes, 3 about 15.")
@click.option("--gpu", "numbers", type=int, multiple=True, help="Slurm's index of a GPU to test [default: all].")
@json_option
@node_option
@config_option
def diag(level: int, numbers: tuple[int, ...], as_json: bool, node: str, config: str | None) -> None:
    """Run DCGM's diagnostic and judge it by error id. Drain the node first for levels above 1."""
    settings = _settings(config, node)
    look, findings = manual.look_now(node, settings)
    if unknown := set(numbers) - {device.number for device in look.devices}:
        raise UserError(f"this node has no GPU {min(unknown)}")
    devices = [device for device in look.devices if not numbers or device.number in numbers]
    if level > 1 and (busy := manual.in_use(devices, node, settings)):
        raise UserError(f"GPU {busy[0]} is in use, and level {level} would disturb that work; choose others with --gpu")
    found = diagnose(look, devices, level, None, settings)
    checked = any(each.verdict is not Verdict.UNCHECKED for each in found)
    found += (each for each in findings if each.check in ("driver", "device") and each.verdict is not Verdict.OK)
    _show(look, found, checked, as_json, every_pass=True)


@main.command()
@node_option
@config_option
def forget(node: str, config: str | None) -> None:
    """Forget learned link counts and past faults, after a repair."""
    if problems := manual.forget(node, _settings(config, node)).problems:
        raise UserError("\n".join(problems))
