"""When `node` drains, renames and resumes. No I/O and no clock."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import memory
from slurm_gpu.health.findings import REASON_PREFIX, Finding, Verdict, drain_reason, faults_in, for_slurm
from slurm_gpu.health.state import HOOK_REPORT_SECONDS, State
from slurm_gpu.slurm.node_control import NodeStatus

WEEK_SECONDS = 7 * 86400.0
_CLOCK_SKEW_SECONDS = 10.0
_GIST_LENGTH = 80  # of a finding, by which it is recognised in a reason that may have been cut short
_LEFT_TO_ADMIN = "; passes now, but keeps failing: resume it by hand"
_NEEDED_TO_RESUME = {"driver", "device", "nvlink", "fabric"}
_SLOW_TO_START = ("driver", "device", "count")
_BUSY_ELSEWHERE = {"DOWN", "FAIL", "REBOOT_REQUESTED", "REBOOT_ISSUED", "INVALID_REG"}


class Moment(NamedTuple):
    time: float
    uptime: float
    booting: bool = False


class Decision(NamedTuple):
    state: State  # to keep once Slurm has taken the change
    reason: str = ""  # drain with this
    resume: bool = False


def our_reason(status: NodeStatus, state: State, now: Moment) -> str:
    """What the node's drain should say, if it is ours."""
    if not status.is_drained:
        return ""
    for failure in state.hook_failures:
        delay = status.reason_time - failure.time
        if status.reason == f"{failure.hook.title()} error" and -_CLOCK_SKEW_SECONDS <= delay <= HOOK_REPORT_SECONDS:
            return failure.reason
    # Slurm appends its own remarks on a reboot. Anything else added to our words is an admin's.
    if state.drain_reason and f"{status.reason} : reboot".startswith(f"{state.drain_reason} : reboot"):
        return status.reason
    lost_in_reboot = not state.drain_reason and 0 < status.reason_time < now.time - now.uptime  # a diskless node
    return status.reason if lost_in_reboot and status.reason.startswith(REASON_PREFIX) else ""


def before_looking(status: NodeStatus, state: State, now: Moment) -> State:
    """An admin's resume overrules what we hold, but only what they could have seen."""
    if status.in_service:
        return state.released() if state.drain_reason or not (state.owed or state.hook_just_failed(now.time)) else state
    seen = state.drain_reason or any(each.time <= status.reason_time + 1 for each in state.hook_failures)
    return state._replace(owed=True) if state.held and not seen and not our_reason(status, state, now) else state


def _confirmed(faults: Sequence[Finding], status: NodeStatus, state: State, now: Moment) -> list[Finding]:
    """Those that are reason enough to drain with no job at stake."""
    return [
        fault
        for fault in faults
        if not (fault.check in _SLOW_TO_START and now.booting)
        and not (fault.check == "driver" and not state.driver_suspect)  # an admin may be reloading it
        and not (fault.check == "release" and not status.is_idle)  # the hooks know better whose a process is
    ]


def decide(
    status: NodeStatus, state: State, findings: Sequence[Finding], now: Moment, settings: HealthSettings
) -> Decision:
    faults = faults_in(findings)
    confirmed = _confirmed(faults, status, state, now)
    ours = our_reason(status, state, now)
    state = state._replace(driver_suspect=any(fault.check == "driver" for fault in faults))
    if settings.report_only or not (ours or confirmed):
        return Decision(state)

    needed = _NEEDED_TO_RESUME | {fault.check for fault in state.held}
    if not faults and not any(found.verdict is Verdict.UNCHECKED and found.check in needed for found in findings):
        return _toward_resuming(status, state, ours, now, settings)

    state = memory.holding(state, confirmed)._replace(healthy_since=None)
    if status.in_service:
        return _drained(status, state, drain_reason(confirmed))
    if not ours:
        is_taken_over = state.hook_failures or state.drain_reason
        return Decision(state if is_taken_over else state._replace(owed=True))
    still_true = not confirmed or any(for_slurm(str(fault))[:_GIST_LENGTH] in ours for fault in faults)
    return _drained(status, state, ours if still_true or ours != status.reason else drain_reason(confirmed))


def _toward_resuming(status: NodeStatus, state: State, ours: str, now: Moment, settings: HealthSettings) -> Decision:
    """A healthy look at a node that we drained. One look is never enough."""
    if state.healthy_since is None or ours != status.reason:
        return _drained(status, state._replace(healthy_since=now.uptime), ours)
    resumes = tuple(time for time in state.resume_times if now.time - time < WEEK_SECONDS)
    if len(resumes) >= settings.max_resumes_per_week:
        return _drained(status, state, ours + _LEFT_TO_ADMIN if resumes and _LEFT_TO_ADMIN not in ours else ours)
    wait = settings.resume_after_seconds * 2 ** min(len(resumes), 20)
    if now.uptime - state.healthy_since < wait or status.states & _BUSY_ELSEWHERE:
        return _drained(status, state, ours)
    return Decision(state.released()._replace(resume_times=(*resumes, now.time)), resume=True)


def _drained(status: NodeStatus, state: State, reason: str) -> Decision:
    """The node is to be drained with this reason, which Slurm is told only if it is news."""
    return Decision(state._replace(drain_reason=reason, owed=False), "" if reason == status.reason else reason)
