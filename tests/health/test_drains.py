"""The decisions of `node`, run after run, on a clock of our own."""

import pytest

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import drains, memory
from slurm_gpu.health.findings import Finding, Verdict, drain_reason
from slurm_gpu.health.state import HookFailure, State
from slurm_gpu.slurm.node_control import NodeStatus

BOOT = 1_000_000
RESET = Finding("recovery", Verdict.FAULT, "needs a reset", "reset the GPU", 1, "GPU-1")
XID = Finding("xid", Verdict.FAULT, "Xid 74, NVLink error", "reset the GPU", 0, "GPU-0", fleeting=True)
HUNG = Finding("driver", Verdict.FAULT, "the NVIDIA driver is hung")
HELD = Finding("release", Verdict.FAULT, "is held by pid 5", gpu=0)


class Runs:
    def __init__(self, **settings):
        self.settings = HealthSettings(**settings)
        self.state, self.time, self.boot = State("boot"), BOOT + 5000, BOOT
        self.set("IDLE")

    def set(self, states, reason=""):
        self.status = NodeStatus(frozenset(states.split("+")), {"a100": 4}, reason, self.time if reason else 0)

    def fail_hook(self, fault):
        failure = HookFailure("epilog", self.time, drain_reason([fault]))
        self.state = memory.holding(self.state, [fault])._replace(hook_failures=(failure,))

    def run(self, *findings, after=300, booting=False):
        """One run of `node`. Returns the node's reason afterwards."""
        self.time += after
        now = drains.Moment(self.time, self.time - self.boot, booting)
        state = drains.before_looking(self.status, self.state, now)
        if not self.status.in_service or state.owed:
            findings = memory.with_standing(findings, state, self.settings)
        self.state, reason, resume = drains.decide(self.status, state, findings, now, self.settings)
        if reason or resume:
            self.set("IDLE+DRAIN" if reason else "IDLE", reason)
        return self.status.reason

    def seconds_to_resume(self, *findings):
        start = self.time
        while self.run(*findings, after=60):
            if self.time - start > 86400:
                return None
        return self.time - start - 60  # from the first healthy run


def test_each_resume_takes_twice_as_long_and_then_an_admin_is_needed():
    runs, waits = Runs(), []
    for _ in range(4):
        assert runs.run(RESET) == "gpu-health: GPU 1 (GPU-1) needs a reset; reset the GPU"
        waits.append(runs.seconds_to_resume())
    assert waits == [600, 1200, 2400, None]
    assert runs.status.reason.count("resume it by hand") == 1


def test_a_relapse_restarts_the_wait():
    runs = Runs()
    for _ in range(10):
        assert all((runs.run(RESET), runs.run(), runs.run()))


def test_an_xid_stands_until_a_reboot():
    runs = Runs()
    reason = runs.run(XID)
    assert runs.seconds_to_resume() is None
    runs.state, runs.boot = runs.state.after_reboot("next"), runs.time
    runs.set("IDLE+DRAIN", f"{reason} : reboot issued : reboot complete")
    assert runs.seconds_to_resume() == 600


def test_a_node_that_lost_its_state_in_the_reboot_is_still_resumed():
    runs = Runs()
    runs.run(XID)
    runs.state, runs.boot = State("next"), runs.time + 1
    assert runs.seconds_to_resume() == 600


def test_an_admins_resume_clears_an_xid():
    runs = Runs()
    runs.run(XID)
    runs.set("IDLE")
    assert runs.run() == ""


@pytest.mark.parametrize("check", ["driver", "device", "recovery"])
def test_could_not_check_is_not_healthy(check):
    runs = Runs()
    runs.run(RESET)
    assert runs.seconds_to_resume(Finding(check, Verdict.UNCHECKED, "")) is None
    assert runs.seconds_to_resume(Finding("dcgm", Verdict.UNCHECKED, "")) == 600


@pytest.mark.parametrize(
    ("states", "reason"),
    [
        ("IDLE+DRAIN", "NHC: disk"),
        ("DOWN", "Not responding"),
        ("IDLE+DRAIN", "gpu-health: by hand"),
        ("IDLE", "reboot"),
    ],
)
def test_anothers_reason_is_never_changed(states, reason):
    runs = Runs()
    runs.set(states, reason)
    assert runs.run(RESET) == reason
    assert runs.seconds_to_resume() is None


def test_an_admin_who_adds_to_our_reason_takes_the_drain_over():
    runs = Runs()
    runs.set("IDLE+DRAIN", runs.run(RESET) + " - ticket 12")
    assert runs.seconds_to_resume() is None


@pytest.mark.parametrize("state", ["DOWN", "REBOOT_REQUESTED"])
def test_a_node_that_is_down_or_about_to_reboot_is_not_resumed(state):
    runs = Runs()
    runs.set(f"{state}+DRAIN", runs.run(RESET))
    assert runs.seconds_to_resume() is None


@pytest.mark.parametrize("by_hook", [False, True])
def test_an_xid_behind_anothers_drain_is_not_lost_when_that_ends(by_hook):
    runs = Runs()
    runs.set("IDLE+DRAIN", "NHC: disk")
    runs.time += 100
    runs.fail_hook(XID) if by_hook else runs.run(XID)
    runs.run()
    runs.set("IDLE")
    assert "Xid 74" in runs.run()


def test_our_hooks_failure_gets_its_reason():
    runs = Runs()
    runs.fail_hook(XID)
    runs.set("IDLE+DRAIN", "Epilog error")
    assert runs.run() == "gpu-health: GPU 0 (GPU-0) Xid 74, NVLink error; reset the GPU"


@pytest.mark.parametrize(("reason", "delay"), [("Prolog error", 0), ("Epilog error", 3600), ("Epilog error", -100)])
def test_another_hooks_failure_is_left_alone(reason, delay):
    runs = Runs()
    runs.fail_hook(RESET)
    runs.time += delay
    runs.set("IDLE+DRAIN", reason)
    assert runs.run(RESET) == reason


def test_a_reason_that_no_longer_holds_gives_way_to_the_one_that_does():
    runs = Runs()
    runs.run(RESET)
    assert "is held by" in runs.run(HELD)


def test_a_driver_fault_needs_two_runs_in_a_row_and_none_counts_during_boot():
    runs = Runs()
    assert [runs.run(HUNG), runs.run(), runs.run(HUNG), runs.run(HUNG, booting=True)] == [""] * 4
    assert "hung" in runs.run(HUNG)


def test_a_holder_drains_only_an_idle_node_but_keeps_a_busy_one_drained():
    runs = Runs()
    runs.set("MIXED")
    assert runs.run(HELD) == ""
    runs.set("IDLE")
    runs.set("MIXED+DRAIN", runs.run(HELD))
    assert runs.seconds_to_resume(HELD) is None


def test_report_only_neither_drains_nor_resumes():
    runs = Runs()
    runs.run(RESET)
    runs.settings = HealthSettings(report_only=True)
    assert runs.seconds_to_resume() is None
    runs.set("IDLE")
    assert runs.run(RESET) == ""
