"""The only module that calls NVML. Any call can block for ever, so `probe` runs it in a child process."""

from collections.abc import Callable, Collection, Iterable
from ctypes import byref
from typing import Any

import pynvml as nv

from slurm_gpu.health import readings
from slurm_gpu.health.readings import GPU_FAULTS, Client, Gpu, Instance, Readings

_NO_INSTANCE = 0xFFFFFFFF
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by valueType

# Field ids are numbers here because older releases of the binding lack the newer names.
_ECC_CORRECTED, _ECC_UNCORRECTED = 3, 4
_RETIRED_SINGLE, _RETIRED_DOUBLE, _RETIRED_PENDING = 29, 30, 31
_LINK_COUNT, _PCIE_REPLAYS, _REMAP_PENDING, _REMAP_FAILED, _RECOVERY_ACTION = 91, 94, 144, 145, 230
GPU_FIELDS = (
    *(_ECC_CORRECTED, _ECC_UNCORRECTED, _RETIRED_SINGLE, _RETIRED_DOUBLE, _RETIRED_PENDING),
    *(_LINK_COUNT, _PCIE_REPLAYS, _REMAP_PENDING, _REMAP_FAILED, _RECOVERY_ACTION),
)
LINK_STATE = 165
_LINK_RETRIES = (161, 162, 213, 214)  # replays and recoveries: up to Hopper, then from Blackwell
_LINK_CRC = (163, 219)
LINK_ERROR_FIELDS = (*_LINK_RETRIES, *_LINK_CRC)

Values = dict[int, dict[int, int]]  # by field, then by link


def _error_name(code: int) -> str:
    names: dict[int, str] = {value: name for name, value in vars(nv).items() if name.startswith("NVML_ERROR_")}
    return names.get(code, "NVML_ERROR_UNKNOWN").removeprefix("NVML_ERROR_")


_FAULT_CODES = {getattr(nv, f"NVML_ERROR_{name}") for name in GPU_FAULTS}


def _ask(query: str, *arguments: Any) -> Any:
    """The answer, or None where the binding, driver or GPU cannot tell. An error that means a fault is raised."""
    call = getattr(nv, f"nvmlDeviceGet{query}", None)
    try:
        return call(*arguments) if call else None
    except nv.NVMLError as error:
        if error.value in _FAULT_CODES:
            raise
        return None


def _fill(query: str, handle: Any, structure: str) -> Any:
    """For a query that fills in a structure, which the binding may not have either."""
    filled = getattr(nv, structure)() if hasattr(nv, structure) else None
    return None if filled is None or _ask(query, handle, byref(filled)) is None else filled


def _fields(handle: Any, fields: Iterable[int], links: Collection[int] = (0,)) -> Values:
    """Those that were answered. The call succeeds as a whole, so each item has its own error."""
    requests = [(field, link) for field in fields for link in links]
    answered: Values = {}
    for (field, link), item in zip(requests, (requests and _ask("FieldValues", handle, requests)) or (), strict=False):
        if not (code := item.nvmlReturn):
            answered.setdefault(field, {})[link] = int(getattr(item.value, _VALUE_MEMBERS[item.valueType]))
        elif code in _FAULT_CODES:
            raise nv.NVMLError(code)
    return answered


def _total(values: Values, *fields: int) -> int | None:
    answered = [value for field in fields for value in values.get(field, {}).values()]
    return sum(answered) % 2**64 if answered else None


def _any_of(*flags: int | None) -> bool | None:
    return None if all(flag is None for flag in flags) else any(flags)


def _instances(handle: Any) -> tuple[Instance, ...]:
    slots = range(_ask("MaxMigDeviceCount", handle) or 0)
    devices = filter(None, (_ask("MigDeviceHandleByIndex", handle, slot) for slot in slots))
    found = ((_ask("UUID", each), _ask("GpuInstanceId", each), _ask("ComputeInstanceId", each)) for each in devices)
    return tuple(sorted((Instance(*parts) for parts in found if None not in parts), key=lambda each: each[1:]))


def _link_states(handle: Any) -> dict[int, int]:
    """A GPU's links need not be numbered without gaps, so ask for every number."""
    links = range(nv.NVML_NVLINK_MAX_LINKS)
    return _fields(handle, [LINK_STATE], links).get(LINK_STATE) or {
        link: state
        for link in links
        if (state := _ask("NvLinkState", handle, link)) is not None  # older drivers
    }


def _fabric(handle: Any) -> Any:
    return (
        _fill("GpuFabricInfoV", handle, "c_nvmlGpuFabricInfo_v3_t")
        or _fill("GpuFabricInfoV", handle, "c_nvmlGpuFabricInfo_v2_t")
        or _fill("GpuFabricInfo", handle, "c_nvmlGpuFabricInfo_t")
    )


def _usage(handle: Any, gpu: Gpu) -> Gpu:
    lists = [
        # A list that grows during the call fails it, hence the second try.
        found if (found := _ask(query, handle)) is not None else _ask(query, handle)
        for query in ("ComputeRunningProcesses", "GraphicsRunningProcesses", "MPSComputeRunningProcesses")
    ]
    clients = {
        Client(each.pid, *(None if id == _NO_INSTANCE else id for id in (each.gpuInstanceId, each.computeInstanceId)))
        for found in lists
        for each in found or ()
    }
    # Version 1 counts the driver's reserve as used. Memory that is a NUMA node holds page cache too.
    memory = _ask("MemoryInfo", handle, nv.nvmlMemory_v2)
    is_numa = (node := _ask("NumaNodeId", handle)) is not None and node >= 0
    return gpu._replace(
        clients=None if lists[0] is None else tuple(sorted(clients, key=lambda client: client.pid)),
        memory_used_mib=None if memory is None or is_numa else memory.used >> 20,
    )


def _health(handle: Any, gpu: Gpu) -> Gpu:
    values = _fields(handle, GPU_FIELDS)
    has_no_links = _total(values, _LINK_COUNT) == 0
    links = {} if has_no_links else _link_states(handle)
    values |= _fields(handle, LINK_ERROR_FIELDS, links)
    counters = {
        readings.ECC_CORRECTED: _total(values, _ECC_CORRECTED),
        readings.ECC_UNCORRECTED: _total(values, _ECC_UNCORRECTED),
        readings.NVLINK_CRC: _total(values, *_LINK_CRC),
        readings.NVLINK_RETRIES: _total(values, *_LINK_RETRIES),
        readings.PCIE_REPLAYS: _total(values, _PCIE_REPLAYS),
    }
    sram = _fill("SramEccErrorStatus", handle, "c_nvmlEccSramErrorStatus_v1_t")
    fabric = _fabric(handle)
    reasons = _ask("CurrentClocksEventReasons", handle)
    repairs = _ask("RepairStatus", handle) or ()
    return _usage(handle, gpu)._replace(
        counters={name: count for name, count in counters.items() if count is not None},
        recovery_action=_total(values, _RECOVERY_ACTION),
        remap_failed=_any_of(_total(values, _REMAP_FAILED)),
        retired_pages=_total(values, _RETIRED_SINGLE, _RETIRED_DOUBLE),
        repair_pending=_any_of(_total(values, _REMAP_PENDING, _RETIRED_PENDING), *repairs),
        unrepairable=_any_of(_ask("UnrepairableMemoryFlag_v1", handle)),
        sram_threshold_exceeded=sram and bool(sram.bThresholdExceeded),
        nvlinks_up=sum(map(bool, links.values())) if links or has_no_links else None,  # a link asleep counts as up
        fabric_state=fabric and fabric.state,
        fabric_status=fabric and fabric.status,
        fabric_health=getattr(fabric, "healthSummary", None),
        clock_reasons=_ask("CurrentClocksThrottleReasons", handle) if reasons is None else reasons,
        pcie_width=_ask("CurrPcieLinkWidth", handle),
        pcie_max_width=_ask("MaxPcieLinkWidth", handle),
    )


class Nvml:
    def __init__(self, progress: Callable[[], object]) -> None:
        self._progress = progress
        self._started = False
        self._handles: dict[int, Any] = {}

    def identify(self) -> Readings:
        """Which GPUs there are, with nothing of their health."""
        try:
            if not self._started:
                nv.nvmlInit()
                self._started = True
            gpus = tuple(map(self._identity, range(nv.nvmlDeviceGetCount())))
            return Readings(gpus, driver=nv.nvmlSystemGetDriverVersion())
        except nv.NVMLError as error:
            return Readings(error=_error_name(error.value))

    def health(self, gpu: Gpu) -> Gpu:
        return self._read(_health, gpu)

    def usage(self, gpu: Gpu) -> Gpu:
        """The GPU with its processes and memory read again."""
        return self._read(_usage, gpu)

    def close(self) -> None:
        if self._started:
            nv.nvmlShutdown()

    def _identity(self, index: int) -> Gpu:
        self._progress()
        gpu = Gpu(index)
        try:
            handle = self._handles[index] = nv.nvmlDeviceGetHandleByIndex(index)
            pci = _ask("PciInfo", handle)
            gpu = gpu._replace(
                minor=_ask("MinorNumber", handle),
                address=readings.pci_address(pci.domain, pci.bus, pci.device) if pci else "",
            )
            gpu = gpu._replace(uuid=nv.nvmlDeviceGetUUID(handle), model=_ask("Name", handle) or "")
            if (_ask("MigMode", handle) or [0])[0]:
                gpu = gpu._replace(mig=True, instances=_instances(handle))
        except nv.NVMLError as error:
            return gpu._replace(error=_error_name(error.value))
        return gpu

    def _read(self, reader: Callable[[Any, Gpu], Gpu], gpu: Gpu) -> Gpu:
        try:
            return reader(self._handles[gpu.nvml_index], gpu)
        except nv.NVMLError as error:
            return gpu._replace(error=_error_name(error.value))
