from slurm_gpu.admin.gpus import gpu_rows, impossible_requests, reporting_problems
from slurm_gpu.model import Job, Request, Snapshot, State
from slurm_gpu.slurm import extra
from slurm_gpu.slurm.records import NodeFacts

REPORT = extra.NodeReport(1000, "580", (extra.GpuReport("GPU-a", "A100", "ok"),))


def facts(name, field):
    return NodeFacts(name, "idle", {"a100": 1}, {}, 8, 0, 1000, 0, frozenset(), "", field)


def test_an_old_report_is_not_shown_as_healthy():
    nodes, later = [facts(f"n{number}", extra.with_report("", REPORT)) for number in (1, 2)], 1000 + 2 * 86400
    assert reporting_problems(nodes, 2000) == []
    assert reporting_problems(nodes, later)[0].startswith("n[1-2] has not reported for over a day")
    assert gpu_rows(nodes, Snapshot(later, ()))[0].health == "unreported"


def test_a_type_that_no_node_has():
    lines = [[Job(job, Request("u", 1, gpu_type=kind), State.PENDING, 0, 0)] for job, kind in ("1x", ("2", "a100"))]
    assert list(impossible_requests([facts("n1", "")], Snapshot(0, lines))) == [
        "no node has GPUs of type x, so these jobs cannot start: 1. The types here: a100"
    ]


def test_keys_added_beside_ours_are_kept_and_others_json_is_not_touched():
    shared = extra.with_report("", REPORT)[:-1] + ',"rack":4}'
    assert '"rack":4' in extra.with_report(shared, REPORT._replace(time=5))
    assert extra.is_foreign('{"rack":4}')
