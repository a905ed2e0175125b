"""`status`, `queue`, `explain` and `rounds`."""

import time

import click

from slurm_gpu.admin import views
from slurm_gpu.cli.common import config_option, echo_json, json_option
from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.text import printable, span, table


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))


def _names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> set[str]:
    return {name for value in values for name in value.split(",")}


@click.command()
@config_option
@json_option
def status(config: str | None, as_json: bool) -> None:
    """Show the daemon's state and how each pool of GPUs is used."""
    view = views.status(load_scheduler_settings(config))
    if as_json:
        return echo_json(view)
    state = ("running" if view["daemon_running"] else "not running") + (", paused" if view["paused"] else "")
    last = f"{view['round']}, {span(time.time() - view['last_round']['time'])} ago" if view["round"] else "none yet"
    rows = [["daemon", state], ["round", last], *([key, view[key]] for key in ("policy", "mode", "backend"))]
    rows.append(["raised", f"{view['raised_jobs']} jobs"])
    rows += [["evicting", f"{', '.join(h['victims'])} for {h['job_id']} ({h['stage']})"] for h in view["handovers"]]
    click.echo(table(rows))
    if view["pools"]:
        counts = ("gpus", "busy", "free", "stranded", "waiting_jobs", "waiting_gpus")
        rows = [
            [pool["pool"], pool["gpu_type"], *(f"{pool[key]:g}" for key in counts), span(pool["longest_wait_s"])]
            for pool in view["pools"]
        ]
        click.echo("\n" + table([["POOL", "TYPE", *map(str.upper, counts), "LONGEST_WAIT"], *rows]))
        if any(pool["stranded"] for pool in view["pools"]):
            click.echo("Stranded GPUs are free, but no waiting job can use them.")
    for warning in view["warnings"]:
        click.echo(f"warning: {printable(warning)}")


@click.command()
@config_option
@click.option("-u", "--user", "users", multiple=True, callback=_names, help="Only these users, comma-separated.")
@click.option("-p", "--partition", "partitions", multiple=True, callback=_names, help="Only these partitions.")
@click.option("-j", "--jobs", "job_ids", multiple=True, callback=_names, help="Only these jobs.")
@click.option("-h", "--noheader", is_flag=True, help="Leave out the header.")
@json_option
def queue(
    config: str | None, users: set[str], partitions: set[str], job_ids: set[str], noheader: bool, as_json: bool
) -> None:
    """List GPU jobs in the policy's order."""
    entries = views.queue(load_scheduler_settings(config), users, partitions)
    if job_ids:
        entries = [
            e for e in entries if e["job_id"] in job_ids or e["job_id"].replace("+", "_").split("_")[0] in job_ids
        ]
    if as_json:
        return echo_json({"jobs": entries})
    header = ["JOBID", "PARTITION", "USER", "STATE", "GPUS", "TYPE", "PLACE", "RAISED", "OWNER_GPU_H", "WAITED", "NAME"]
    rows = [
        [
            *(entry["job_id"], entry["partition"], entry["user"], entry["state"], f"{entry['gpus']:g}"),
            *(entry["gpu_type"], str(entry["place"] or "-"), str(entry["site_factor"] or "-")),
            f"{entry['owner_gpu_seconds'] / 3600:.2f}",
            span(entry["waited_s"]) if entry["place"] else "-",
            entry["name"][:80],
        ]
        for entry in entries
    ]
    if rows or not noheader:
        click.echo(table(rows if noheader else [header, *rows]))


@click.command()
@click.argument("job_id")
@config_option
@json_option
def explain(job_id: str, config: str | None, as_json: bool) -> None:
    """Say why a job stands where it does."""
    entry = views.explain(load_scheduler_settings(config), job_id)
    if as_json:
        return echo_json(entry)
    lines = [f"Job {entry['job_id']} ({entry['name']}) of {entry['user']}, {entry['gpus']:g} GPUs", *entry["why"]]
    if entry["gpus"]:
        if entry["allocated_s"]:
            lines.append(
                f"Allocated for {span(entry['allocated_s'])} ({entry['attained_gpu_seconds']:,.0f} GPU-seconds), "
                f"of which about {span(entry['lost_to_restarts_s'])} was lost to restarts ({entry['restarts']})."
            )
        why_not = entry["not_preemptible_because"]
        lines.append(f"It cannot be preempted: {why_not}." if why_not else "It can be preempted.")
        lines += [f"{_when(p['time'])} preempted, as {p['cause']}: {p['outcome']}." for p in entry["preemptions"]]
    click.echo("\n".join(map(printable, lines)))


@click.command()
@config_option
@json_option
def rounds(config: str | None, as_json: bool) -> None:
    """List the saved rounds."""
    saved = views.rounds(load_scheduler_settings(config))
    if as_json:
        return echo_json({"rounds": saved})
    keys = ("policy", "waiting", "running", "raised", "writes", "evictions", "seconds")
    rows = [
        [
            str(one["round"]),
            "damaged" if "damaged" in one else _when(one["time"]),
            *(str(one.get(k, "-")) for k in keys),
        ]
        for one in saved
    ]
    click.echo(table([["ROUND", "TIME", *map(str.upper, keys)], *rows]))
