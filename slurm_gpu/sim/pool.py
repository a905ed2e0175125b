"""A set of nodes that jobs cannot leave, and the shapes that jobs take on it."""

from collections.abc import Sequence
from random import Random

from slurm_gpu.policy.free import Allocation, FreeGpus, Host, Shape
from slurm_gpu.policy.placement import Placement
from slurm_gpu.sim.task import Task
from slurm_gpu.sim.workload import TraceJob


class Pool:
    def __init__(self, hosts: Sequence[Host], placement: type[Placement], spread_penalty: float, chance: Random):
        self.name = hosts[0].pool
        self.hosts = hosts
        self.free = FreeGpus(hosts)
        self.placement = placement(self.free, spread_penalty, chance)
        self.uniform = spread_penalty == 1 and all(host.speed == 1 and not host.slowdowns for host in hosts)
        self.running: dict[Task, None] = {}
        self._shapes: dict[tuple[int, int, str, str], Shape | None] = {}

    def place(self, shape: Shape, nodes: int = -1) -> Allocation | None:
        if shape.gpus > self.free.total:
            return None
        return self.placement.place(shape, nodes & self.free.nodes_of_type[shape.gpu_type])

    def shape_of(self, job: TraceJob) -> Shape | None:
        """None if the pool could never hold it."""
        key = job.gpus, job.nodes, job.gpu_type, job.job_class
        if key not in self._shapes:
            # A cluster that was described without types takes jobs of any.
            gpu_type = job.gpu_type if len(self.free.nodes_of_type) > 1 else ""
            sizes = sorted((host.gpus for host in self.hosts if gpu_type in ("", host.gpu_type)), reverse=True)
            parts = _split(job.gpus, job.nodes, sizes)
            self._shapes[key] = Shape(job.gpus, parts, gpu_type, job.job_class) if parts else None
        return self._shapes[key]


def _split(gpus: int, nodes: int, sizes: Sequence[int]) -> tuple[int, ...]:
    """GPUs on each node: evenly over `nodes` where that fits, else on as few as hold them. Empty if none do."""
    if 0 < nodes <= min(gpus, len(sizes)):
        even = tuple(gpus // nodes + (node < gpus % nodes) for node in range(nodes))
        if all(part <= size for part, size in zip(even, sizes, strict=False)):
            return even
    parts = []
    for size in sizes:
        parts.append(min(size, gpus))
        gpus -= size
        if gpus <= 0:
            return tuple(parts)
    return ()
