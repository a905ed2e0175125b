"""From Slurm's GPU index to the GPU. Slurm's index, NVML's index and the device number can all differ."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_gpu.health.gres import Entry, Gres
from slurm_gpu.health.readings import Gpu, Instance


class Device(NamedTuple):
    """What Slurm hands out under one index: a GPU, or a MIG instance of one."""

    number: int
    gpu: Gpu | None = None  # None: the driver has nothing there
    instance: Instance | None = None
    gpu_type: str = ""

    @property
    def uuid(self) -> str:
        return self.instance.uuid if self.instance else self.gpu.uuid if self.gpu else ""


def mentions(model: str, text: str) -> bool:
    """Whether the model holds the text, whatever the case and punctuation. A10 is not in A100."""
    letters = re.sub(r"[\W_]", "", text)
    pattern = r"[\W_]?".join(letters) + (r"(?!\d)" if letters[-1:].isdecimal() else "")
    return re.search(pattern, model, re.IGNORECASE) is not None


def fits_type(model: str, gpu_type: str) -> bool:
    return all(mentions(model, part) for part in re.split(r"[\W_]+", gpu_type))


def _as_configured(entries: Sequence[Entry], declared: Mapping[str, int]) -> list[Entry]:
    """Slurm takes the types in the order of slurm.conf, and of each type the first files in gres.conf."""
    chosen = [
        entry
        for gpu_type, count in declared.items()
        for entry in [entry for entry in entries if gpu_type.lower() in ("", entry.gpu_type.lower())][:count]
    ]
    return chosen if declared and len(chosen) == sum(declared.values()) else list(entries)


def _by_file(entries: Sequence[Entry], gpus: Sequence[Gpu]) -> list[Device]:
    by_minor = {gpu.minor: gpu for gpu in gpus if gpu.minor is not None}
    # A GPU that does not open has no device number; it stands for a file that nothing else answers to.
    nameless = (gpu for gpu in gpus if gpu.minor is None)
    return [
        Device(
            0, by_minor.get(-1 if entry.minor is None else entry.minor) or next(nameless, None), None, entry.gpu_type
        )
        for entry in entries
    ]


def _as_detected(gres: Gres, gpus: Sequence[Gpu], declared: Mapping[str, int]) -> list[Device]:
    if gres.entries and not any(gpu.mig for gpu in gpus):
        devices = _by_file(_as_configured(gres.entries, declared), gpus)
    else:
        devices = [Device(0, gpu, instance) for gpu in gpus for instance in gpu.instances or (None,)]

    def by_minor(device: Device) -> int:
        gpu = device.gpu
        return len(gpus) if gpu is None else gpu.nvml_index if gpu.minor is None else gpu.minor

    devices.sort(key=by_minor)
    if declared and len(devices) > (count := sum(declared.values())):  # Slurm ignores the rest, such as a display card
        fitting = [
            device
            for device in devices
            if not device.gpu or device.instance or any(fits_type(device.gpu.model, each) for each in declared)
        ]
        devices = (fitting if len(fitting) >= count else devices)[:count]
    if gres.autodetect == "nvml":
        devices.sort(key=lambda device: device.gpu.nvml_index if device.gpu else by_minor(device))
    return devices


def slurm_devices(gres: Gres, gpus: Sequence[Gpu], declared: Mapping[str, int]) -> list[Device]:
    """Slurm's device list. `declared` is the node's GPUs by type in slurm.conf, where that is known."""
    if gres.autodetect or not gres.entries:
        devices = _as_detected(gres, gpus, declared)
    else:
        devices = _by_file(_as_configured(gres.entries, declared), gpus)
    return [device._replace(number=number) for number, device in enumerate(devices)]


def job_devices(devices: Sequence[Device], gpus: Sequence[Gpu], numbers: str, visible: str) -> list[Device]:
    """A job's devices, from SLURM_JOB_GPUS and CUDA_VISIBLE_DEVICES. A UUID in either settles the matter."""
    indices, names = (text.split(",") if text else [] for text in (numbers or visible, visible))
    by_uuid = {gpu.uuid: Device(gpu.nvml_index, gpu) for gpu in gpus if gpu.uuid}
    for gpu in gpus:
        for instance in gpu.instances:
            old_form = f"MIG-{gpu.uuid}/{instance.gpu_instance}/{instance.compute_instance}"
            by_uuid[instance.uuid] = by_uuid[old_form] = Device(gpu.nvml_index, gpu, instance)
    by_uuid |= {device.uuid: device for device in devices if device.uuid}

    chosen = []
    for position, index in enumerate(indices):
        name = names[position] if len(names) == len(indices) else index
        number = int(index) if index.isdecimal() else None
        listed = devices[number] if number is not None and number < len(devices) else None
        if name.startswith(("GPU-", "MIG-")):
            unopened = listed if listed and listed.gpu and listed.gpu.error else None
            device = by_uuid.get(name) or unopened or Device(position)
        elif number is not None:
            device = listed or Device(number)
        else:
            raise ValueError(f"{index!r} is neither a GPU index nor a UUID")
        chosen.append(device if number is None else device._replace(number=number))
    return chosen
