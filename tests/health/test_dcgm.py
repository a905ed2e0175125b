import json

import pytest

from slurm_gpu.health.dcgm_rules import Incident, judge_diag, read_health
from slurm_gpu.health.readings import Reply
from tests.health import dcgm_output
from tests.health.test_kernel_log import SAMPLES


def verdicts(output, status=226):
    return [(gpu, found.verdict) for gpu, found in judge_diag(Reply(status, output), imex=False)]


@pytest.mark.parametrize("shape", [dcgm_output.diag_3_3, dcgm_output.diag_4])
@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (25, "ok"),
        (29, "ok"),
        (80, "fault"),
        (120, "fault"),
        (4, "warn"),
        (14, "warn"),
        (44, "unchecked"),
        (777, "warn"),
    ],
)
def test_diag_is_judged_by_error_id(shape, error, verdict):
    assert verdicts(shape(2, error)) == [(2, verdict)]


@pytest.mark.parametrize(
    ("output", "status", "expected"),
    [
        (dcgm_output.diag_4(0, 58, status="Pass"), 0, [(0, "fault")]),
        (dcgm_output.diag_4(0, status="Skip"), 0, [(0, "unchecked")]),
        ("Error: no engine\n" + dcgm_output.diag_4(1), 0, [(1, "ok")]),
        (dcgm_output.diag_3_1("Persistence Mode"), 226, [(0, "ok")]),
        (dcgm_output.diag_3_1("GPU Memory"), 226, [(0, "warn")]),
        (json.dumps({"DCGM Diagnostic": {"runtime_error": "unlike GPUs"}}), 233, [(None, "unchecked")]),
        (json.dumps({"DCGM Diagnostic": {"test_categories": []}}), 0, [(None, "unchecked")]),
        ("", 238, [(None, "fault")]),
        ("no answer", None, [(None, "unchecked")]),
    ],
)
def test_other_endings(output, status, expected):
    assert verdicts(output, status) == expected


def test_health():
    assert read_health(Reply(0, dcgm_output.health())) == []
    warning = dcgm_output.health((3, "Thermal system", "Warning", "too\nhot"))
    assert read_health(Reply(0, warning)) == [Incident(3, "Thermal system", False, "too hot")]


@pytest.mark.parametrize(
    ("status", "output", "words"),
    [
        (253, "Error: Health watches not enabled. Please enable watches.", "watches are off"),
        (235, "Error: unable to establish a connection", "no connection to the host engine"),
        (0, '{"body": {"Overall Health": {"value": "Failure"}}}', "cannot judge"),
    ],
)
def test_health_that_cannot_be_told(status, output, words):
    found = read_health(Reply(status, output))
    assert (found.verdict, words in found.reason) == ("unchecked", True)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the published samples are not beside the checkout")
def test_published_output():
    def seen(name):
        return [verdict for _, verdict in verdicts((SAMPLES / name).read_text())]

    assert seen("dcgm4-diag-r1-persistence-off.json") == ["ok"]
    assert seen("dcgm4-diag-r2-plugins-pass.json") == ["ok"] * 3
    assert seen("dcgm4-diag-r2-skipped.json") == ["ok", "unchecked", "unchecked"]
    assert seen("dcgm-old-diag-pass.json") == ["ok"] * 9
    assert read_health(Reply(0, (SAMPLES / "dcgmi-health-healthy.json").read_text())) == []
