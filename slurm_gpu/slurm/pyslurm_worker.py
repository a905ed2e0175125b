"""The process in which pyslurm runs. It holds the GIL in every call and can exit on import, so it lives apart.

It reads pickled (function name, arguments) from standard input, and answers each with (succeeded, value).
"""

import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Any

from slurm_gpu.slurm.commands import JOB_IS_GONE, OUTAGE, exclusivity, node_facts
from slurm_gpu.slurm.records import Facts, Holding, Layout, NodeFacts, Queue, Row, Size
from slurm_gpu.slurm.tres import Gres, parse_gres
from slurm_gpu.slurm.values import numbers, user_name

_NOT_RUN = (0, 0, 0, "")
pyslurm: Any = None


def hello() -> str:
    global pyslurm
    import pyslurm

    return str(pyslurm.__version__)


def read_queue() -> tuple[Queue, dict[str, Layout]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    layouts = {}
    for job in pyslurm.Jobs.load().values():
        try:
            texts = job.name, job.comment, job.account, job.constraints
        except UnicodeDecodeError:
            texts = _text(job, "name"), _text(job, "comment"), _text(job, "account"), [_text(job, "constraints")]
        try:
            gres = tuple(job.gres_per_node.items())
        except (IndexError, ValueError):  # `--gres=gpu`, with no count, in 22.5
            gres = ()
        state, record_number = job.state, str(job.id)
        run = _NOT_RUN if state == "PENDING" else (job.start_time, job.end_time, job.run_time, job.allocated_nodes)
        common = (
            *(state, job.state_reason, job.requeue_count, run, job.user_id, texts[2], job.partition, job.qos),
            *(job.nice, job.time_limit, job.num_nodes, job.ntasks, job.cpus, job.sockets_per_node),
            *(job.resource_sharing, job.is_requeueable and job.is_batch_job, tuple(texts[3]), gres),
        )
        row = (
            record_number,
            job.submit_time,
            job.eligible_time or 0,
            job.priority or 0,
            texts[0] or "",
            texts[1] or "",
        )
        rows = groups.setdefault(common, [])
        # Task 0 and offset 0 read as None.
        if array_id := job.array_id:
            waiting = job.array_tasks_waiting
            rows += [
                (f"{array_id}_{task}", *row) for task in (numbers(waiting) if waiting else [job.array_task_id or 0])
            ]
        elif leader := job.heterogeneous_id:
            rows.append((f"{leader}+{job.heterogeneous_offset or 0}", *row))
        else:
            rows.append((record_number, *row))
        if state in ("RUNNING", "SUSPENDED") and (layout := _layout(job)):
            layouts[rows[-1][0]] = layout
    queue: Queue = {}
    for common, rows in groups.items():
        queue.setdefault(_facts(*common), []).extend(rows)
    return queue, layouts


def _text(job: Any, name: str) -> str:
    try:
        value = getattr(job, name)
    except UnicodeDecodeError as error:
        return bytes(error.object).decode(errors="replace")
    return ",".join(value) if isinstance(value, list) else value or ""


def _facts(state: str, reason: str | None, restarts: int, run: tuple[Any, ...], uid: int, *rest: Any) -> Facts:
    account, partition, qos, nice, minutes, nodes, tasks, cpus, sockets, sharing, requeueable, features, gres = rest
    start, end, seconds_run, nodelist = run
    return Facts(
        state=state,
        reason=reason or "None",
        restarts=restarts,
        start=start or 0,
        end=end or 0,
        seconds_run=seconds_run or 0,
        nodelist=nodelist or "",
        user=user_name(uid),
        account=account or "",
        partition=partition or "",
        qos=qos or "",
        nice=nice or 0,
        time_limit=minutes * 60 if isinstance(minutes, int) else None,
        nodes=nodes or 1,
        tasks=tasks,
        cpus=cpus,
        sockets=sockets or 0,
        exclusive=exclusivity(sharing),
        requeueable=bool(requeueable),
        features=",".join(features),
        size=Size(per_node=_spell(gres)),
    )


def _spell(gres: Any) -> str:
    """Back to Slurm's spelling. Keys are `gpu:a100` in 22.5 and `gres/gpu:a100` later."""
    return ",".join(f"{name}:{count}" for name, count in gres)


def _layout(job: Any) -> Layout:
    try:
        return tuple(
            Holding(node, _held_gres(held["gres"]), len(numbers(held["cpu_ids"] or "")), held["memory"] or 0)
            for node, held in job.get_resource_layout_per_node().items()
        )
    except (IndexError, TypeError, ValueError):  # a spelling that pyslurm does not know; scontrol is asked instead
        return ()


def _held_gres(gres: Mapping[str, Any]) -> tuple[Gres, ...]:
    # The count is text in 22.5 and a number later; int() refuses whatever else a misreading leaves there.
    spelled = (f"{name}:{int(held['count'])}(IDX:{held['indexes']})" for name, held in gres.items())
    return tuple(parse_gres(",".join(spelled)))


def read_nodes() -> list[NodeFacts] | None:
    """None if pyslurm cannot parse some node's GRES."""
    try:
        return [
            node_facts(
                (node.name, node.state, parse_gres(_spell(node.configured_gres.items()))),
                (node.effective_cpus or 0, node.allocated_cpus or 0, node.real_memory or 0, node.allocated_memory or 0),
                (node.active_features, node.reason or "", node.extra or ""),
            )
            for node in pyslurm.Nodes.load().values()
        ]
    except (IndexError, ValueError):
        return None


def set_site_factors(values: Mapping[str, int]) -> dict[str, str]:
    refused = {}
    for record_number, value in values.items():
        try:
            # As text, because the number 0 is silently ignored.
            pyslurm.Job(int(record_number)).modify(pyslurm.JobSubmitDescription(site_factor=str(value)))
        except pyslurm.RPCError as error:
            if OUTAGE.search(str(error)):
                raise
            if not JOB_IS_GONE.search(str(error)):
                refused[record_number] = str(error)
    return refused


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # the daemon still needs us while it stops; we end with its pipe
    gc.disable()  # each read makes many tuples and no cycles
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    functions: dict[str, Callable[..., Any]] = {
        f.__name__: f for f in (hello, read_queue, read_nodes, set_site_factors)
    }
    try:
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                pickle.dump((True, functions[name](*arguments)), answers)
            except Exception as error:
                pickle.dump((False, f"{type(error).__name__}: {error}"), answers)
            answers.flush()
            gc.collect()
    except (EOFError, BrokenPipeError):
        os._exit(0)


if __name__ == "__main__":
    main()
