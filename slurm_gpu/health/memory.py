"""How a look changes what the node remembers. No I/O and no clock."""

from collections.abc import Iterable, Sequence

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health.findings import Finding, Verdict, faults_in, with_overrides
from slurm_gpu.health.judgement import Look, identity_of, is_event_of
from slurm_gpu.health.readings import ECC_UNCORRECTED, Event, Gpu
from slurm_gpu.health.state import Noted, Sample, State
from slurm_gpu.health.xids import CONTAINED, distinct

FRESH_SECONDS = 3600.0  # at the very first look, an older Xid may have been dealt with long ago
RECENT_SECONDS = 86400.0
_MAX_KEPT = 256


def with_events(state: State, events: Iterable[Event], cursor: int, now: float) -> State:
    if state.cursor is None:
        events = (event._replace(historic=now - event.uptime > FRESH_SECONDS) for event in events)
    new = distinct(events)
    contained = {event.address: now for event in new if event.number == CONTAINED and not event.switch}
    return state._replace(
        cursor=cursor,
        events=distinct(state.events + new)[-_MAX_KEPT:],
        contained_at={**state.contained_at, **contained},
    )


def sample_of(gpu: Gpu, at: float) -> Sample:
    return Sample(at, gpu.counters, gpu.recovery_action)


def answering(look: Look) -> list[Gpu]:
    return [] if look.readings.error else [device.gpu for device in look.devices if device.gpu and not device.gpu.error]


def _was_reset(before: Sample, now: Sample) -> bool:
    count = now.counters.get(ECC_UNCORRECTED)
    fell = count is not None and count < before.counters.get(ECC_UNCORRECTED, 0)
    return fell or (before.recovery_action in (1, 4, 6) and now.recovery_action == 0)


def after_look(state: State, look: Look) -> State:
    """Events that were judged are used up, and a GPU that was reset starts with a clean record."""
    samples, most_nvlinks, reset = dict(state.samples), dict(state.most_nvlinks), set()
    for gpu in answering(look):
        before, now = samples.get(gpu.uuid), sample_of(gpu, look.at)
        if before is None or before.at <= look.at:  # another hook may have looked since
            samples[gpu.uuid] = now
            if before and _was_reset(before, now):
                reset.add(gpu.uuid)
        if (gpu.nvlinks_up or 0) > most_nvlinks.get(gpu.uuid, 0):
            most_nvlinks[gpu.uuid] = gpu.nvlinks_up or 0
    identities = {str(device.number): identity_of(device, state) for device in look.devices}
    addresses = [identity.address for identity in identities.values()]
    return state._replace(
        events=tuple(event for event in state.events if not is_event_of(event, look, addresses)),
        samples=samples,
        most_nvlinks=most_nvlinks,
        identities={**state.identities, **identities},
        recent=tuple(noted for noted in state.recent if noted.finding.uuid not in reset),
        held=tuple(fault._replace(fleeting=False) if fault.uuid in reset else fault for fault in state.held),
    )


def noting(state: State, findings: Iterable[Finding], now: float) -> State:
    """Keep fleeting findings on show for a day."""
    new = [Noted(found, now) for found in findings if found.fleeting and found.verdict is not Verdict.OK]
    latest = {
        (noted.finding.check, noted.finding.gpu, noted.finding.verdict): noted
        for noted in (*state.recent, *new)
        if now - noted.at < RECENT_SECONDS
    }
    return state._replace(recent=tuple(latest.values())[-_MAX_KEPT:])


def holding(state: State, findings: Iterable[Finding]) -> State:
    """Keep the faults, the first of each kind, until the node is back in service."""
    held = {(fault.check, fault.gpu): fault for fault in state.held}
    for fault in faults_in(findings):
        known = held.get((fault.check, fault.gpu))
        if known is None or (fault.fleeting and not known.fleeting):
            held[fault.check, fault.gpu] = fault
    return state._replace(held=tuple(held.values()))


def with_standing(findings: Sequence[Finding], state: State, settings: HealthSettings) -> list[Finding]:
    """Add the held faults that no look can show again. Only a reset, a reboot or an admin clears them."""
    return _merged(findings, with_overrides((fault for fault in state.held if fault.fleeting), settings.checks))


def with_recent(findings: Sequence[Finding], state: State, settings: HealthSettings) -> list[Finding]:
    """Add the last day's fleeting findings. A fault among them that no longer stands is only a warning."""
    recent = [noted.finding for noted in state.recent]
    return _merged(
        findings, recent if settings.report_only else [each._replace(verdict=Verdict.WARN) for each in recent]
    )


def _merged(findings: Sequence[Finding], earlier: Iterable[Finding]) -> list[Finding]:
    merged = list(findings)
    for found in earlier:
        alike = {each.verdict for each in merged if (each.check, each.gpu) == (found.check, found.gpu)}
        if not alike & {Verdict.FAULT, found.verdict}:
            merged.append(found)
    return merged
