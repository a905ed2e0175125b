"""Reading the cluster."""

import time

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm import control
from slurm_gpu.slurm.backend import Backend
from slurm_gpu.slurm.clock import ControllerClock
from slurm_gpu.slurm.limits import Limits, limit_is_doubtful
from slurm_gpu.slurm.pools import Pools
from slurm_gpu.slurm.reading import Reading
from slurm_gpu.slurm.records import Layout, Queue
from slurm_gpu.slurm.requests import Interpreter
from slurm_gpu.slurm.site import Site, read_site

SITE_KEPT_SECONDS = 60.0


class Reader:
    """Reads the cluster again and again, keeping what changes slowly."""

    def __init__(self, backend: Backend, settings: SchedulerSettings) -> None:
        self.backend, self.settings = backend, settings
        self._site: Site | None = None
        self._site_read = 0.0
        self._clock = ControllerClock()
        self._limits: Limits | None = None
        self._layouts: dict[tuple[str, int], tuple[str, Layout]] = {}

    def site(self) -> Site:
        if self._site is None or time.monotonic() - self._site_read > SITE_KEPT_SECONDS:
            self._site, self._site_read, self._limits = read_site(), time.monotonic(), None
        return self._site

    def read(self) -> Reading:
        """Raises SlurmError rather than return less than the whole picture."""
        began = time.monotonic()
        try:
            reading = self._read()
            if self._site_read < began and _site_is_outdated(reading):
                self._site = None
                reading = self._read()
        except SlurmError:
            self._site, self._clock = None, ControllerClock()  # it may come back changed, or on another machine
            raise
        return reading

    def _read(self) -> Reading:
        site, nodes = self.site(), self.backend.read_nodes()
        interpreter = Interpreter(self.settings, site, Pools(site, nodes))
        now, local_time = self._clock.now(), time.time()
        queue = self.backend.read_queue(interpreter.pools.partitions)
        if self._limits is None and any(map(limit_is_doubtful, queue)):
            self._limits = Limits(site)
        layouts = self._read_layouts(queue, interpreter)
        return Reading(now, local_time, site, interpreter, queue, nodes, layouts, self._limits)

    def _read_layouts(self, queue: Queue, interpreter: Interpreter) -> dict[str, Layout]:
        """A run's layout is read once, and kept while Slurm lists the run."""
        kept, new = {}, {}
        for facts, rows in queue.items():
            holds_nodes = facts.state in ("RUNNING", "SUSPENDED")
            for row in rows if facts.start else ():
                key = (row[0], facts.start)
                # A job that shrinks changes its node list, but so does one that is leaving its nodes.
                if key in self._layouts and (not holds_nodes or self._layouts[key][0] == facts.nodelist):
                    kept[key] = self._layouts[key]
                elif holds_nodes:
                    request = interpreter.request(facts)
                    if request.gpus or (request.whole_nodes and request.pool):
                        new[key] = facts.nodelist
        read = self.backend.read_layouts([job_id for job_id, _ in new])
        self._layouts = kept | {key: (nodelist, read.get(key[0], ())) for key, nodelist in new.items()}
        return {job_id: layout for (job_id, _), (_, layout) in self._layouts.items()}


def _site_is_outdated(reading: Reading) -> bool:
    """Whether some job is in a QOS or partition that is newer than what we know."""
    site = reading.site
    return any(
        (site.has_accounting and facts.qos and facts.qos not in site.qos_priorities)
        or not site.partitions.keys() >= set(facts.partition.split(","))
        for facts in reading.queue
        if facts.state == "PENDING"
    )


def add_reservations(reading: Reading) -> None:
    """Note when each node is next reserved. Only preemption needs this, so it is not part of every read."""
    starts: dict[str, float] = {}
    for start, nodes in control.read_reservations().values():
        for node in nodes:
            starts[node] = min(start, starts.get(node, start))
    reading.reserved_from = starts
