"""Policies by name: ours, and those that other packages add through entry points."""

from collections.abc import Mapping
from typing import TypeVar

from slurm_gpu.config.schema import suggestion
from slurm_gpu.errors import UserError
from slurm_gpu.policy.adaptive import Adaptive
from slurm_gpu.policy.admission import Admission, LoadBased
from slurm_gpu.policy.optimus import Optimus
from slurm_gpu.policy.ordering import FairShare, Fifo, Las, Ordering
from slurm_gpu.policy.placement import Consolidated, FirstFit, Packed, Placement, Random
from slurm_gpu.policy.qssf import Qssf
from slurm_gpu.policy.shortest import Oracle, Sjf, Srtf
from slurm_gpu.policy.tiresias import Tiresias, TiresiasGittins
from slurm_gpu.policy.variability import Pal, PmFirst

ORDERINGS: dict[str, type[Ordering]] = {
    "adaptive": Adaptive,
    "fifo": Fifo,
    "fairshare": FairShare,
    "las": Las,
    "tiresias": Tiresias,
    "tiresias-gittins": TiresiasGittins,
    "srtf": Srtf,
    "qssf": Qssf,
    "sjf": Sjf,
    "oracle": Oracle,
    "optimus": Optimus,
}
ADMISSIONS: dict[str, type[Admission]] = {"all": Admission, "load": LoadBased}
PLACEMENTS: dict[str, type[Placement]] = {
    "consolidated": Consolidated,
    "first-fit": FirstFit,
    "packed": Packed,
    "random": Random,
    "pm-first": PmFirst,
    "pal": Pal,
}

Policy = TypeVar("Policy")


def find_ordering(name: str, live: bool = False) -> type[Ordering]:
    """With `live`, refuse a policy that a daemon cannot run."""
    found = _find(name, ORDERINGS, "slurm_gpu.ordering", "policy")
    if live and found.needs_durations:
        raise UserError(f"policy {name!r} needs each job's true duration, which only the simulator knows")
    if live and found is FairShare:
        raise UserError(f"policy {name!r} is Slurm's own order: set PriorityWeightFairshare and run no daemon")
    return found


def find_admission(name: str) -> type[Admission]:
    return _find(name, ADMISSIONS, "slurm_gpu.admission", "admission policy")


def find_placement(name: str) -> type[Placement]:
    return _find(name, PLACEMENTS, "slurm_gpu.placement", "placement")


def _find(name: str, ours: Mapping[str, Policy], group: str, kind: str) -> Policy:
    if name in ours:
        return ours[name]
    from importlib.metadata import entry_points

    added = entry_points(group=group)
    if name not in added.names:
        raise UserError(f"unknown {kind} {name!r}; {suggestion(name, [*ours, *added.names])}")
    try:
        found: Policy = added[name].load()
    except (ImportError, AttributeError) as error:
        raise UserError(f"cannot load the {kind} {name!r} from {added[name].value}: {error}") from error
    return found
