"""The rules that judge one GPU's readings. No I/O and no clock."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.health import readings
from slurm_gpu.health.devices import fits_type, mentions
from slurm_gpu.health.findings import REPLACE, RESET, WATCH, Finding, Verdict
from slurm_gpu.health.readings import Gpu
from slurm_gpu.health.xids import judge_recovery_action

OK, WARN, FAULT, UNCHECKED = Verdict.OK, Verdict.WARN, Verdict.FAULT, Verdict.UNCHECKED

_MAX_RETIRED_PAGES = 63  # DCGM's limit
_IDLE, _HARDWARE_SLOWDOWN, _THERMAL, _POWER_BRAKE = 0x1, 0x8, 0x40, 0x80
_FABRIC_DONE, _FABRIC_UNHEALTHY, _FABRIC_LIMITED = 3, 2, 3
_FABRIC_STATUS_GOOD = (0, 3)  # success, and "not supported" from a GPU that needs no fabric
_FABRIC_STEP = "restart nvidia-fabricmanager"


class Case(NamedTuple):
    """A GPU, and what else the rules need to know of it."""

    gpu: Gpu
    settings: HealthSettings
    gpu_type: str = ""
    rises: Mapping[str, int] = MappingProxyType({})  # of its counters, during the job or since the last look
    seconds: float = 0.0  # that the rises took
    contained: bool | None = None  # whether an Xid 94 came meanwhile. None: the log cannot be read
    expected_nvlinks: int | None = None
    booting: bool = False

    def rises_fast(self, counter: str, per_minute: float) -> bool:
        return self.rises.get(counter, 0) > per_minute * max(1.0, self.seconds / 60)

    def rise(self, counter: str, what: str) -> str:
        return f"had {self.rises[counter]} {what} in {self.seconds:.0f} s"


def _unsupported(check: str, what: str) -> Finding:
    return Finding(check, UNCHECKED, f"does not report {what}")


def _recovery(case: Case) -> Finding:
    if case.gpu.recovery_action is None:
        return _unsupported("recovery", "a recovery action")
    return Finding("recovery", *judge_recovery_action(case.gpu.recovery_action, case.settings.imex))


def _ecc(case: Case) -> Finding:
    if readings.ECC_UNCORRECTED not in case.gpu.counters:
        return _unsupported("ecc", "ECC errors")
    if case.rises.get(readings.ECC_UNCORRECTED):
        reason = case.rise(readings.ECC_UNCORRECTED, "uncorrectable memory errors")
        action = case.gpu.recovery_action
        if (action == 0) if case.contained is None else (case.contained and not action):
            return Finding("ecc", WARN, f"{reason}, contained", WATCH, fleeting=True)
        return Finding("ecc", FAULT, reason, RESET, fleeting=True)
    if case.rises_fast(readings.ECC_CORRECTED, case.settings.corrected_ecc_per_minute):
        reason = case.rise(readings.ECC_CORRECTED, "corrected memory errors")
        return Finding("ecc", WARN, reason, "run slurm-gpu-health diag --level 3", fleeting=True)
    return Finding("ecc", OK, "has no new uncorrectable errors")


def _remap(case: Case) -> Finding:
    gpu = case.gpu
    if gpu.remap_failed or gpu.unrepairable:
        return Finding("remap", FAULT, "has memory that it could not remap", REPLACE)
    if (gpu.retired_pages or 0) >= _MAX_RETIRED_PAGES:
        return Finding("remap", FAULT, f"has retired {gpu.retired_pages} memory pages", REPLACE)
    if gpu.remap_failed is None and gpu.retired_pages is None:
        return _unsupported("remap", "remapped rows or retired pages")
    return Finding("remap", OK, "has spare memory")


def _sram(case: Case) -> Finding:
    if case.gpu.sram_threshold_exceeded is None:
        return _unsupported("sram", "the SRAM error threshold")
    if case.gpu.sram_threshold_exceeded:
        return Finding("sram", FAULT, "is over its SRAM error threshold", REPLACE)
    return Finding("sram", OK, "is under its SRAM error threshold")


def _pending_repair(case: Case) -> Finding:
    if case.gpu.repair_pending is None:
        return _unsupported("pending_repair", "pending repairs")
    if case.gpu.repair_pending:
        return Finding("pending_repair", WARN, "has a repair pending", RESET)
    return Finding("pending_repair", OK, "has no repair pending")


def _nvlink(case: Case) -> Finding | None:
    up, expected = case.gpu.nvlinks_up, case.expected_nvlinks
    if not expected:
        return Finding("nvlink", OK, f"has {up} NVLinks up") if up else None
    if up is None:
        return _unsupported("nvlink", "the state of its NVLinks")
    reason = f"has {up} of {expected} NVLinks up"
    if up >= expected:
        return Finding("nvlink", OK, reason)
    if case.booting:
        return Finding("nvlink", UNCHECKED, f"{reason}, soon after boot")
    return Finding("nvlink", FAULT, reason, "reset the GPU, or run slurm-gpu-health forget if this is intended")


def _nvlink_errors(case: Case) -> Finding | None:
    if not case.gpu.nvlinks_up:
        return None
    if not case.gpu.counters.keys() & {readings.NVLINK_RETRIES, readings.NVLINK_CRC}:
        return _unsupported("nvlink_errors", "NVLink errors")
    if case.rises.get(readings.NVLINK_RETRIES):
        reason = case.rise(readings.NVLINK_RETRIES, "NVLink replays or recoveries")
    elif case.rises_fast(readings.NVLINK_CRC, case.settings.nvlink_crc_per_minute):
        reason = case.rise(readings.NVLINK_CRC, "NVLink CRC errors")
    else:
        return Finding("nvlink_errors", OK, "has few or no new NVLink errors")
    return Finding("nvlink_errors", WARN, reason, "find the link with nvidia-smi nvlink -e", fleeting=True)


def _fabric(case: Case) -> Finding | None:
    gpu = case.gpu
    if not gpu.fabric_state:
        return None
    if gpu.fabric_state != _FABRIC_DONE:
        reason = "has not joined the NVLink fabric"
    elif (gpu.fabric_status or 0) not in _FABRIC_STATUS_GOOD:
        reason = f"failed to join the NVLink fabric (NVML error {gpu.fabric_status})"
    elif gpu.fabric_health == _FABRIC_UNHEALTHY:
        reason = "reports an unhealthy NVLink fabric"
    elif gpu.fabric_health == _FABRIC_LIMITED:
        return Finding("fabric", WARN, "reports a fabric with limited capacity", "see nvidia-smi -q")
    else:
        return Finding("fabric", OK, "has joined the fabric")
    if case.booting:
        return Finding("fabric", UNCHECKED, f"{reason}, soon after boot")
    return Finding("fabric", FAULT, reason, _FABRIC_STEP)


def _slowdown(case: Case) -> Finding:
    reasons = case.gpu.clock_reasons
    if reasons is None:
        return _unsupported("slowdown", "why its clocks are low")
    if reasons & _THERMAL:
        return Finding("slowdown", WARN, "is slowed by heat", "check its cooling", fleeting=True)
    if reasons & _POWER_BRAKE:
        return Finding("slowdown", WARN, "is slowed by the power brake", "check the power supplies", fleeting=True)
    # This bit alone also shows during a change of power state.
    if reasons & _HARDWARE_SLOWDOWN and _is_busy(case.gpu):
        return Finding("slowdown", WARN, "is slowed by its hardware", "check cooling and power", fleeting=True)
    return Finding("slowdown", OK, "has no hardware slowdown")


def _is_busy(gpu: Gpu) -> bool:
    return bool(gpu.clients) and not (gpu.clock_reasons or 0) & _IDLE


def _pcie(case: Case) -> Finding:
    gpu = case.gpu
    if case.rises_fast(readings.PCIE_REPLAYS, case.settings.pcie_replays_per_minute):
        return Finding("pcie", WARN, case.rise(readings.PCIE_REPLAYS, "PCIe replays"), "reseat it", fleeting=True)
    if not gpu.pcie_width or not gpu.pcie_max_width:
        return _unsupported("pcie", "its PCIe width")
    reason = f"runs at PCIe x{gpu.pcie_width} of x{gpu.pcie_max_width}"
    if gpu.pcie_width < gpu.pcie_max_width and _is_busy(gpu):  # an idle link may narrow to save power
        return Finding("pcie", WARN, reason, "reseat it, unless its slot is that narrow", fleeting=True)
    return Finding("pcie", OK, reason)


def _model(case: Case) -> Finding | None:
    model, gpu_type = case.gpu.model, case.gpu_type
    if not gpu_type or not model or case.gpu.mig:
        return None
    required = case.settings.gpu_models.get(gpu_type)
    if fits_type(model, gpu_type) if required is None else mentions(model, required):
        return Finding("model", OK, f"fits the type {gpu_type}")
    reason = f"has the model {model}, but Slurm offers it as {gpu_type}"
    return Finding("model", WARN if required is None else FAULT, reason, "correct gres.conf or gpu_models")


_RULES: tuple[Callable[[Case], Finding | None], ...] = (
    *(_recovery, _ecc, _remap, _sram, _pending_repair),
    *(_nvlink, _nvlink_errors, _fabric, _slowdown, _pcie, _model),
)


def judge_gpu(case: Case) -> Iterator[Finding]:
    """A finding from each rule that applies to this GPU."""
    return filter(None, (rule(case) for rule in _RULES))
