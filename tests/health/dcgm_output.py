"""Documents in the shapes that dcgmi's source prints."""

import json
import shlex


def health(*incidents):
    """Each incident is (gpu, system, value, message)."""
    body = {"Overall Health": {"value": incidents[0][2] if incidents else "Healthy"}}
    for gpu, system, value, message in incidents:
        errors = {"Errors": {"children": {system: {"value": value, "overflow": message.split("\n")}}}}
        body.setdefault("GPU", {"children": {}})["children"][str(gpu)] = {"value": value, "children": errors}
    return json.dumps({"body": body, "header": ["Health Monitor Report"]})


def _diag(root, name, results):
    return json.dumps({root: {"test_categories": [{"category": "Any", "tests": [{"name": name, "results": results}]}]}})


def diag_4(gpu=0, error=None, status=None):
    result = {"entity_group": "GPU", "entity_id": gpu, "status": status or ("Fail" if error else "Pass")}
    warnings = {"warnings": [{"error_id": error, "error_severity": 2, "warning": "what DCGM says"}]} if error else {}
    return _diag("DCGM Diagnostic", "software", [result | warnings])


def diag_3_3(gpu=0, error=None):
    failed = {"gpu_id": gpu, "status": "Fail", "warnings": [None, {"error_id": error, "warnings": "what DCGM says"}]}
    return _diag("DCGM GPU Diagnostic", "Page Retirement/Row Remap", [None, failed if error else {"status": "Pass"}])


def diag_3_1(name, gpu=0):
    return _diag("DCGM GPU Diagnostic", name, [{"gpu_ids": str(gpu), "status": "Fail", "warnings": "what DCGM says"}])


def script(health_output=None, diag_output="", diag_status=0):
    """A dcgmi that prints these."""
    return (
        f'[ "$1" = diag ] && {{ printf %s {shlex.quote(diag_output)}; exit {diag_status}; }}\n'
        f"printf %s {shlex.quote(health_output or health())}"
    )
