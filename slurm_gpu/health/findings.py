"""A check's verdict with its reason. Logs, tables, drain reasons and metrics are all views of these."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from slurm_gpu.config.health import CHECKS

REASON_PREFIX = "gpu-health: "
MAX_REASON = 200

RESET = "reset the GPU"
REBOOT = "reboot"
REPLACE = "run NVIDIA's field diagnostic and replace the GPU"
WATCH = "watch for more"


class Verdict(StrEnum):
    FAULT = "fault"
    WARN = "warn"
    UNCHECKED = "unchecked"  # could not check
    OK = "ok"


class Finding(NamedTuple):
    check: str
    verdict: Verdict
    reason: str
    next_step: str = ""
    gpu: int | None = None  # Slurm's index. None: the whole node
    uuid: str = ""
    # Seen only once, or only under load, so a clean look later does not show that it is gone.
    fleeting: bool = False

    def __str__(self) -> str:
        subject = "" if self.gpu is None else f"GPU {self.gpu} " + (f"({self.uuid[:8]}) " if self.uuid else "")
        return subject + self.reason + (f"; {self.next_step}" if self.next_step else "")


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    verdicts = list(Verdict)
    return sorted(findings, key=lambda found: (verdicts.index(found.verdict), CHECKS.index(found.check)))


def faults_in(findings: Iterable[Finding]) -> list[Finding]:
    return worst_first(found for found in findings if found.verdict is Verdict.FAULT)


def with_overrides(findings: Iterable[Finding], overrides: Mapping[str, str]) -> list[Finding]:
    """Apply the `checks` setting."""
    return [
        found._replace(verdict=Verdict(overrides[found.check]))
        if found.check in overrides and found.verdict in (Verdict.WARN, Verdict.FAULT)
        else found
        for found in findings
        if overrides.get(found.check) != "off"
    ]


def for_slurm(text: str) -> str:
    """Text that cannot forge a field or a line in the output of scontrol or sinfo."""
    return "".join(char if " " <= char <= "~" and char not in '"|=\\`$[]' else "?" for char in text)[:MAX_REASON]


def drain_reason(faults: list[Finding]) -> str:
    others = f" (+{len(faults) - 1} more)" if len(faults) > 1 else ""
    return for_slurm(REASON_PREFIX + str(faults[0])) + others
