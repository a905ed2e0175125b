"""Whether an association or QOS limit would stop a job. Slurm itself finds out only once nodes are free."""

import re
from collections.abc import Iterator, Mapping

from slurm_gpu.model import Request
from slurm_gpu.slurm import shell
from slurm_gpu.slurm.site import Site

_LIMIT = re.compile(r"\b((?:Grp|Max)(?:Jobs|TRES(?:Run)?(?:Mins)?)(?:PJ|PU|PA)?)=(\S+)")


def read_limits(site: Site) -> str:
    if "limits" not in site.setting("AccountingStorageEnforce"):
        return ""
    return shell.run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")


def limit_in_the_way(request: Request, site: Site, listing: str) -> str:
    """The name of a limit in `read_limits`'s listing that the job would pass if it started now, or nothing."""
    nodes = len(request.parts)
    needs = {
        "": 1,
        "node": nodes,
        "cpu": request.cpus_per_node * nodes,
        "mem": request.memory_per_node * nodes,
        "gres/gpu": request.gpus,
        f"gres/gpu:{request.gpu_type}": request.gpus,
    }
    for limits in (*_association_limits(listing, request), *_qos_limits(listing, request, site)):
        if name := _passed(limits, needs, (request.time_limit or 0) / 60):
            return name
    return ""


def _association_limits(listing: str, request: Request) -> Iterator[str]:
    """The user's own records, then each account up to the root."""
    records = re.findall(r"^ClusterName=\S+ Account=(\S+) UserName=([^\s(]*)\S* Partition=(\S*) (.*)", listing, re.M)
    for account, user, partition, limits in records:
        if (account, user) == (request.account, request.user) and partition in ("", *request.partition.split(",")):
            yield limits
    accounts = {account: limits for account, user, _, limits in records if not user}
    account = request.account
    while limits := accounts.pop(account, ""):
        yield limits
        parent = re.search(r"ParentAccount=([^\s(]*)", limits)
        account = parent[1] if parent else ""


def _qos_limits(listing: str, request: Request, site: Site) -> Iterator[str]:
    partitions = (site.partitions.get(name) for name in request.partition.split(","))
    for name in {request.qos, *(partition.qos for partition in partitions if partition)}:
        if found := re.search(rf"^QOS={re.escape(name)}\(\d+\) (.*?)Account Limits(.*?)User Limits(.*)", listing, re.M):
            yield found[1]
            for section, owner in ((found[2], request.account), (found[3], request.user)):
                yield from re.findall(rf"(?:^|[\s=,}}]){re.escape(owner)}(?:\(\d+\))?=\{{([^}}]*)", section)


def _passed(limits: str, needs: Mapping[str, float], minutes: float) -> str:
    for name, amounts in _LIMIT.findall(limits):
        for tres, most, used in re.findall(r"(?:^|,)(?:([^=,]+)=)?(\d+)(?:\((\d+)\))?", amounts):
            if int(used or 0) + needs.get(tres, 0) * (minutes if "Mins" in name else 1) > int(most):
                return str(name)
    return ""
