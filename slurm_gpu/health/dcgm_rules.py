"""Judging what dcgmi 3.x and 4.x print. A shape that we do not know is never a pass."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slurm_gpu.health.findings import REBOOT, REPLACE, RESET, Finding, Verdict
from slurm_gpu.health.readings import Reply

_BAD_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)
_ENGINE_STEP = "check that nvidia-dcgm is running"
_NOT_RUN = {
    **dict.fromkeys((217, 222), "another diagnostic is running"),
    235: "no connection to the host engine",
}
# Our checks that can bear out a failure in each of DCGM's systems.
_WITNESSES = {
    "PCIe system": ("pcie", "device"),
    "NVLINK system": ("nvlink", "nvlink_errors", "fabric"),
    "Memory system": ("ecc", "remap", "sram", "pending_repair"),
    "InfoROM system": ("device",),
    "Thermal system": ("slowdown",),
    "Power system": ("slowdown", "device"),
}
_ALWAYS_WITNESSES = ("xid", "recovery")

# By diag's error id, because its severities differ between releases and its warnings print as "Fail".
_FAULT_IDS = {
    **dict.fromkeys((7, 8, 52, 58, 79, 80, 118, 132), REPLACE),
    **dict.fromkeys((57, 81, 86, 87, 95, 113, 114, 115, 116, 125, 127, 128), RESET),
    **dict.fromkeys((15, 109, 120, 126), REBOOT),
    9: "ask the vendor to reflash its InfoROM",
}
_SETUP_IDS = {25, 28, 29, 48, 55, 60, 78, 117}  # how the node is set up, or a skipped test
_TOOL_IDS = {18, 21, 22, 26, 27, 32, 37, 44, 47, 49, 53, 67, 68, 73, 82, 89, 90, 91, 92, 96, 97, 124, 130}
_IMEX_ID = 122
_SETUP_TESTS = ("Persistence Mode", "Environment Variables", "Graphics Processes")  # before 3.3 there are no ids
_FAULT_STATUSES = {238: ("reports a lost GPU", REBOOT), 237: ("reports a GPU that needs a reset", RESET)}


class Incident(NamedTuple):
    nvml_index: int | None  # None: not of one GPU
    system: str
    failed: bool
    message: str


def lacks_watches(reply: Reply) -> bool:
    return "Health watches not enabled" in reply.output


def _document(reply: Reply) -> Any:
    """A line of plain text may come first."""
    return json.JSONDecoder().raw_decode(reply.output, reply.output.index("{"))[0]


def _brief(text: object) -> str:
    return " ".join(str(text).split())[:160]


def _not_checked(check: str, reply: Reply) -> Finding:
    if reply.status is None:
        return Finding(check, Verdict.UNCHECKED, reply.output)
    if lacks_watches(reply):
        return Finding(check, Verdict.UNCHECKED, "DCGM's health watches are off", "slurm-gpu-health node sets them")
    why = _NOT_RUN.get(reply.status) or f"exit status {reply.status}, with output that we cannot judge"
    return Finding(check, Verdict.UNCHECKED, f"dcgmi: {why}", _ENGINE_STEP)


def read_health(reply: Reply) -> list[Incident] | Finding:
    """The incidents, or why nothing can be told."""
    try:
        body = _document(reply)["body"]
        overall = body.pop("Overall Health")["value"]
        incidents = [
            Incident(
                int(entity) if group == "GPU" else None,
                system,
                report["value"] == "Failure",
                _brief(" ".join(report.get("overflow", ()))),
            )
            for group, entities in body.items()
            for entity, details in entities["children"].items()
            for system, report in details["children"]["Errors"]["children"].items()
            if report["value"] != "Healthy"
        ]
    except _BAD_SHAPE:
        return _not_checked("dcgm", reply)
    return incidents if reply.status == 0 and (incidents or overall == "Healthy") else _not_checked("dcgm", reply)


def judge_incident(incident: Incident, ours: Sequence[Finding], has_nvlinks: bool, imex: bool) -> Finding | None:
    """`ours` is what NVML and the kernel log say of the same GPU. DCGM alone never drains: it has false alarms."""
    if not imex and "IMEX" in incident.message:
        return None
    if incident.system == "NVLINK system" and not has_nvlinks:  # a PCIe card with no bridge
        return None
    witnesses = _WITNESSES.get(incident.system, ()) + _ALWAYS_WITNESSES
    agreed = incident.failed and any(found.verdict is Verdict.FAULT and found.check in witnesses for found in ours)
    reason = f"DCGM {'failure' if incident.failed else 'warning'} in {_brief(incident.system)}: {incident.message}"
    return Finding("dcgm", Verdict.FAULT if agreed else Verdict.WARN, reason, "run slurm-gpu-health diag")


def _judge_error(test: str, error: Any, imex: bool) -> Finding:
    number = error.get("error_id") if isinstance(error, dict) else None
    message = _brief(error.get("warning") or error.get("warnings") or "" if isinstance(error, dict) else error)
    reason = f"DCGM {_brief(test)} test" + (f", error {_brief(number)}" if number else "") + f": {message}"
    if number in _FAULT_IDS:
        return Finding("diag", Verdict.FAULT, reason, _FAULT_IDS[number], fleeting=True)
    if number in _SETUP_IDS or (number == _IMEX_ID and not imex) or (number is None and test in _SETUP_TESTS):
        return Finding("diag", Verdict.OK, reason)
    if number in _TOOL_IDS:
        return Finding("diag", Verdict.UNCHECKED, reason)
    return Finding("diag", Verdict.WARN, reason, "run slurm-gpu-health diag --level 3", fleeting=True)


def _gpu_of(result: dict[str, Any]) -> int | None:
    named = (
        result.get("entity_id") if result.get("entity_group") == "GPU" else result.get("gpu_id", result.get("gpu_ids"))
    )
    return int(named) if str(named).isdecimal() and named is not None else None


def _errors_of(result: dict[str, Any]) -> list[Any]:
    errors = result.get("warnings") or []
    return [errors] if isinstance(errors, str) else [error for error in errors if error]


def _judge_test(test: dict[str, Any], imex: bool) -> Iterator[tuple[int | None, Finding]]:
    name = test["name"]
    results = [result for result in test["results"] if result]
    for result in results:
        status = result["status"]
        errors = _errors_of(result) or (["failed"] if status in ("Fail", "Warn") else [])
        for error in errors:  # a test can pass and still carry one
            yield _gpu_of(result), _judge_error(name, error, imex)
        if not errors:
            verdict, outcome = (Verdict.OK, "passed") if status == "Pass" else (Verdict.UNCHECKED, "did not run")
            yield _gpu_of(result), Finding("diag", verdict, f"DCGM {_brief(name)} test {outcome}")
    told = [error for result in results for error in _errors_of(result)]
    for error in _errors_of(test.get("test_summary", {})):
        if error not in told:
            yield None, _judge_error(name, error, imex)


def judge_diag(reply: Reply, imex: bool) -> list[tuple[int | None, Finding]]:
    """Each finding, with the NVML index of its GPU."""
    if reply.status in _FAULT_STATUSES:
        reason, next_step = _FAULT_STATUSES[reply.status]
        return [(None, Finding("diag", Verdict.FAULT, f"DCGM {reason}", next_step, fleeting=True))]
    try:
        document = _document(reply)
        root = document.get("DCGM Diagnostic") or document["DCGM GPU Diagnostic"]
        tests = [test for category in root.get("test_categories") or () for test in category["tests"]]
        findings = [found for test in tests for found in _judge_test(test, imex)]
        if error := root.get("runtime_error"):
            findings.append((None, Finding("diag", Verdict.UNCHECKED, f"dcgmi diag: {_brief(error)}")))
    except _BAD_SHAPE:
        findings = []
    return findings or [(None, _not_checked("diag", reply))]
