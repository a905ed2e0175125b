import re
from pathlib import Path

import pytest

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import memory
from slurm_gpu.health.kernel_log import events_after, parse_message, read_log
from slurm_gpu.health.readings import Event
from slurm_gpu.health.state import State
from slurm_gpu.health.xids import distinct, judge_event

SAMPLES = Path(__file__).parents[3] / "shared/samples"
XID = "NVRM: Xid (PCI:0000:3b:00): "


def kmsg(*messages, priority=4):
    return "".join(f"{priority},{n},{n}000000,-;{text}\n SUBSYSTEM=pci\n" for n, text in enumerate(messages)).encode()


def verdicts(*messages):
    return [judge_event(event, HealthSettings()).verdict for event in distinct(events_after(kmsg(*messages), -1)[0])]


@pytest.mark.parametrize(
    ("text", "address", "number"),
    [
        (XID + "48, pid=5, name=a, DBE", "0000:3b:00", 48),
        (XID + "31, pid='<unknown>', name=<unknown>, MMU", "0000:3b:00", 31),
        ("NVRM: Xid (0000:03:00): 62, 0000", "0000:03:00", 62),
        ("NVRM: Xid (PCI:0019:01:00 GPU-I:05 GPU-CI:00): 94, pid=7, Contained", "0019:01:00", 94),
        ("NVRM: GPU 0000:2A:00.0: GPU has fallen off the bus.", "0000:2a:00", 79),
        (
            r"NVRM: The NVIDIA GPU 0000:18:00.0\x0aNVRM: in this system has\x0aNVRM: fallen off the bus",
            "0000:18:00",
            79,
        ),
        ("NVRM: GPU 0000:18:00.0: RmInitAdapter failed! (0x22:0x56:1)", "0000:18:00", 0),
    ],
)
def test_forms(text, address, number):
    assert parse_message(text)[:2] == (address, number)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([XID + "31, pid=1, name=): 79, Fatal , MMU Fault"], ["ok"]),
        ([XID + "145, pid=1, name=a, Fatal x, RLW Nonfatal XC0"], ["warn"]),
        ([XID + "145, pid=1, name=a, Nonfatal, RLW  Fatal   XC0"], ["fault"]),
        ([f"python[9]: segfault {XID}79, x"], []),
        ([XID + "154, GPU recovery action changed from 0x0 (None) to 0x2 (Reboot)"], ["fault"]),
        ([XID + f"154, GPU recovery action changed from 0x{a} (A) to 0x{b} (B)" for a, b in ("03", "30")], ["ok"]),
        ([XID + "999, new"], ["warn"]),
        (["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3"], ["warn"]),
        (["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 23001, Non-fatal, Link 3"], ["fault"]),
        (["nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 23001, Severity 1"], []),
        (["NVRM: The NVIDIA GPU 0000:18:00.0", "NVRM: has", "NVRM: fallen off the bus"], ["fault"]),
        (["NVRM: The NVIDIA GPU 0000:18:00.0", "NVRM: is not supported by this driver"], []),
    ],
)
def test_verdicts(messages, expected):
    assert verdicts(*messages) == expected


def test_what_user_space_wrote_is_ignored():
    assert events_after(kmsg(XID + "79, x", priority=12), -1) == ([], 0)


def test_the_cursor():
    log = kmsg(XID + "48, x", "other", XID + "79, x")
    assert [event.number for event in events_after(log, 0)[0]] == [79]
    assert events_after(log, 2) == ([], 2)
    assert events_after(log + b"4,3,9,-;NVRM: Xid (PCI:0000:3b:00): 7", 2) == ([], 2)  # still being written
    assert events_after(log + b"4,3,9,-;NVRM: Xid (PCI:0000:3b:00): 74, no newline", 2)[0][0].number == 74
    assert len(events_after(log, 50)[0]) == 2  # a new file


def test_dmesg_output_is_refused_and_not_taken_for_a_clean_log():
    with pytest.raises(ValueError, match="format of /dev/kmsg"):
        events_after(f"[12.5] {XID}79, x\n".encode(), -1)


def test_old_xids_only_warn_at_the_very_first_look():
    def verdict(state, uptime):
        (event,) = memory.with_events(state, [Event("a", 48, uptime=uptime)], 0, now=90_000.0).events
        return judge_event(event, HealthSettings()).verdict

    assert verdict(State(), 5.0) == "warn"
    assert verdict(State(), 89_000.0) == "fault"
    assert verdict(State(cursor=9).after_reboot("next"), 5.0) == "fault"


def test_this_machines_kernel_log():
    try:
        log = read_log("/dev/kmsg")
    except OSError:
        pytest.skip("/dev/kmsg cannot be read here")
    if not log:
        pytest.skip("/dev/kmsg is empty here")
    _, cursor = events_after(log, -1)
    assert cursor >= 0
    assert events_after(log, cursor) == ([], cursor)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dmesg-xid119.log", {"fault": 1}),
        ("dmesg-xid149-154.log", {"fault": 6}),
        ("dmesg-sxid.log", {"fault": 3, "warn": 1}),
        ("kernel-misc.log", {"ok": 2, "fault": 3}),
    ],
)
def test_published_logs(name, expected):
    if not SAMPLES.is_dir():
        pytest.skip("the published samples are not beside the checkout")
    found = verdicts(*(re.sub(r"^\[.*?\] ", "", line) for line in (SAMPLES / name).read_text().splitlines()))
    assert {verdict: found.count(verdict) for verdict in found} == expected
