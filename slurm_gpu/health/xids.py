"""What each Xid, SXid and recovery action means for a node."""

from collections.abc import Iterable

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health.findings import REBOOT, REPLACE, RESET, WATCH, Finding, Verdict
from slurm_gpu.health.kernel_log import FAILED_TO_START
from slurm_gpu.health.readings import Event

CONTAINED = 94
RECOVERY_CHANGED = 154
_RECOVER_IMEX = 5

_FAULTS = {
    46: ("stopped working", RESET),
    48: ("double-bit memory error", RESET),
    54: ("power cable missing", "check its power cables"),
    62: ("microcontroller halted", RESET),
    64: ("memory remapping failed", REPLACE),
    74: ("NVLink error", RESET),
    79: ("fell off the bus", REBOOT),
    95: ("uncontained memory error", RESET),
    110: ("security fault", RESET),
    119: ("firmware timed out", RESET),
    120: ("firmware error", RESET),
    136: ("link training failed", RESET),
    140: ("unrecovered memory error", RESET),
    143: ("failed to initialise", RESET),
    151: ("key rotation error", REBOOT),
    155: ("NVLink software error", RESET),
    156: ("resource retired", RESET),
    158: ("fatal timeout", RESET),
}
_WARNINGS = {
    63: "memory marked for remapping",
    92: "many single-bit memory errors",
    CONTAINED: "contained memory error",
    109: "context switch timed out",
    157: "resource retirement failed",
    159: "CPU link error",
    160: "memory channel retired",
    161: "memory channel retirement failed",
}
_HARMLESS = {
    **dict.fromkeys((8, 11, 13, 25, 31, 32, 43, 68, 69, 80, 137), "application fault"),
    **dict.fromkeys((39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)), "copy engine error"),
    **dict.fromkeys((37, 38, 44, 93, 121), "needs no action"),
    45: "cleanup after a killed process or another Xid",
}
_NVLINK_5 = range(144, 151)
_ALWAYS_FATAL_SXIDS = {12020, 22003, 22011, *range(23001, 23018)}
_RECOVERY_ACTIONS = {
    1: ("a reset", RESET),
    2: ("a reboot", REBOOT),
    3: ("peer traffic to stop", "let its jobs end, then reset the GPU"),
    4: ("a drain and a reset", RESET),
    _RECOVER_IMEX: ("recovery of the IMEX domain", "restart nvidia-imex"),
    6: ("a bus reset", REBOOT),
    7: ("a system reboot", REBOOT),
}


def judge_recovery_action(action: int, imex: bool) -> tuple[Verdict, str, str]:
    if not action:
        return Verdict.OK, "needs no recovery", ""
    need, next_step = _RECOVERY_ACTIONS.get(action, (f"recovery action {action}", "see nvidia-smi -q"))
    return Verdict.WARN if action == _RECOVER_IMEX and not imex else Verdict.FAULT, f"needs {need}", next_step


def _meaning(event: Event, imex: bool) -> tuple[Verdict, str, str]:
    number = event.number
    if event.switch:
        if event.fatal or number in _ALWAYS_FATAL_SXIDS:
            return Verdict.FAULT, f"fatal error in NVSwitch {event.address}", REBOOT
        return Verdict.WARN, f"non-fatal error in NVSwitch {event.address}", WATCH
    if number in _FAULTS:
        return Verdict.FAULT, *_FAULTS[number]
    if number in _HARMLESS:
        return Verdict.OK, _HARMLESS[number], ""
    if number in _NVLINK_5:
        return (Verdict.FAULT, "fatal NVLink error", RESET) if event.fatal else (Verdict.WARN, "NVLink error", WATCH)
    if number == RECOVERY_CHANGED and event.recovery_action is not None:
        return judge_recovery_action(event.recovery_action, imex)
    if number in _WARNINGS:
        return Verdict.WARN, _WARNINGS[number], WATCH
    return Verdict.WARN, "of unknown meaning", "look it up in NVIDIA's Xid catalog"


def judge_event(event: Event, settings: HealthSettings) -> Finding:
    if event.number == FAILED_TO_START:
        return Finding("xid", Verdict.WARN, "failed to start once (RmInitAdapter)", WATCH, fleeting=True)
    verdict, meaning, next_step = _meaning(event, settings.imex)
    if not event.switch:
        verdict = Verdict(settings.xids.get(str(event.number), verdict))
    reason = f"{'SXid' if event.switch else 'Xid'} {event.number}, {meaning}"
    if event.historic and verdict is not Verdict.OK:
        verdict, reason = Verdict.WARN, f"{reason}, before these checks first ran"
    return Finding("xid", verdict, reason, next_step, fleeting=True)


def distinct(events: Iterable[Event]) -> tuple[Event, ...]:
    """The latest of each kind, so that a flood takes no room and only the last recovery action counts."""
    return tuple({(event.address, event.number, event.switch, event.fatal): event for event in events}.values())
