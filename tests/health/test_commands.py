"""`slurm-gpu-health` as an admin runs it."""

import json

import pytest

from tests.health import dcgm_output
from tests.health.standin import ECC_UNCORRECTED, RECOVERY_ACTION, links, uuid_of


def troubles(done):
    return [(each["check"], each["gpu"]) for each in json.loads(done.stdout)["findings"] if each["verdict"] == "fault"]


def test_the_table_names_the_fault_first_and_never_calls_unchecked_a_pass(node):
    node.set(2, {RECOVERY_ACTION: 1})
    done = node.health("check")
    gpus, checks = ([line.split(None, 3) for line in part.splitlines()] for part in done.stdout.split("\n\n"))
    assert done.returncode == 3
    assert [row[1] for row in gpus[1:]] == [uuid_of(gpu) for gpu in range(4)]
    assert checks[1] == ["recovery", "2", "fault", "needs a reset; reset the GPU"]
    assert checks[2][:3] == ["dcgm", "-", "unchecked"]
    assert ["recovery", "0,1,3", "ok"] in checks


def test_exit_statuses(node):
    assert node.health("check").returncode == 0
    node.set(None, init="!4")
    done = node.health("check", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (4, "unchecked")


def test_check_changes_nothing_and_still_shows_an_xid_that_a_hook_used(node):
    node.passes("prolog")
    node.xid(1, 48)
    before = (node.state / "state.json").read_bytes()
    assert troubles(node.health("check", "--json")) == [("xid", 1)]
    assert (node.state / "state.json").read_bytes() == before
    node.fails("epilog")
    assert troubles(node.health("check", "--json")) == [("xid", 1)]


def test_a_snapshot_replays_where_there_is_no_gpu(node):
    node.gres("AutoDetect=nvml")
    for gpu in range(4):
        node.set(gpu, minor=3 - gpu)
    earlier, later = node.folder / "earlier.json", node.folder / "later.json"
    node.health("snapshot", "-o", earlier)
    node.set(0, {ECC_UNCORRECTED: 1} | links(16))
    node.set(3, all="!15")
    node.xid(1, 120)
    later.write_text(node.health("snapshot").stdout)
    node.set(None, init="!9")
    assert troubles(node.health("check", later, "--json")) == [("xid", 1), ("device", 3)]
    assert troubles(node.health("check", later, "--since", earlier, "--json"))[2:] == [("ecc", 0), ("nvlink", 0)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"format": 1, "gpus": [{"nvml_index": 0, "nvlink_up": 3}]}', "gpus[0].nvlink_up: unknown key; did you mean"),
        ('{"format": 1, "gpus": [{"nvml_index": 0, "sram_threshold_exceeded": "no"}]}', "expected true or false"),
        ('{"format": 1, "gpus": [{"nvml_index": 0, "counters": {"ecc": 1}}]}', "has no counter ecc"),
        ('{"format": 1, "gpus": [{"nvml_index": 1}]}', "number the GPUs from 0"),
        ('{"format": 1, "gpus": [{}]}', "gpus[0].nvml_index is missing"),
        ('{"format": 2}', "needs a newer slurm-gpu"),
        ("{", "line 1 column 2"),
    ],
)
def test_a_bad_snapshot_names_the_place(node, content, words):
    (node.folder / "bad.json").write_text(content)
    done = node.health("check", node.folder / "bad.json")
    assert (done.returncode, "bad.json: " in done.stderr, words in done.stderr) == (1, True, True)


def test_diag_on_demand_spares_gpus_in_use(node):
    node.dcgmi(dcgm_output.script(diag_output=dcgm_output.diag_4(3, error=58), diag_status=226))
    node.passes("prolog")
    assert "GPU 0 is in use" in node.health("diag", "--level", "3").stderr
    assert troubles(node.health("diag", "--level", "3", "--gpu", "3", "--json")) == [("diag", 3)]
    assert [call for call in (node.folder / "dcgmi.calls").read_text().splitlines() if "diag" in call] == [
        "diag -r 3 -j -i 3"
    ]
