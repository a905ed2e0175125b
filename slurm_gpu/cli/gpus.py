"""`slurm-gpu-sched gpus`."""

from contextlib import closing

import click

from slurm_gpu.admin.gpus import gpu_rows, impossible_requests, reporting_problems
from slurm_gpu.cli.common import config_option, echo_json, json_option
from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.errors import UserError
from slurm_gpu.slurm.backend import open_backend
from slurm_gpu.slurm.reader import Reader
from slurm_gpu.slurm.values import hosts
from slurm_gpu.text import printable, table

_HEADER = ["NODE", "GPU", "TYPE", "HEALTH", "JOBS", "USERS", "UUID", "MODEL", "NOTE"]


@click.command()
@click.option("-w", "--nodelist", metavar="NODES", help="Only these nodes, as gpu[01-08].")
@click.option("--problems", is_flag=True, help="Only GPUs whose health is not ok.")
@click.option("--noheader", is_flag=True, help="Leave out the header line.")
@json_option
@config_option
def gpus(nodelist: str | None, problems: bool, noheader: bool, as_json: bool, config: str | None) -> None:
    """List every GPU with its UUID, health and job."""
    settings = load_scheduler_settings(config)
    with closing(open_backend(settings.backend)) as backend:
        reading = Reader(backend, settings).read()
    snapshot, nodes = reading.snapshot(), reading.nodes
    if nodelist:
        wanted = set(hosts(nodelist))
        if unknown := wanted - {node.name for node in nodes}:
            raise UserError(f"Slurm has no node {min(unknown)}")
        nodes = [node for node in nodes if node.name in wanted]
    rows = [row for row in gpu_rows(nodes, snapshot) if not problems or row.health != "ok"]
    warnings = [*impossible_requests(reading.nodes, snapshot), *reporting_problems(nodes, snapshot.time)]
    if as_json:
        echo_json({"gpus": [row._asdict() for row in rows], "warnings": warnings})
    elif rows or not noheader:
        cells = [
            [row.node, str(row.gpu), row.type, row.health, ",".join(row.jobs), ",".join(row.users), row.uuid, row.model]
            for row in rows
        ]
        lines = [[*(cell or "-" for cell in line), row.note] for line, row in zip(cells, rows, strict=True)]
        click.echo(table(lines if noheader else [_HEADER, *lines]))
    for warning in warnings:
        click.echo(f"WARNING: {printable(warning)}", err=True)
