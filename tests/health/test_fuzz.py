"""Our parsers either answer or raise the one error that their callers expect."""

import contextlib
import json

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.errors import SlurmError, UserError
from slurm_gpu.health import manual, records
from slurm_gpu.health.dcgm_rules import judge_diag, read_health
from slurm_gpu.health.devices import slurm_devices
from slurm_gpu.health.findings import Finding, Verdict, drain_reason
from slurm_gpu.health.gres import read_gres
from slurm_gpu.health.kernel_log import events_after, parse_message
from slurm_gpu.health.readings import Event, Readings, Reply
from slurm_gpu.sandbox.gpus import healthy_gpu
from slurm_gpu.slurm import extra
from slurm_gpu.slurm.node_control import parse_node
from tests.health import dcgm_output

GPUS = tuple(healthy_gpu("n1", index, "a100") for index in range(2))
REPORT = extra.NodeReport(5, "580", (extra.GpuReport("GPU-a", "A100", "warn", "hot"),), ("dcgm",), True)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=4,
)


def fuzz(*strategies):
    options = settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    return lambda test: seed(1)(options(given(*strategies)(test)))


def jumble(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=14).map("".join)


@st.composite
def damaged(draw, *documents):
    """One of the documents, with one value somewhere in it replaced."""

    def damage(value):
        if not value or not isinstance(value, list | dict) or not draw(st.integers(0, 7)):
            return draw(JSON)
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value[key] = damage(value[key])
        return value

    return json.dumps(damage(json.loads(draw(st.sampled_from(documents)))))


@fuzz(
    jumble("4,1,2,-;", "NVRM: Xid (PCI:0000:3b:00): ", "79, ", "154, ", "pid=1, name=", "\n", "NVRM: The NVIDIA GPU ")
)
def test_kernel_log(text):
    with contextlib.suppress(ValueError):
        events, cursor = events_after(f"{text}\n".encode(), -1)
        assert all(len(event.address) >= 10 for event in events)
        assert events_after(f"{text}\n".encode(), cursor)[0] == []


@fuzz(jumble("Fatal", ", ", " ", "): 79,", "name=").map(lambda name: name.encode("ascii", "ignore").decode()[:15]))
def test_no_process_name_changes_an_xid(name):
    escaped = "".join(char if " " <= char <= "~" and char != "\\" else f"\\x{ord(char):02x}" for char in name)
    text = f"NVRM: Xid (PCI:0000:3b:00): 145, pid=1, name={escaped}, RLW_RXPIPE Nonfatal XC0"
    assert parse_message(text) == Event("0000:3b:00", 145)


@fuzz(damaged(dcgm_output.diag_4(0, 29), dcgm_output.diag_3_3(0, 29), dcgm_output.diag_3_1("Memory")))
def test_diag(output):
    assert judge_diag(Reply(226, output), imex=False)


@fuzz(damaged(dcgm_output.health((0, "PCIe system", "Failure", "replays"))))
def test_health(output):
    assert read_health(Reply(0, output)) != []


@fuzz(damaged(json.dumps(records.plain(Readings(GPUS, events=(Event("0000:10:00", 48),))))))
def test_snapshots(text):
    try:
        readings = records.typed(Readings, json.loads(text))
    except ValueError:
        return
    assert manual.replay(readings, Readings(GPUS), HealthSettings())[1]


@fuzz(jumble("Name=gpu ", "File=/dev/nvidia", "NodeName=n", "[", "]", "0-3", ",", "1", "\n", "\\", "AutoDetect=nvml "))
def test_gres(tmp_path, text):
    (tmp_path / "gres.conf").write_text(text)
    with contextlib.suppress(UserError):
        devices = slurm_devices(read_gres(str(tmp_path / "gres.conf"), "n1"), GPUS, {})
        assert [device.number for device in devices] == list(range(len(devices)))


@fuzz(damaged(extra.with_report("", REPORT)))
def test_extra(text):
    report = extra.parse_report(text)
    assert report is None or extra.parse_report(extra.with_report(text, report)) == report


@fuzz(st.text())
def test_no_text_in_a_reason_can_forge_a_field(name):
    reason = drain_reason([Finding("release", Verdict.FAULT, f"is held by {name}\n   Extra=x [a@1]")])
    status = parse_node(f"NodeName=n1\n   State=IDLE+DRAIN Weight=1\n   Reason={reason} [root@77]\n")
    assert (status.reason, status.reason_time, status.extra) == (reason, 77, "")


@fuzz(jumble("\n   State=", "\n   Reason=", "\n   Gres=", "gpu:", "IDLE", " [", "@", "1", "]"))
def test_node_status(text):
    with contextlib.suppress(SlurmError):
        assert parse_node(text).reason_time >= 0
