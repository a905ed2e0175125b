"""What the probes saw. None always means that the GPU or its driver does not offer the value."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from slurm_gpu.errors import UserError
from slurm_gpu.health import records

FORMAT = 1

# Errors are NVML's names without the prefix, or one of these three of our own.
HUNG = "HUNG"
TOO_SLOW = "TOO_SLOW"
PROBE_FAILED = "PROBE_FAILED"
# The errors that mean a broken GPU, whichever query gives them: what happened, and what to do.
GPU_FAULTS = {
    "GPU_IS_LOST": ("is lost", "reboot"),
    "RESET_REQUIRED": ("needs a reset", "reset the GPU"),
    "INSUFFICIENT_POWER": ("lacks external power", "check its power cables"),
    "TIMEOUT": ("times out", "reset the GPU"),
    "IRQ_ISSUE": ("has an interrupt problem", "reboot"),
    "CORRUPTED_INFOROM": ("has a corrupt InfoROM", "ask the vendor to reflash it"),
}

# Counters, summed over a GPU's links where they are per link.
ECC_CORRECTED = "ecc_corrected"
ECC_UNCORRECTED = "ecc_uncorrected"
NVLINK_CRC = "nvlink_crc"
NVLINK_RETRIES = "nvlink_retries"
PCIE_REPLAYS = "pcie_replays"
COUNTERS = (ECC_CORRECTED, ECC_UNCORRECTED, NVLINK_CRC, NVLINK_RETRIES, PCIE_REPLAYS)


class Instance(NamedTuple):
    """One MIG device."""

    uuid: str
    gpu_instance: int
    compute_instance: int


class Client(NamedTuple):
    """A process that the driver lists on a GPU."""

    pid: int
    gpu_instance: int | None = None
    compute_instance: int | None = None


class Gpu(NamedTuple):
    nvml_index: int
    uuid: str = ""
    model: str = ""
    minor: int | None = None  # N of /dev/nvidiaN
    address: str = ""  # PCI, as the kernel log has it: 0000:9b:00
    error: str = ""
    mig: bool = False
    instances: tuple[Instance, ...] = ()
    counters: Mapping[str, int] = MappingProxyType({})
    recovery_action: int | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    repair_pending: bool | None = None  # a row, page, channel or TPC waits for a reset
    unrepairable: bool | None = None
    sram_threshold_exceeded: bool | None = None
    nvlinks_up: int | None = None
    fabric_state: int | None = None
    fabric_status: int | None = None
    fabric_health: int | None = None
    clock_reasons: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    memory_used_mib: int | None = None
    clients: tuple[Client, ...] | None = None


class Event(NamedTuple):
    """An Xid or SXid, or a driver message of like meaning."""

    address: str
    number: int  # 0 for a GPU that failed to initialise
    switch: bool = False
    fatal: bool = False
    recovery_action: int | None = None
    uptime: float = 0.0
    historic: bool = False  # from long before the first check on this node, so perhaps dealt with


class Reply(NamedTuple):
    """How a dcgmi command ended. No status: it did not, and the output says why."""

    status: int | None
    output: str


class Offer(NamedTuple):
    """What stands behind one of Slurm's indices."""

    number: int
    nvml_index: int | None = None
    instance: str = ""  # a MIG UUID
    gpu_type: str = ""


class Readings(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    error: str = ""  # of NVML as a whole
    driver: str = ""
    uptime: float | None = None
    events: tuple[Event, ...] = ()
    kernel_log_error: str = ""
    dcgm_health: Reply | None = None
    # Slurm's side, which a snapshot carries so that it replays alike anywhere.
    slurm_gpus: tuple[Offer, ...] | None = None
    slurm_count: int | None = None


def pci_address(domain: int, bus: int, device: int) -> str:
    return f"{domain:04x}:{bus:02x}:{device:02x}"


def dump_readings(readings: Readings) -> bytes:
    return records.dump(readings, FORMAT, indent=1)


def load_readings(path: str) -> Readings:
    readings = records.load(Readings, FORMAT, path)
    for position, gpu in enumerate(readings.gpus):
        if gpu.nvml_index != position:
            raise UserError(
                f"{path}: gpus[{position}].nvml_index is {gpu.nvml_index}; number the GPUs from 0, in order"
            )
        if unknown := gpu.counters.keys() - set(COUNTERS):
            raise UserError(f"{path}: gpus[{position}] has no counter {min(unknown)}; use {', '.join(COUNTERS)}")
    return readings
