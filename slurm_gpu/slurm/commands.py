"""The `commands` backend: the queue and the nodes through squeue, sinfo and scontrol."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm import shell
from slurm_gpu.slurm.records import Demand, Facts, Holding, Layout, NodeFacts, Queue, Row, Size
from slurm_gpu.slurm.tres import SHARED, Gres, by_type, memory_per_node, parse_gres
from slurm_gpu.slurm.values import duration, hosts, number, numbers, text

_ROW_FIELDS = ("JobArrayID", "JobID", "SubmitTime", "EligibleTime", "PriorityLong", "Name", "Comment")
_SIZE_FIELDS = ("tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket", "tres-alloc")
_FACT_FIELDS = (
    *("State", "Reason", "RestartCnt", "StartTime", "EndTime", "TimeUsed", "NodeList", "UserName", "Account"),
    *("Partition", "QOS", "Nice", "TimeLimit", "NumNodes", "NumTasks", "NumCPUs", "Sockets", "Requeue"),
    *("BatchFlag", "Feature", *_SIZE_FIELDS),
)
_DEMAND_FIELDS = (
    *("MinCPUs", "cpus-per-tres", "mem-per-tres", "tres-alloc", "ReqNodes", "Licenses", "Reservation", "Contiguous"),
    *("tres-per-node", "tres-per-job"),
)
_NODE_FIELDS = (
    *("NodeList", "StateComplete", "Gres", "CPUsState", "Memory", "AllocMem", "features_act", "Reason", "Extra"),
)
_HOLDING = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+) GRES=(\S*)", re.MULTILINE)
# Refusals that only mean that the job has moved on.
JOB_IS_GONE = re.compile("Invalid job id|already finished|already completing or completed", re.IGNORECASE)
# Failures that would meet any job.
OUTAGE = re.compile(
    "contact|connect|communication|timed out|socket|zero bytes|standby|authenticat|protocol|denied|invalid user|fatal",
    re.IGNORECASE,
)


class Commands:
    """Also the base of the pyslurm backend, which falls back on these for what pyslurm cannot express."""

    name = "commands"

    def read_queue(self, gpu_partitions: Collection[str]) -> Queue:
        """Every job. GPU requests are sure to be complete only in `gpu_partitions`."""
        return _read_jobs()

    def read_job(self, job_id: str) -> tuple[Facts, Row] | None:
        """One job, without making slurmctld send the whole queue. None if Slurm has forgotten it."""
        try:
            queue = _read_jobs(f"--jobs={job_id}")
        except SlurmError as error:
            if JOB_IS_GONE.search(str(error)):
                return None
            raise
        return next(((facts, row) for facts, rows in queue.items() for row in rows if row[0] == job_id), None)

    def read_sizes(self, record_numbers: Collection[str]) -> dict[str, Size]:
        # With more than one id squeue fetches the whole queue anyway.
        only = [f"--jobs={next(iter(record_numbers))}"] if len(record_numbers) == 1 else []
        separator, lines = _table("squeue", ("JobID", *_SIZE_FIELDS), "--states=all", "--array", *only)
        sizes: dict[str, Size] = {}
        found = {}
        for line in lines:
            record_number, _, rest = line.partition(separator)
            found[record_number] = sizes.get(rest) or sizes.setdefault(rest, Size(*map(text, rest.split(separator))))
        return found

    def read_demand(self, job_id: str) -> Demand:
        separator, lines = _table("squeue", _DEMAND_FIELDS, "--array", f"--jobs={job_id}")
        if not lines:
            return Demand(obstacle="it has left the queue")
        min_cpus, cpus, memory, totals, required, licences, reservation, contiguous, *gres = map(
            text, lines[0].split(separator)
        )
        excluded = shell.run("squeue", "--all", "--noheader", "--array", f"--jobs={job_id}", "--format=%x")
        obstacles = {
            "it needs a licence": licences,
            "it runs in a reservation": reservation,
            "it needs contiguous nodes": contiguous == "1",
            "it needs a GRES other than GPUs": any(item.name != "gpu" for item in parse_gres(",".join(gres))),
        }
        return Demand(
            min_cpus=number(min_cpus),
            cpus_per_gpu=sum(by_type(parse_gres(cpus)).values()),
            memory=memory_per_node(totals),
            memory_per_gpu=sum(by_type(parse_gres(memory)).values()),
            required_nodes=hosts(required),
            excluded_nodes=hosts(excluded.strip()),
            obstacle=next((words for words, present in obstacles.items() if present), ""),
        )

    def read_nodes(self) -> list[NodeFacts]:
        separator, lines = _table("sinfo", _NODE_FIELDS, "--Node")
        nodes = {}
        for line in lines:
            name, state, gres, cpus, memory, used_memory, features, reason, extra = line.split(separator)
            used_cpus, _, _, all_cpus = map(number, cpus.split("/"))
            nodes[name] = node_facts(
                (name, state, parse_gres(gres)),
                (all_cpus, used_cpus, number(memory), number(used_memory)),
                (text(features).split(","), text(reason), text(extra)),
            )
        return list(nodes.values())

    def read_layouts(self, job_ids: Sequence[str]) -> dict[str, Layout]:
        """What started jobs hold. A job is left out if Slurm no longer says, or if its own text imitates the answer."""
        if not job_ids:
            return {}
        marker = "m" + shell.new_separator()[1:] + "x"
        script = "".join(f"show job {job_id}\nshow hostnames {marker}\n" for job_id in job_ids)
        _, output, errors = shell.attempt("scontrol", "--details", stdin=script)
        _refusals(errors)
        layouts = {}
        for job_id, block in zip(job_ids, output.split(f"\n{marker}\n"), strict=False):
            sections = re.findall(r"^   JOB_GRES=.*\n((?: +Nodes=.*\n)*)", block, re.MULTILINE)
            if len(sections) == 1:
                layouts[job_id] = tuple(
                    Holding(node, tuple(parse_gres(gres)), len(numbers(cpu_ids)), int(memory))
                    for nodes, cpu_ids, memory, gres in _HOLDING.findall(sections[0])
                    for node in hosts(nodes)
                )
        return layouts

    def set_site_factors(self, values: Mapping[str, int]) -> dict[str, str]:
        """In the order given. Returns why, for each job that Slurm refused; a job that has gone is no refusal."""
        if not values:
            return {}
        script = "".join(f"update JobId={job_id} SiteFactor={value}\n" for job_id, value in values.items())
        return _refusals(shell.attempt("scontrol", stdin=script, timeout=30 + len(values) / 20)[2])

    def close(self) -> None:
        pass


@functools.cache
def job_fields() -> tuple[str, ...]:
    return (*_ROW_FIELDS, *_FACT_FIELDS, "Exclusive" if shell.release() >= (26, 5) else "OverSubscribe")


def exclusivity(word: str) -> str:
    """From the value of OverSubscribe, or of Exclusive, which takes its place in Slurm 26.05."""
    if word == "NO":
        return "" if shell.release() >= (26, 5) else "node"
    return word.lower() if word in ("NODE", "USER", "MCS", "TOPO") else ""


def node_facts(
    identity: tuple[str, str, list[Gres]], amounts: tuple[int, int, int, int], notes: tuple[Iterable[str], str, str]
) -> NodeFacts:
    (name, state, gres), (features, reason, extra) = identity, notes
    shared = {kind: total for kind in SHARED if (total := sum(by_type(gres, kind).values()))}
    return NodeFacts(name, state.lower(), by_type(gres), shared, *amounts, frozenset(features), reason, extra)


def _refusals(errors: str) -> dict[str, str]:
    """From the error output of a scontrol that ran many commands. Raises SlurmError if the trouble is not one job's."""
    refused = {}
    for line in errors.splitlines():
        if OUTAGE.search(line):
            raise SlurmError(f"scontrol failed: {line}")
        job = re.search(r"for job (\S+)$|^([\d_+]+): ", line)
        if job and not JOB_IS_GONE.search(line):
            refused[job[1] or job[2]] = line
    return refused


def _table(command: str, fields: Sequence[str], *options: str) -> tuple[str, list[str]]:
    """The field separator and the rows. Names and comments may hold anything, newlines included."""
    separator = shell.new_separator()
    columns = ",".join(f"{field}:0{separator}" for field in fields) + "$"
    # squeue gets the separator in its environment, where no other user can read it.
    arguments = [f"--Format={columns}"] if command == "sinfo" else []
    output = shell.run(
        command, "--all", "--noheader", "--noconvert", *options, *arguments, env={"SQUEUE_FORMAT2": columns}
    )
    *rows, rest = output.split(f"{separator}$\n")
    if rest.strip():
        raise SlurmError(f"{command} printed something unexpected: {rest[:200]}")
    return separator, rows


def _read_jobs(*options: str) -> Queue:
    separator, lines = _table("squeue", job_fields(), "--states=all", "--array", "--sort=i", *options)
    groups: dict[str, list[Row]] = {}
    for line in lines:
        job_id, record_number, submit, eligible, priority, name, comment, common = line.split(separator, 7)
        eligible_time = int(eligible) if eligible.isdecimal() else 0
        row = (job_id, record_number, int(submit), eligible_time, int(priority), name, comment)
        if common in groups:
            groups[common].append(row)
        else:
            groups[common] = [row]
    queue: Queue = {}
    for common, rows in groups.items():
        queue.setdefault(_facts(common.split(separator)), []).extend(rows)
    return queue


def _facts(cells: list[str]) -> Facts:
    state, reason, restarts, start, end, used, nodelist, user, account, partition, qos, nice, limit = cells[:13]
    nodes, tasks, cpus, sockets, requeue, batch = map(number, cells[13:19])
    if state == "PENDING":  # its times are only Slurm's guesses
        start = end = used = nodelist = ""
    return Facts(
        state=state,
        reason=reason,
        restarts=number(restarts),
        start=number(start),
        end=number(end),
        seconds_run=duration(used) or 0,
        nodelist=text(nodelist),
        user=user,
        account=text(account),
        partition=partition,
        qos=text(qos),
        nice=int(nice),
        time_limit=duration(limit),
        nodes=nodes,
        tasks=tasks,
        cpus=cpus,
        sockets=sockets,
        exclusive=exclusivity(cells[25]),
        requeueable=bool(requeue and batch),
        features=text(cells[19]),
        size=Size(*map(text, cells[20:25])),
    )
