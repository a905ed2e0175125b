"""The site's slow-changing settings, and the room that its priority weights leave us."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from slurm_gpu.slurm import shell
from slurm_gpu.slurm.values import hosts, number, record, text

NO_LIMIT = 2_000_000_000


class Partition(NamedTuple):
    nodes: tuple[str, ...]
    tier: int
    factor: int
    exclusive: str
    qos: str


@dataclass(frozen=True)
class Site:
    config: Mapping[str, str]  # keys in lower case
    partitions: Mapping[str, Partition]
    qos_priorities: Mapping[str, int]

    def setting(self, key: str) -> str:
        return text(self.config.get(key.lower(), ""))

    def option(self, key: str, name: str) -> str | None:
        """One item of a comma-separated setting: its value, empty for a bare flag, None if absent."""
        match = re.search(rf"(?:^|,)\s*{name}(?:=([^,]*))?(?:,|$)", self.setting(key), re.IGNORECASE)
        return None if match is None else match[1] or ""

    def settings(self, key: str) -> list[str]:
        """A setting that may be given several times, as Prolog can from Slurm 24.05."""
        return [value for name, value in self.config.items() if name.partition("[")[0] == key.lower() and text(value)]

    def seconds(self, key: str) -> int:
        return number(self.setting(key).partition(" ")[0])

    def weight(self, factor: str) -> int:
        return number(self.setting(f"PriorityWeight{factor}"))

    @property
    def has_accounting(self) -> bool:
        return "slurmdbd" in self.setting("AccountingStorageType")

    @property
    def accounts_gpus(self) -> bool:
        return self.has_accounting and "gres/gpu" in self.setting("AccountingStorageTRES").split(",")

    @property
    def appends_output(self) -> bool:
        return self.setting("JobFileAppend").lower() in ("1", "yes")

    @property
    def tracks_memory(self) -> bool:
        return "MEMORY" in self.setting("SelectTypeParameters").upper()

    @property
    def queue_depth(self) -> int:
        return number(self.option("SchedulerParameters", "default_queue_depth") or "100")

    @property
    def requeue_delay(self) -> int:
        delay = self.option("SchedulerParameters", "requeue_delay") or self.option("AuthInfo", "cred_expire")
        return number(delay or "120")

    @cached_property
    def noise(self) -> int:
        """The most that age, size, fair-share and the like can add to a priority."""
        tres = sum(map(int, re.findall(r"=(\d+)", self.setting("PriorityWeightTRES"))))
        return tres + sum(map(self.weight, ("Age", "Assoc", "FairShare", "JobSize")))

    def offset(self, partition: str, qos: str) -> int:
        """What the QOS and partition weights give a job."""
        return int(self._qos_points.get(qos, 0) + self._partition_points.get(partition, 0))

    def tier(self, partition: str, qos: str) -> int:
        """Higher only where Slurm is sure to put the job first."""
        found = self.partitions.get(partition)
        return (found.tier if found else 0) * 10_000 + bisect_right(self._tier_floors, self.offset(partition, qos))

    @cached_property
    def room(self) -> int:
        """The most we can add without overturning an order that the QOS and partition weights guarantee."""
        offsets, room = self._offsets, NO_LIMIT
        for offset in offsets:
            above = bisect_right(offsets, offset + self.noise)
            if above < len(offsets):
                room = min(room, offsets[above] - offset - self.noise - 2)
        return max(0, room)

    @cached_property
    def _offsets(self) -> list[int]:
        qos, partitions = (set(points.values()) or {0} for points in (self._qos_points, self._partition_points))
        return sorted({int(one + other) for one in qos for other in partitions})

    @cached_property
    def _tier_floors(self) -> list[int]:
        return [high for low, high in pairwise(self._offsets) if high - low > self.noise]

    @cached_property
    def _qos_points(self) -> dict[str, float]:
        return self._points(self.qos_priorities, "QOS", "NO_NORMAL_QOS")

    @cached_property
    def _partition_points(self) -> dict[str, float]:
        factors = {name: partition.factor for name, partition in self.partitions.items()}
        return self._points(factors, "Partition", "NO_NORMAL_PART")

    def _points(self, factors: Mapping[str, int], weight: str, raw_flag: str) -> dict[str, float]:
        raw = self.option("PriorityFlags", f"(?:NO_NORMAL_ALL|{raw_flag})") is not None
        scale = 1 if raw else max([1, *factors.values()])
        return {name: self.weight(weight) * factor / scale for name, factor in factors.items()}


def _read_config() -> dict[str, str]:
    listing = shell.run("scontrol", "show", "config").replace("Configuration data as of", "NOW =")
    return {
        key.lower(): value.strip() for key, value in reversed(re.findall(r"^(\S+) += ?(.*)$", listing, re.MULTILINE))
    }


def read_controller_start() -> tuple[int, int]:
    """When slurmctld started, and how many seconds ago that is."""
    config = _read_config()
    return number(config["boot_time"]), number(config["now"]) - number(config["boot_time"])


def read_site() -> Site:
    config = _read_config()
    partitions = {}
    for fields in map(record, shell.run("scontrol", "--all", "--oneliner", "show", "partition").splitlines()):
        if "PartitionName" in fields:
            partitions[fields["PartitionName"]] = Partition(
                nodes=hosts(fields["Nodes"]),
                tier=number(fields["PriorityTier"]),
                factor=number(fields["PriorityJobFactor"]),
                exclusive=_partition_exclusivity(fields),
                qos=text(fields.get("QoS", "")),
            )
    qos = {}
    if Site(config, {}, {}).has_accounting:
        # From slurmctld's cache, so that it works while slurmdbd is down.
        listing = shell.run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=qos")
        qos = {
            name: int(priority) for name, priority in re.findall(r"^QOS=(\S+)\(\d+\) .*? Priority=(\d+)", listing, re.M)
        }
    return Site(config, partitions, qos)


def _partition_exclusivity(fields: Mapping[str, str]) -> str:
    if fields.get("OverSubscribe") == "EXCLUSIVE" or fields.get("Exclusive") == "NODE":
        return "node"
    return "user" if fields.get("ExclusiveUser") == "YES" or fields.get("Exclusive") in ("USER", "TOPO") else ""
