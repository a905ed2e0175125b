"""Reading and updating one node, from that node. Each call is a single small request to slurmctld."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm import shell
from slurm_gpu.slurm.tres import by_type, parse_gres

TIMEOUT_SECONDS = 5.0


class NodeStatus(NamedTuple):
    states: frozenset[str]  # such as IDLE and DRAIN
    gpus: Mapping[str, int]  # by type, in the order of slurm.conf
    reason: str = ""
    reason_time: int = 0
    extra: str = ""

    @property
    def is_idle(self) -> bool:
        return "IDLE" in self.states and "COMPLETING" not in self.states

    @property
    def is_drained(self) -> bool:
        return "DRAIN" in self.states

    @property
    def in_service(self) -> bool:
        """Nobody has taken it out, or left a reason that a drain would replace."""
        return not self.reason and not self.states & {"DRAIN", "DOWN", "FAIL"}


def _field(output: str, name: str) -> str:
    """Free text comes after the fields that it could imitate, so the first match is Slurm's own."""
    found = re.search(rf"^   {name}=(.*)", output, re.MULTILINE)
    return found[1] if found else ""


def parse_node(output: str) -> NodeStatus:
    if not (state := _field(output, "State").partition(" ")[0]):
        raise SlurmError(f"scontrol printed no node state: {output.strip()[:200]}")
    reason, *stamp = re.split(r" \[[^\[@]*@(\d{1,18})\]$", _field(output, "Reason"))
    states = frozenset(re.findall(r"[A-Z_]+", state))
    # After a resume, Slurm 24.11 and later go on showing the old reason.
    if not states & {"DRAIN", "DOWN", "FAIL", "REBOOT_REQUESTED", "REBOOT_ISSUED"}:
        reason, stamp = "", []
    return NodeStatus(
        states,
        by_type(parse_gres(_field(output, "Gres").strip())),
        reason,
        int(stamp[0]) if stamp else 0,
        _field(output, "Extra"),
    )


def read_node(node: str) -> NodeStatus:
    return parse_node(shell.run("scontrol", "--all", "show", "node", node, timeout=TIMEOUT_SECONDS))


def _update(node: str, *changes: str) -> None:
    shell.run("scontrol", "update", f"NodeName={node}", *changes, timeout=TIMEOUT_SECONDS)


def drain(node: str, reason: str) -> None:
    _update(node, "State=DRAIN", f"Reason={reason}")


def undrain(node: str) -> None:
    """Unlike RESUME, this neither revives a node that is down nor cancels its reboot."""
    _update(node, "State=UNDRAIN")


def set_extra(node: str, extra: str) -> None:
    _update(node, f"Extra={extra}")
