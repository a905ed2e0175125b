"""Ordering policies by name: ours, and those that other packages add through entry points."""

from slurm_gpu.config.schema import suggestion
from slurm_gpu.errors import UserError
from slurm_gpu.policy.ordering import Fifo, Las, Ordering, Tiresias

ORDERINGS: dict[str, type[Ordering]] = {"fifo": Fifo, "las": Las, "tiresias": Tiresias}


def find_ordering(name: str, live: bool = False) -> type[Ordering]:
    """With `live`, refuse a policy that a daemon cannot run."""
    found = ORDERINGS.get(name)
    if found is None:
        from importlib.metadata import entry_points

        added = entry_points(group="slurm_gpu.ordering")
        if name not in added.names:
            raise UserError(f"unknown policy {name!r}; {suggestion(name, [*ORDERINGS, *added.names])}")
        found = added[name].load()
    if live and found.needs_durations:
        raise UserError(f"policy {name!r} needs each job's true duration, which only the simulator knows")
    return found
