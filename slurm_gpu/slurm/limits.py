"""Whether an association or QOS limit would stop a job."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from slurm_gpu.model import Request
from slurm_gpu.slurm import shell
from slurm_gpu.slurm.records import Facts
from slurm_gpu.slurm.site import Site
from slurm_gpu.slurm.values import user_name

_LIMIT = re.compile(r"\b((?:Grp|Max)(?:Jobs|TRES(?:Run)?(?:Mins)?)(?:PJ|PU|PA)?)=(\S+)")
_ASSOCIATION = re.compile(r"^ClusterName=\S+ Account=(\S+) UserName=([^\s(]*)\S* Partition=(\S*) (.*)", re.MULTILINE)
_QOS = re.compile(r"^QOS=(\S+)\(\d+\) (.*?)Account Limits(.*?)User Limits(.*)", re.MULTILINE)
_MEMBER = re.compile(r" ([^\s(={]+)(?:\(\d+\))?=\{([^}]*)")


def limit_is_doubtful(facts: Facts) -> bool:
    """While a `--gpus` job cannot be placed, Slurm may count all of a node's GPUs against its limits."""
    blamed = re.search("GRES(PerUser|PerAccount|PerJob)?$", facts.reason)
    return facts.state == "PENDING" and blamed is not None and "gpu" not in facts.size.per_node


class Limits:
    """The limits and their use, as slurmctld has them now."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._of_association: dict[tuple[str, str, str], str] = {}
        self._of_qos: dict[tuple[str, str, str], list[str]] = defaultdict(list)  # by QOS, account and user
        if "limits" not in site.setting("AccountingStorageEnforce"):
            return
        listing = shell.run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")
        for account, user, partition, limits in _ASSOCIATION.findall(listing):
            self._of_association[account, user, partition] = limits
        for qos, limits, accounts, users in _QOS.findall(listing):
            self._of_qos[qos, "", ""].append(limits)
            for account, its_limits in _MEMBER.findall(accounts):
                self._of_qos[qos, account, ""].append(its_limits)
            for user, its_limits in _MEMBER.findall(users):  # Slurm 22.05 gives only the uid
                self._of_qos[qos, "", user_name(int(user)) if user.isdecimal() else user].append(its_limits)

    def in_the_way(self, request: Request) -> str:
        """The name of a limit that the job would pass if it started now, or nothing."""
        nodes = max(1, len(request.parts))
        needs = {
            "": 1,
            "node": nodes,
            "cpu": request.cpus_per_node * nodes,
            "mem": request.memory_per_node * nodes,
            "gres/gpu": request.gpus,
            f"gres/gpu:{request.gpu_type}": request.gpus,
        }
        minutes = (request.time_limit or 0) / 60
        return next(filter(None, (_passed(limits, needs, minutes) for limits in self._applying_to(request))), "")

    def _applying_to(self, request: Request) -> Iterator[str]:
        names = request.partition.split(",")
        for partition in ("", *names):
            yield self._of_association.get((request.account, request.user, partition), "")
        account = request.account
        while limits := self._of_association.get((account, "", "")):
            yield limits
            parent = re.search(r"ParentAccount=([^\s(]*)", limits)
            account = parent[1] if parent else ""
        for qos in {request.qos, *(self._site.partitions[name].qos for name in names if name in self._site.partitions)}:
            for member in (("", ""), (request.account, ""), ("", request.user)):
                yield from self._of_qos.get((qos, *member), ())


def _passed(limits: str, needs: Mapping[str, float], minutes: float) -> str:
    for name, amounts in _LIMIT.findall(limits):
        for tres, most, used in re.findall(r"(?:^|,)(?:([^=,]+)=)?(\d+)(?:\((\d+)\))?", amounts):
            if int(used or 0) + needs.get(tres, 0) * (minutes if "Mins" in name else 1) > int(most):
                return str(name)
    return ""
